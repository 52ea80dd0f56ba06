"""Holds buffers to `rank.expect`. `follow` notes what each holds; here that is compared with the claim."""

import bisect
import heapq
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...scheduler.execution import Execution
from ...scheduler.table.entries import Launch
from ...scheduler.table.expectation import Expectation
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE
from ..refusal import refuse
from .claims import Operation
from .prepare import Provenance, expects
from .terms import REDUCTION, WANTED_TERM, Reduction, Wanted, WantedTerm, compare_terms, descend
from .values import FIRST_IDEMPOTENT_OP, Made

_RANGE = ["address", "size", "node", "at"]
_NOWHERE = -(2**62)

#: A node, and a coordinate in it.
Value = tuple[int, int]


class Term(NamedTuple):
    """`origin` is the BEGIN of a launch, for its input; or a compute task, with the place of one of its `writes`."""

    origin: int
    write: int
    offset_bytes: int


class Place(NamedTuple):
    """Which of its compute tasks' `writes` a claim means; and where in it, unless the claim says."""

    write: int
    offset_bytes: int


class Claim(NamedTuple):
    """One call of `expect`."""

    task: int
    buffer: Buffer
    expectation: Expectation
    operation: Operation
    #: For each of the expectation's members, the origin of its term; NONE if it has no such task.
    origins: tuple[int, ...]

    def terms(self, place: Place, start: int = 0) -> Counter[Term]:
        """What the byte `start` of the buffer should be made of."""
        offsets = self.expectation.offsets_bytes or (place.offset_bytes,) * len(self.origins)
        pairs = zip(self.origins, offsets, strict=True)
        return Counter([Term(origin, place.write, offset + start) for origin, offset in pairs])


class Makeup(NamedTuple):
    """What a value is made of."""

    #: How often each leaf went in.
    leaves: dict[Value, int]
    #: The nodes of the reduces, from the last to the first.
    reduces: list[int]
    #: For each value below the top, one that it went into.
    parents: dict[Value, Value]


class Breach(NamedTuple):
    """A range of a claim's buffer that holds something else."""

    claim: Claim
    address: int
    size_bytes: int
    value: Value
    place: Place


class Claims:
    """The claims of an execution, with the tasks that they name."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._by_queuer: dict[int, list[Launch]] = {}
        self._begins: dict[Operation, dict[int, int]] = {}
        for launch in execution.launches:
            self._by_queuer.setdefault(execution.queuer(launch.begin), []).append(launch)
            self._begins.setdefault(launch.operation, {})[launch.member] = launch.begin
        #: By operation, member and name, in the order in which they were queued.
        self._computes: dict[tuple[Operation, int, str], list[int]] = {}
        actions, rows = execution.table.actions, execution.rows
        for task in np.flatnonzero(rows["kind"] == Kind.COMPUTE).tolist():
            if launch_of_task := self.launch_of(task):
                key = launch_of_task.operation, launch_of_task.member, actions[rows[task]["ref"]].name
                self._computes.setdefault(key, []).append(task)
        #: Those of the launches that the user asked for, and those of the algorithms of a program's groups.
        self.outer: dict[int, Claim] = {}
        self.inner: dict[int, Claim] = {}
        by_launch: dict[Launch | None, list[int]] = {}
        for task in expects(execution).tolist():
            by_launch.setdefault(self.launch_of(task), []).append(task)
        for owner, tasks in by_launch.items():
            if owner:  # else it began before the tasks that are judged
                (self.outer if owner.borrowed else self.inner).update(self._read(owner, tasks))

    def launch_of(self, task: int) -> Launch | None:
        launches = self._by_queuer.get(self._execution.queuer(task), [])
        place = bisect.bisect_right(launches, task, key=lambda launch: launch.begin)
        return launches[place - 1] if place else None

    def namesakes(self, task: int) -> list[int]:
        """The compute tasks of this one's name, on its rank and in its launch."""
        launch, name = self.launch_of(task), self._execution.table.actions[self._execution.rows[task]["ref"]].name
        return self._computes[launch.operation, launch.member, name] if launch else [task]

    def _read(self, launch: Launch, tasks: list[int]) -> Iterator[tuple[int, Claim]]:
        actions = [self._execution.table.actions[ref] for ref in self._execution.rows["ref"][tasks].tolist()]
        expectations = [action.expectation for action in actions if action.expectation]
        named = [
            [] if each.made_by is None else [(member, each.made_by) for member in set(each.members)]
            for each in expectations
        ]
        totals: dict[tuple[int, str], int] = Counter(key for keys in named for key in keys) if any(named) else {}
        turns, begins = dict.fromkeys(totals, 0), self._begins[launch.operation]
        for task, action, expectation, keys in zip(tasks, actions, expectations, named, strict=True):
            makers = {}
            for key in keys:
                makers[key[0]] = self._maker(task, launch.operation, *key, turns[key], totals[key])
                turns[key] += 1
            origins = tuple([(makers or begins).get(member, NONE) for member in expectation.members])
            yield task, Claim(task, action.reads[0], expectation, launch.operation, origins)

    def _maker(self, task: int, operation: Operation, member: int, name: str, turn: int, turns: int) -> int:
        """Where several tasks have the name, as in a loop, a rank's nth claim on them means the nth."""
        computes = self._computes.get((operation, member, name), [NONE])
        if len(computes) not in (1, turns):
            refuse(
                self._execution,
                task,
                f"rank {operation.ranks[member]} has {len(computes)} compute tasks named {name!r} in this launch, so "
                "nothing says which is meant; give each a name of its own, or expect each of them once, in order",
            )
        return computes[turn if len(computes) > 1 else 0]


