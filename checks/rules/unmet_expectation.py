"""wrong_result: a buffer does not hold what `rank.expect` says."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from ...devices.elements import ELEMENT_TYPES, REDUCTIONS
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding, TaskRef
from ...scheduler.table.entries import Launch
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import NONE
from ..causes import MOST_FINDINGS, origin, with_notes, with_remainder
from ..memory.cells import Cells
from ..provenance.divisions import wrong_division
from ..provenance.expectations import Breach, Claim, Claims, Comparison, Term, Value
from ..provenance.inputs import Purpose
from ..provenance.prepare import provenance_of
from ..provenance.values import FIRST_IDEMPOTENT_OP, Made
from ..wording import counted, ranks_phrase

_MOST_STEPS, _MOST_TERMS = 6, 3


def unmet_expectations(execution: Execution, cells: Cells) -> list[Finding]:
    """One finding for each line. An algorithm that fails its own claim hides the claims of the program that uses it."""
    claims = Claims(execution)
    for purpose, chosen in ((Purpose.EXPECTS, claims.inner), (Purpose.EXPECTS_ACROSS_GROUPS, claims.outer)):
        if chosen and Comparison(execution, provenance_of(execution, cells, purpose=purpose)).breaches(chosen):
            comparison = Comparison(execution, provenance_of(execution, cells, history=True, purpose=purpose))
            return _findings(execution, claims, comparison, chosen)
    return []


def _findings(execution: Execution, claims: Claims, comparison: Comparison, chosen: dict[int, Claim]) -> list[Finding]:
    def when(breach: Breach) -> tuple[int, ...]:
        return execution.launch_number(breach.claim.task) or 0, *execution.name(breach.claim.task)

    by_line: dict[Hashable, list[Breach]] = {}
    for breach in sorted(comparison.breaches(chosen), key=when):
        by_line.setdefault(origin(execution, breach.claim.task), []).append(breach)
    findings = []
    for breaches in list(by_line.values())[:MOST_FINDINGS]:
        finding = _Report(claims, comparison, breaches[0]).finding()
        if len(ranks := {execution.rank(each.claim.task) for each in breaches}) > 1:
            finding = with_notes(finding, f"this claim fails on {ranks_phrase(ranks)}")
        findings.append(finding)
    return with_remainder(findings, len(by_line))


class _Cause(NamedTuple):
    says: str
    help: str
    #: The value whose way to the buffer is shown.
    value: Value
    culprit: int | None = None


class _Report:
    """Explains one breach, from a run of `follow` that has kept the copies."""

    def __init__(self, claims: Claims, comparison: Comparison, breach: Breach) -> None:
        self._claims, self._comparison, self._breach = claims, comparison, breach
        self._execution, self._nodes, self._claim = comparison.execution, comparison.nodes, breach.claim
        self._makeup = comparison.makeup(breach.value)
        self._terms = {leaf: comparison.term(breach.claim, leaf) for leaf in self._makeup.leaves}
        self._found = Counter[Term | None]()
        for leaf, count in self._makeup.leaves.items():
            self._found[self._terms[leaf]] += count
        self._wanted_terms = breach.claim.terms(breach.place, breach.address - breach.claim.buffer.address)
        self._op = breach.claim.expectation.reduction

    def finding(self) -> Finding:
        execution, breach, task = self._execution, self._breach, self._claim.task
        cause = self._corrupt() or self._unmade() or self._stray() or self._division()
        cause = cause or self._odd_reduce() or self._miscounted()
        number = execution.launch_number(task)
        when = f" (in launch {number + 1})" if number else ""
        message = f"{execution.table.describe_range(breach.address, breach.size_bytes)} {cause.says}{when}"
        finding = execution.finding("wrong_result", message, [task], help=cause.help, culprit=cause.culprit)
        steps = self._steps(cause.value)
        groups = [
            f"{each.operation.name} over {ranks_phrase(each.operation.ranks)}"
            for each in steps
            if isinstance(each, Launch)
        ]
        notes = [f"it came through {', then '.join(groups)}"] if groups else []
        return msgspec.structs.replace(finding, tasks=[*finding.tasks, *map(self._ref, steps)], notes=notes)

    # The way that a value took

    def _steps(self, value: Value | None) -> list[int | Launch]:
        """The tasks that made a value and brought it to the buffer. A group's operation is one step."""
        steps: dict[Hashable, int | Launch] = {}
        while value is not None:
            node = self._nodes[value[0]]
            if (task := int(node["task"])) != NONE and node["made"] != Made.INPUT:
                launch = self._claims.launch_of(task)
                if launch and not launch.borrowed and launch.operation is not self._claim.operation:
                    steps[launch.operation] = launch
                else:
                    steps.setdefault(origin(self._execution, task), task)
            value = self._makeup.parents.get(value)
        found = list(steps.values())
        return found if len(found) <= _MOST_STEPS else [found[0], *found[1 - _MOST_STEPS :]]

    def _ref(self, step: int | Launch) -> TaskRef:
        if isinstance(step, Launch):
            return msgspec.structs.replace(self._execution.ref(step.begin), kind=step.operation.name)
        return self._execution.ref(step)

    # Causes

    def _corrupt(self) -> _Cause | None:
        for leaf in self._terms:
            if self._nodes[leaf[0]]["made"] == Made.CORRUPT:
                rank = self._execution.rank(int(self._nodes[leaf[0]]["task"]))
                return _Cause("has a flipped bit", "the data was damaged on its way", leaf, rank)
        return None

    def _unmade(self) -> _Cause | None:
        claim = self._claim
        pairs = zip(claim.expectation.members, claim.origins, strict=True)
        if not (ranks := {claim.operation.ranks[member] for member, task in pairs if task == NONE}):
            return None
        name = claim.expectation.made_by
        says = f"should come from {name!r}, but {ranks_phrase(ranks)} ran no compute task of that name"
        return _Cause(says, "made_by= is the name= of a compute task in the same launch", next(iter(self._terms)))

    def _stray(self) -> _Cause | None:
        leaf = next((leaf for leaf, term in self._terms.items() if term not in self._wanted_terms), None)
        if leaf is None:
            return None
        verb = "has a contribution from" if self._makeup.reduces else "holds"
        says = f"{verb} {self._describe_leaf(leaf)}, and should hold {self._wanted()}"
        if self._nodes[leaf[0]]["made"] == Made.POISON:
            return _Cause(says, "write that range before it is read, and free it only after its last use", leaf)
        return _Cause(says, "check the offsets, the peers and the order of the steps that brought it here", leaf)

    def _division(self) -> _Cause | None:
        claim, value = self._claim, self._breach.value
        found = wrong_division(self._nodes, value[0], claim.buffer.element, claim.expectation.divisor)
        return found and _Cause(found.says, found.help, value)

    def _odd_reduce(self) -> _Cause | None:
        if (node := self._comparison.odd_reduce(self._claim, self._makeup)) == NONE:
            return None
        value = next(each for each in (self._breach.value, *self._makeup.parents) if each[0] == node)
        if self._nodes[node]["torn"]:
            help = "move whole elements, to places where elements start"
            return _Cause("went through a reduce of parts of elements", help, value)
        row = self._execution.rows[self._nodes[node]["task"]]
        used = f"{REDUCTIONS[row['op']]} of {ELEMENT_TYPES[row['element']].name}"
        says = f"went through a {used}, not a {self._op} of {self._claim.buffer.dtype}"
        return _Cause(says, "use the claim's reduction, or give expect another with op=", value)

    def _miscounted(self) -> _Cause:
        found, wanted = self._found, self._wanted_terms
        counts_matter = self._claim.expectation.op < FIRST_IDEMPOTENT_OP
        if absent := [term for term in wanted if term not in found]:
            says = f"is missing the contribution of {self._ranks(absent)}: it should hold {self._wanted()}"
            help = "nothing adds it; is a reduction missing, or over the wrong ranks, or does a copy overwrite it?"
            return _Cause(says, help, next(iter(self._terms)))
        for leaf, term in self._terms.items():
            if counts_matter and term and found[term] != wanted[term]:
                alike = [each for each in wanted if (found[each], wanted[each]) == (found[term], wanted[term])]
                says = f"has the contribution of {self._ranks(alike)} {_times(found[term])}, not {_times(wanted[term])}"
                return _Cause(says, "a reduction is repeated or missing, or has the wrong ranks", leaf)
        says = "is stitched from the bytes of two reductions that can round differently"
        return _Cause(says, "take all of an element from one result", self._breach.value)

    # Phrases

    def _ranks(self, terms: list[Term]) -> str:
        return ranks_phrase(self._execution.rank(term.origin) for term in terms)

    def _wanted(self) -> str:
        wanted, alike = self._wanted_terms, dict[tuple[str, int], list[Term]]()
        for term, count in wanted.items():
            alike.setdefault((self._describe(term), count), []).append(term)
        phrases = [
            f"{what} on {self._ranks(terms)}" + (f", {_times(count)}" if count > 1 else "")
            for (what, count), terms in alike.items()
        ]
        if more := phrases[_MOST_TERMS:]:
            phrases[_MOST_TERMS:] = [f"{len(more)} more"]
        return phrases[0] if wanted.total() == 1 else f"the {self._op} of {' and '.join(phrases)}"

    def _describe(self, term: Term) -> str:
        """Without its rank: `input[0:4]`, or `'backward' (gradient[0:4])`."""
        execution, size_bytes = self._execution, self._breach.size_bytes
        if execution.kind(term.origin) == Kind.BEGIN:
            item_bytes = self._claim.buffer.item_bytes
            return f"input[{term.offset_bytes // item_bytes}:{-(-(term.offset_bytes + size_bytes) // item_bytes)}]"
        action = execution.table.actions[execution.rows[term.origin]["ref"]]
        namesakes = self._claims.namesakes(term.origin)
        which = f" number {namesakes.index(term.origin) + 1}" if len(namesakes) > 1 else ""
        if term.write >= len(action.writes):
            return f"what {action.name!r}{which} wrote (it lists {counted(len(action.writes), 'buffer')} in writes=)"
        written = action.writes[term.write]
        if term.offset_bytes + size_bytes > written.size_bytes:
            return f"more than the {counted(written.count, 'element')} that {action.name!r}{which} wrote"
        span = written.region.describe(written.address + term.offset_bytes, size_bytes)
        return f"what {action.name!r}{which} wrote to {span}"

    def _describe_leaf(self, leaf: Value) -> str:
        execution, node = self._execution, self._nodes[leaf[0]]
        if term := self._terms[leaf]:
            launch, phrase = self._claims.launch_of(term.origin), self._describe(term)
            phrase += f" on rank {execution.rank(term.origin)}"
            if launch and launch.operation is not self._claim.operation:
                phrase += f", left from {f'launch {launch.number + 1}' if launch.borrowed else 'another operation'}"
            return phrase
        where, task = execution.table.describe_range(leaf[1], self._breach.size_bytes), int(node["task"])
        if node["made"] == Made.POISON:
            return f"the never written {where}" if task == NONE else f"{where} after the {execution.brief(task)}"
        return f"the first zeros of {where}" if task == NONE else f"what the {execution.brief(task)} put in {where}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
