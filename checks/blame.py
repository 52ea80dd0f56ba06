"""deadlock, timeout and task_failed: one finding for each root cause, with the ranks that are stuck behind it."""

import traceback
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..devices.units import format_us
from ..scheduler.execution import Execution
from ..scheduler.findings import Finding
from ..scheduler.rows import NONE, PS_PER_US, Kind
from ..scheduler.state import Mark, Outcome
from .causes import MOST_FINDINGS, first_upset, origin, with_remainder
from .dump import dump_lines
from .waiting import Cause, Root, WaitGraph
from .wording import counted, ranks_phrase

_MOST_IN_CYCLE = 16


class Blame(NamedTuple):
    findings: list[Finding]
    #: Whether tasks failed or are missing, so that whatever else looks wrong may only follow from that.
    explains_the_rest: bool = False
    #: How many of the first findings are only what a lost record led to.
    after_losses: int = 0


def blame(execution: Execution) -> Blame:
    if not len(execution.stuck_tasks) and not any(host.error for host in execution.hosts):
        return Blame([])
    victims = _victims(WaitGraph(execution))
    groups = _grouped(execution, sorted(victims, key=lambda cause: _precedence(execution, cause)))
    findings = [
        _describe(execution, causes, set().union(*(victims[cause] for cause in causes)))
        for causes in groups[:MOST_FINDINGS]
    ]
    findings[0] = msgspec.structs.replace(findings[0], notes=findings[0].notes + dump_lines(execution))
    first, losses = groups[0][0].root, sum(group[0].root == Root.LOST for group in groups)
    return Blame(with_remainder(findings, len(groups)), first < Root.LOST, losses * (first == Root.LOST))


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
    left = dict.fromkeys(graph.behind)

    def claim(cause: Cause, tasks: list[int]) -> None:
        ranks = victims.setdefault(cause, set())
        while tasks:
            if (task := tasks.pop()) in left:
                del left[task]
                ranks.update([execution.rank(task)] if task in stuck else [])
                tasks += before.get(task, ())

    upset = _first_upset(execution)
    causes = sorted(
        (each for each in before if isinstance(each, Cause)), key=lambda cause: _precedence(execution, cause)
    )
    for cause in causes:
        # One signal too few or too many shifts all later pairings, so that others are lost in its wake.
        earlier = upset or next((each for each in causes if each.root == Root.MISSING), None)
        miscounted = upset and cause.root == Root.MISSING and execution.kind(cause.tasks[0]) == Kind.WAIT_FLAG
        claim(earlier if earlier and (cause.root == Root.LOST or miscounted) else cause, list(before[cause]))
    for task in list(left):
        if task in left:
            cycle = _cycle(graph, task)
            ranks = {execution.rank(each) for each in cycle}
            loss = next(filter(None, map(graph.loss_before, cycle)), None)
            claim(upset or loss or Cause(Root.CYCLE, ranks.pop() if len(ranks) == 1 else None, cycle), list(cycle))
    return victims


def _first_upset(execution: Execution) -> Cause | None:
    if (task := first_upset(execution)) == NONE:
        return None
    root = Root.DROPPED if execution.steps[task]["marks"] & Mark.DROP else Root.DOUBLED
    return Cause(root, execution.rank(task), (task,))


def _cycle(graph: WaitGraph, task: int) -> tuple[int, ...]:
    path: dict[int, int] = {}
    while task not in path:
        path[task] = len(path)
        following = graph.behind[task]
        assert isinstance(following, list)
        task = following[0]
    cycle = list(path)[path[task] :]
    start = cycle.index(min(cycle, key=graph.execution.name))
    return tuple(cycle[start:] + cycle[:start])


def _grouped(execution: Execution, causes: list[Cause]) -> list[list[Cause]]:
    """Causes of one sort are one if they have the same lines, or the same culprit."""
    by_line: dict[Hashable, list[Cause]] = {}
    for cause in causes:
        lines: Hashable = frozenset(origin(execution, task) for task in cause.tasks)
        if cause.root == Root.RAISED:
            lines = _raised_at(_error_of(execution, cause))
        raised = cause.root == Root.FAILED and cause.tasks[0] in execution.errors
        own = Root.RAISED < cause.root < Root.INACTIVE and not raised
        by_line.setdefault((cause.root, cause.culprit if own else lines), []).append(cause)
    groups: dict[Hashable, list[Cause]] = {}
    for key, group in by_line.items():
        culprits = {cause.culprit for cause in group}
        groups.setdefault(key if len(culprits) > 1 or None in culprits else (group[0].root, *culprits), []).extend(
            group
        )
    return list(groups.values())


def _error_of(execution: Execution, cause: Cause) -> BaseException:
    return next(host.error for host in execution.hosts if host.rank == cause.culprit and host.error)


def _raised_at(error: BaseException) -> tuple[str, int]:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return frame.f_code.co_filename, line


def _users_traceback(error: BaseException) -> str:
    """Without the frames that only called the user's function."""
    entry = error.__traceback__
    while entry and entry.tb_next and entry.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry)).rstrip()


_CALLERS = ("rankloom.scheduler.", "rankloom.ops.stage")