class Comparison:
    """Compares claims with what one run of `follow` has found."""

    def __init__(self, execution: Execution, provenance: Provenance) -> None:
        self.execution, self.nodes, self._held = execution, provenance.nodes, provenance.verdicts
        self._written: dict[int, Sequence[Buffer]] = {NONE: ()}

    def breaches(self, claims: dict[int, Claim]) -> list[Breach]:
        """The first wrong range of each claim that has one."""
        held = self._held[np.isin(self._held["member"], list(claims))]
        tasks, firsts, owners = np.unique(held["member"], return_index=True, return_inverse=True)
        judged = [claims[task] for task in tasks.tolist()]
        leaves = np.column_stack((held["node"][firsts], held["at"][firsts]))
        descend(self.nodes, leaves)
        places = [self._place(claim, (node, at)) for claim, (node, at) in zip(judged, leaves.tolist(), strict=True)]
        terms, reductions, numbers = self._reductions(judged, places)
        starts = held["address"] - np.array([claim.buffer.address for claim in judged], np.int64)[owners]
        wanted, right = Wanted(terms, reductions, numbers[owners], starts), np.empty(len(held), bool)
        compare_terms(
            self.nodes, self.execution.rows, held, wanted, np.empty((len(self.nodes) + 2, 3), np.int64), right
        )
        wrong = np.flatnonzero(~right)
        wrong = wrong[np.unique(owners[wrong], return_index=True)[1]]
        return [
            Breach(judged[owner], address, size_bytes, (node, at), places[owner])
            for owner, (address, size_bytes, node, at) in zip(owners[wrong], held[_RANGE][wrong].tolist(), strict=True)
        ]

    def _place(self, claim: Claim, leaf: Value) -> Place:
        """What a claim on compute tasks leaves open, a leaf of its first byte decides."""
        term = None if claim.expectation.made_by is None else self.term(claim, leaf)
        if not term or term.origin not in claim.origins:
            return Place(0, 0)
        spare_bytes = self._writes(term.origin)[term.write].size_bytes - claim.buffer.size_bytes
        is_open = not claim.expectation.offsets_bytes and term.offset_bytes % claim.buffer.item_bytes == 0
        return Place(term.write, term.offset_bytes if is_open and term.offset_bytes <= spare_bytes else 0)

    def _reductions(
        self, claims: list[Claim], places: list[Place]
    ) -> tuple[NDArray[WantedTerm], NDArray[Reduction], Ints]:
        """The different reductions that claims want, with their terms; and the number of each claim's."""
        known: dict[Hashable, int] = {}
        terms, reductions, numbers = list[tuple[int, ...]](), list[tuple[int, ...]](), []
        for claim, place in zip(claims, places, strict=True):
            op, element, total = claim.expectation.op, claim.buffer.element, len(claim.origins)
            numbers.append(known.setdefault((claim.origins, claim.expectation, element.code, place), len(known)))
            if len(known) > len(reductions):
                own = [(term.origin, self._address(term), count, 0, NONE) for term, count in claim.terms(place).items()]
                divisor = claim.expectation.divisor
                rounds = total > 1 and element.is_float and op < FIRST_IDEMPOTENT_OP
                reductions.append((len(terms), len(terms) + len(own), total, op, divisor, element.code, rounds))
                terms += sorted(own)
        return np.array(terms, WANTED_TERM), np.array(reductions, REDUCTION), np.array(numbers, np.int64)

    def _writes(self, task: int) -> Sequence[Buffer]:
        """What a compute task wrote, or the input that a launch began with."""
        if task not in self._written:
            table, ref = self.execution.table, self.execution.rows[task]["ref"]
            is_begin = self.execution.kind(task) == Kind.BEGIN
            self._written[task] = (table.launches[ref].input,) if is_begin else table.actions[ref].writes
        return self._written[task]

    def _address(self, term: Term) -> int:
        """Where a term first stood. No leaf stands where one that does not exist is put."""
        writes = self._writes(term.origin)
        if term.write < len(writes) and term.offset_bytes < writes[term.write].size_bytes:
            return writes[term.write].address + term.offset_bytes
        return _NOWHERE

    def makeup(self, value: Value) -> Makeup:
        """A node is newer than its children, so the newest is taken first, and each value only once."""
        found, times, heap = Makeup({}, [], {}), {value: 1}, [(-value[0], value[1])]
        while heap:
            newest, at = heapq.heappop(heap)
            node, count = self.nodes[-newest], times[-newest, at]
            made = node["made"]
            if made not in (Made.REDUCE, Made.COPY, Made.DIVIDE):
                found.leaves[-newest, at] = count
                continue
            children = [(int(node["left"]), at + int(node["left_at"]))]
            if made == Made.REDUCE:
                children.append((int(node["right"]), at + int(node["right_at"])))
                found.reduces.append(-newest)
            for child in children:
                if child not in times:
                    heapq.heappush(heap, (-child[0], child[1]))
                    found.parents[child] = -newest, at
                times[child] = times.get(child, 0) + count
        return found

    def term(self, claim: Claim, leaf: Value) -> Term | None:
        """None for a leaf that no claim can name."""
        node, at = self.nodes[leaf[0]], leaf[1]
        if node["made"] == Made.COMPUTED:
            task = int(node["task"])
            writes = self._writes(task)
            write = max(place for place, each in enumerate(writes) if 0 <= at - each.address < each.size_bytes)
            return Term(task, write, at - writes[write].address)
        if node["made"] != Made.INPUT:
            return None
        # One buffer can be the input of several operations at once.
        while self.execution.launches[node["right"]].operation is not claim.operation and node["left"] != NONE:
            node = self.nodes[node["left"]]
        launch = self.execution.launches[node["right"]]
        return Term(launch.begin, 0, at - launch.input.address)

    def odd_reduce(self, claim: Claim, makeup: Makeup) -> int:
        """The node of the first reduce that is not the claim's, or that met parts of elements; or NONE."""
        if not makeup.reduces:
            return NONE
        nodes = self.nodes[makeup.reduces]
        rows = self.execution.rows[nodes["task"]]
        odd = (
            (nodes["torn"] != 0) | (rows["op"] != claim.expectation.op) | (rows["element"] != claim.buffer.element.code)
        )
        return makeup.reduces[np.flatnonzero(odd)[-1]] if odd.any() else NONE
