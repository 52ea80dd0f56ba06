"""deadlock, timeout and task_failed: one finding for each root cause, with the ranks that are stuck behind it."""

import traceback
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.state import Mark
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import NONE
from ..causes import MOST_FINDINGS, first_faulty_signal, origin, with_notes, with_remainder
from ..stuck.dump import dump_lines
from ..stuck.explain import describe_cause, error_of
from ..stuck.wait_for_graph import Cause, Root, WaitGraph
from ..walks import cycle_from, reach


class Blame(NamedTuple):
    findings: list[Finding]
    #: Whether tasks failed or are missing, so that whatever else looks wrong may only follow from that.
    explains_the_rest: bool = False
    #: How many of the first findings are only what a lost record led to.
    after_losses: int = 0
    #: Whether all that is stuck waits for data that was written over, which a race explains better.
    after_wipes: bool = False


def blame(execution: Execution) -> Blame:
    if not len(execution.stuck_tasks) and not any(host.error for host in execution.hosts):
        return Blame([])
    victims = _victims(WaitGraph(execution))
    groups = _grouped(execution, sorted(victims, key=lambda cause: _precedence(execution, cause)))
    findings = [
        describe_cause(execution, causes, set().union(*(victims[cause] for cause in causes)))
        for causes in groups[:MOST_FINDINGS]
    ]
    findings[0] = with_notes(findings[0], *dump_lines(execution))
    first, losses = groups[0][0].root, sum(group[0].root == Root.LOST for group in groups)
    wipes = all(cause.root == Root.UNDELIVERED and len(cause.tasks) > 2 for cause in victims)
    return Blame(with_remainder(findings, len(groups)), first < Root.LOST, losses if first == Root.LOST else 0, wipes)


def _precedence(execution: Execution, cause: Cause) -> tuple[Any, ...]:
    return cause.root, [(int(execution.steps[task]["start_ps"]), execution.name(task)) for task in cause.tasks[:1]]


def _victims(graph: WaitGraph) -> dict[Cause, set[int]]:
    """Each cause, and the ranks of the stuck streams that lead to it."""
    execution, stuck = graph.execution, set(graph.execution.stuck_tasks.tolist())
    before: dict[int | Cause, list[int]] = {cause: [] for cause in graph.host_causes()}
    for task, found in graph.behind.items():
        for each in [found] if isinstance(found, Cause) else found:
            before.setdefault(each, []).append(task)
    victims: dict[Cause, set[int]] = {}
    claimed: set[int] = set()

    def claim(cause: Cause, tasks: Iterable[int]) -> None:
        behind = reach(tasks, lambda task: before.get(task, ()), claimed)
        victims.setdefault(cause, set()).update(execution.rank(task) for task in behind if task in stuck)

    faulty = _first_faulty_signal(execution)
    causes = sorted(
        (each for each in before if isinstance(each, Cause)), key=lambda cause: _precedence(execution, cause)
    )
    for cause in causes:
        # One signal too few or too many shifts all later pairings, so that others are lost in its wake.
        earlier = faulty or next((each for each in causes if each.root == Root.MISSING), None)
        unmet = cause.root in (Root.MISSING, Root.OVERWRITTEN, Root.WRAPPED)
        miscounted = faulty and unmet and execution.kind(cause.tasks[0]) == Kind.WAIT_FLAG
        claim(earlier if earlier and (cause.root == Root.LOST or miscounted) else cause, before[cause])
    for task in graph.behind:
        if task not in claimed:
            cycle = _cycle(graph, task)
            claim(faulty or graph.cycle_cause(cycle), cycle)
    return victims


def _first_faulty_signal(execution: Execution) -> Cause | None:
    if (task := first_faulty_signal(execution)) == NONE:
        return None
    root = Root.DROPPED if execution.steps[task]["marks"] & Mark.DROP else Root.DOUBLED
    return Cause(root, execution.rank(task), (task,))


def _cycle(graph: WaitGraph, start: int) -> tuple[int, ...]:
    def following(task: int) -> int:
        awaited = graph.behind[task]
        assert isinstance(awaited, list)
        return awaited[0]

    return tuple(cycle_from(start, following, key=graph.execution.name))


def _grouped(execution: Execution, causes: list[Cause]) -> list[list[Cause]]:
    """Causes of one sort are one if they have the same lines, or the same culprit."""
    by_line: dict[Hashable, list[Cause]] = {}
    for cause in causes:
        lines: Hashable = frozenset(origin(execution, task) for task in cause.tasks)
        if cause.root == Root.RAISED:
            lines = _raised_at(error_of(execution, cause))
        raised = cause.root == Root.FAILED and cause.tasks[0] in execution.errors
        own = Root.RAISED < cause.root < Root.INACTIVE and not raised
        by_line.setdefault((cause.root, cause.culprit if own else lines), []).append(cause)
    groups: dict[Hashable, list[Cause]] = {}
    for key, group in by_line.items():
        culprits = {cause.culprit for cause in group}
        one_culprit = len(culprits) == 1 and None not in culprits
        groups.setdefault((group[0].root, *culprits) if one_culprit else key, []).extend(group)
    return list(groups.values())


def _raised_at(error: BaseException) -> tuple[str, int]:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return frame.f_code.co_filename, line