def _describe(execution: Execution, causes: list[Cause], stuck: set[int]) -> Finding:
    cause, culprits = causes[0], {cause.culprit for cause in causes}
    culprit = cause.culprit if len(culprits) == 1 else None
    kind, message, help = _words(execution, cause)
    error = _error_of(execution, cause) if cause.root == Root.RAISED else execution.errors.get(cause.tasks[0])
    victims, notes = sorted(stuck - {culprit}), []
    others = {execution.rank(each.tasks[0]) if each.tasks else each.culprit for each in causes}
    if len(others) > 1 and culprit is None:
        notes.append(f"the same happens on {counted(len(others) - 1, 'more rank')}")
    if culprit is not None:
        notes.append(f"rank {culprit} is at fault" + (f"; stuck behind it: {ranks_phrase(victims)}" if victims else ""))
    return execution.finding(
        kind,
        message,
        cause.tasks[:_MOST_IN_CYCLE],
        # Whether a wait misses its value depends on the order, and check's order is not that of a timed run.
        holds=[(cause.tasks[0],) * 2] if cause.root == Root.MISSED and not execution.timeline.timed else [],
        help=help,
        culprit=culprit,
        victims=victims,
        notes=notes,
        traceback=error and _users_traceback(error),
    )


def _words(execution: Execution, cause: Cause) -> tuple[str, str, str]:
    """A finding's kind, message and help."""
    if cause.root == Root.RAISED:
        error = _error_of(execution, cause)
        return "task_failed", f"rank {cause.culprit}'s executor raised {type(error).__name__}: {error}", ""
    task = cause.tasks[0]
    rank, what = f"rank {execution.rank(task)}", execution.describe(task)
    stream = f"{rank}'s {execution.table.stream_name(execution.stream(task))}"
    match cause.root:
        case Root.KILLED:
            died = format_us(round(execution.deaths[execution.rank(task)] / PS_PER_US, 4))
            return "task_failed", f"{rank} died at {died}, at its {what}", ""
        case Root.FAILED:
            reason = f": {type(failure).__name__}: {failure}" if (failure := execution.errors.get(task)) else ""
            return "task_failed", f"{rank}'s {what} failed, and its stream stopped{reason}", ""
        case Root.HUNG:
            return "timeout", f"{rank}'s {what} started and never completed", ""
        case Root.DROPPED:
            return "deadlock", f"{rank}'s {what} ran, but its signal was dropped: {_tally(execution, task)}", ""
        case Root.DOUBLED:
            return "deadlock", f"{rank}'s {what} arrived twice, and later signals were paired wrongly", ""
        case Root.GAVE_UP:
            return "timeout", f"{rank}'s executor stopped waiting for its stream, which was still busy or aborted", ""
        case Root.LATE:
            return "timeout", f"{rank} had not started its {what} when a wait for it timed out", "raise the timeout"
        case Root.SLOW:
            return "timeout", f"{rank} was still in its {what} when a wait for it timed out", "raise the timeout"
        case Root.INACTIVE:
            return "deadlock", f"{stream} has work, but nothing activates it", "activate it from a main stream"
        case Root.MISSED:
            help = "wait with at_least=, or make the next change wait for a signal that follows this wait"
            return "deadlock", f"{stream} has missed the value of its {what}: {_tally(execution, task)}", help
        case Root.MISSING:
            help = "check the name of the signal, the rank that it is sent to, and that no executor returns early"
            return "deadlock", f"{stream} can never pass its {what}: {_tally(execution, task)}", help
        case Root.LOST:
            return "deadlock", f"{stream} can never pass its {what}, because a record of it was lost", ""
    ranks = ranks_phrase(map(execution.rank, cause.tasks))
    help = "what each of these waits for is queued behind the next; record before you wait, or use another stream"
    return "deadlock", f"a cycle of {counted(len(cause.tasks), 'wait')} on {ranks} can never end", help


def _tally(execution: Execution, task: int) -> str:
    signal = int(execution.rows[task]["ref"])
    tasks = execution.tasks_on(signal)
    if execution.kind(task) >= Kind.STORE:
        wanted = f", not {execution.timeline.state.values[task]}" if execution.kind(task) == Kind.WAIT_FLAG else ""
        return f"the flag stays at {execution.timeline.signals[signal]['value']}{wanted}"
    kinds = execution.rows["kind"][tasks]
    records = tasks[(kinds == Kind.RECORD) | (kinds == Kind.EVENT_RECORD)]
    if execution.steps[task]["marks"] & Mark.DROP:
        ran = records[execution.steps["outcome"][records] == Outcome.DONE]
        arrived = np.count_nonzero(execution.steps["marks"][ran] & Mark.DROP == 0)
        return f"{counted(len(ran), 'record')} ran, and {arrived} arrived"
    if not len(records):
        return "its record is missing: nothing records it"
    if skipped := np.count_nonzero(execution.steps["outcome"][records] == Outcome.SKIPPED):
        return f"a stream that a switch had disabled skipped {counted(int(skipped), 'record')}"
    if execution.kind(task) == Kind.EVENT_WAIT:
        return "it was reset, and nothing records it again"
    senders = ranks_phrase(execution.stream_ranks[execution.rows["stream"][records]].tolist())
    waits = counted(len(tasks) - len(records), "wait")
    lacking = "wait" if execution.kind(task) == Kind.RECORD else "record"
    return f"a {lacking} is missing, with {waits} for {counted(len(records), 'record')} from {senders}"
