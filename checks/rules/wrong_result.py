"""wrong_result: an output does not hold what its claim says, or a barrier lets a rank through too soon."""

import itertools
from collections.abc import Iterator

from numpy.typing import NDArray

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.table.entries import Launch
from ...scheduler.table.rows import NONE
from ..causes import origin, with_notes
from ..happens_before import happens_before
from ..memory.cells import Cells
from ..order.barriers import early_exit
from ..provenance.explain import Defect, Explanation
from ..provenance.inputs import RangeVerdict
from ..provenance.prepare import claims_a_collective, expects, provenance_of
from ..provenance.values import Made, Node
from ..wording import ranks_phrase
from .unmet_expectation import unmet_expectations

_MOST_EXPLAINED = 24


def wrong_results(execution: Execution, cells: Cells) -> list[Finding]:
    """An operation of a group that is wrong explains the claims of the program that fail after it."""
    findings = _wrong_outputs(execution, cells)
    if not len(expects(execution)) or (findings and not all(launch.borrowed for launch in execution.launches)):
        return findings
    return [*unmet_expectations(execution, cells), *findings]


def _wrong_outputs(execution: Execution, cells: Cells) -> list[Finding]:
    if not claims_a_collective(execution) or not len(provenance_of(execution, cells).verdicts):
        return []
    provenance = provenance_of(execution, cells, history=True)
    launches = execution.launches
    verdicts = sorted(
        provenance.verdicts, key=lambda each: (launches[each["member"]].number, launches[each["member"]].member)
    )
    wrong = {launches[verdict["member"]].output.rank for verdict in verdicts}
    causes: dict[object, list[tuple[Defect, RangeVerdict]]] = {}
    for verdict in itertools.islice(_originals(provenance.nodes, verdicts), _MOST_EXPLAINED):
        defect = Explanation(execution, provenance, verdict).defect()
        line = None if defect.task == NONE else origin(execution, defect.task)
        causes.setdefault((defect.name, line), []).append((defect, verdict))
    findings = [_finding(execution, cases) for cases in causes.values()]
    if len(wrong) > 1:
        findings[0] = with_notes(findings[0], f"results are wrong on {ranks_phrase(wrong)}")
    return findings


def _originals(nodes: NDArray[Node], verdicts: list[RangeVerdict]) -> Iterator[RangeVerdict]:
    """Leaves out each range that is only a faithful copy of another wrong one."""
    wrong = {(each["node"], each["at"], each["source"], each["offset"]) for each in verdicts if not each["is_input"]}
    for verdict in verdicts:
        node, rest = verdict["node"], (verdict["at"], verdict["source"], verdict["offset"])
        while nodes[node]["made"] == Made.COPY:
            node = nodes[node]["left"]
            if (node, *rest) in wrong and not verdict["is_input"]:
                break
        else:
            yield verdict


def _finding(execution: Execution, cases: list[tuple[Defect, RangeVerdict]]) -> Finding:
    defect, verdict = cases[0]
    launch = execution.launches[verdict["member"]]
    where = execution.table.describe_range(int(verdict["address"]), int(verdict["size"]))
    when = f" in launch {launch.number + 1}" if launch.number and launch.borrowed else ""
    task = launch.end if defect.task == NONE else defect.task
    alone = defect.certain and all(execution.rank(other.task) == execution.rank(task) for other, _ in cases)
    culprit = execution.rank(task) if alone else None
    return execution.finding("wrong_result", f"{where} {defect.says}{when}", [task], help=defect.help, culprit=culprit)


def judge_barriers(execution: Execution, findings: list[Finding]) -> list[Finding]:
    """The findings so far; or, if there are none, the first barrier that lets a rank through too soon."""
    barriers: dict[object, list[Launch]] = {}
    for launch in execution.launches:
        if launch.operation.name == "barrier" and launch.end != NONE:
            barriers.setdefault(launch.operation, []).append(launch)
    if findings or not barriers:
        return findings
    graph = happens_before(execution)[0]
    for launches in barriers.values():
        if pair := early_exit(execution, graph, launches):
            return [_left_too_soon(execution, *pair)]
    return []


def _left_too_soon(execution: Execution, begin: int, end: int) -> Finding:
    absent, leaver = execution.rank(begin), execution.rank(end)
    return execution.finding(
        "wrong_result",
        f"rank {leaver} can leave the barrier before rank {absent} has reached it",
        [end, begin],
        holds=[(begin, end)],
        help=f"rank {leaver} must wait for a signal that comes, directly or through others, from rank {absent}",
        culprit=leaver,
    )
