"""Puts a root cause of stuck streams into words."""

import traceback

import numpy as np

from ...devices.units import format_us
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.hosts import StreamError
from ...scheduler.state import Mark, Outcome
from ...scheduler.table.flag_values import Comparison
from ...scheduler.table.kinds import Kind, is_on_flag
from ...scheduler.table.rows import PS_PER_US
from ..causes import stream_phrase
from ..wording import MISSED_VALUE_HELP, counted, ranks_phrase
from .mailbox import explain_undelivered
from .wait_for_graph import Cause, Root

_MOST_IN_CYCLE = 16
_CALLERS = ("rankloom.scheduler.", "rankloom.ops.executor.launch", "rankloom.ops.executor.forecast")


def error_of(execution: Execution, cause: Cause) -> BaseException:
    return next(host.error for host in execution.hosts if host.rank == cause.culprit and host.error)


def _blocked_executors(execution: Execution) -> list[int]:
    return [host.rank for host in execution.hosts if isinstance(host.error, StreamError) and host.rank is not None]


def _users_traceback(error: BaseException) -> str:
    """Without the frames that only called the user's function."""
    entry = error.__traceback__
    while entry and entry.tb_next and entry.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        entry = entry.tb_next
    return "".join(traceback.format_exception(type(error), error, entry)).rstrip()


def describe_cause(execution: Execution, causes: list[Cause], stuck: set[int]) -> Finding:
    cause, culprits = causes[0], {cause.culprit for cause in causes}
    culprit = cause.culprit if len(culprits) == 1 else None
    kind, message, help = _words(execution, cause)
    error = error_of(execution, cause) if cause.root == Root.RAISED else execution.errors.get(cause.tasks[0])
    victims, notes = sorted(stuck - {culprit}), []
    others = {execution.rank(each.tasks[0]) if each.tasks else each.culprit for each in causes}
    if len(others) > 1 and culprit is None:
        notes.append(f"the same happens on {counted(len(others) - 1, 'more rank')}")
    if cause.root == Root.MISSING and (blocked := _blocked_executors(execution)):
        notes.append(f"waiting on the host, with later tasks not yet queued: {ranks_phrase(blocked)}")
    if culprit is not None:
        notes.append(f"rank {culprit} is at fault" + (f"; stuck behind it: {ranks_phrase(victims)}" if victims else ""))
    return execution.finding(
        kind,
        message,
        cause.tasks[:_MOST_IN_CYCLE],
        holds=[] if execution.timeline.timed else _holds(cause),
        help=help,
        culprit=culprit,
        victims=victims,
        notes=notes,
        traceback=error and _users_traceback(error),
    )


def _holds(cause: Cause) -> list[tuple[int, int]]:
    """Whether a wait misses its value depends on the order, and check's order is not that of a timed run."""
    if cause.root == Root.OVERWRITTEN:
        wait, overwriter, lost = cause.tasks
        return [(overwriter, lost), (wait, overwriter)]
    return [(cause.tasks[0],) * 2] if cause.root in (Root.MISSED, Root.WRAPPED) else []


def _words(execution: Execution, cause: Cause) -> tuple[str, str, str]:
    """A finding's kind, message and help."""
    if cause.root == Root.RAISED:
        error = error_of(execution, cause)
        return "task_failed", f"rank {cause.culprit}'s executor raised {type(error).__name__}: {error}", ""
    task = cause.tasks[0]
    rank, what = f"rank {execution.rank(task)}", execution.describe(task)
    stream = stream_phrase(execution, task)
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
            message = f"{stream} has missed the value of its {what}: {_tally(execution, task)}"
            return "deadlock", message, MISSED_VALUE_HELP
        case Root.WRAPPED:
            update, dtype = cause.tasks[1], execution.table.flag_buffer(execution.rows["ref"][task]).dtype
            message = f"rank {execution.rank(update)}'s {execution.brief(update)} wrapped {execution.signal(task)} "
            message += f"round the end of {dtype}: {_tally(execution, task)}"
            return "deadlock", message, "wait with modular=True, or use a wider type"
        case Root.OVERWRITTEN:
            overwriter, lost = (f"rank {execution.rank(each)}'s {execution.brief(each)}" for each in cause.tasks[1:])
            message = f"{overwriter} wiped {execution.signal(task)} before its wait saw {lost}"
            help = "clear a flag only after its wait, and signal the sender before it sets it again; or count upwards"
            return "deadlock", message, help
        case Root.MISSING:
            help = "check the name of the signal, the rank that it is sent to, and that no executor returns early"
            return "deadlock", f"{stream} can never pass its {what}: {_tally(execution, task)}", help
        case Root.UNDELIVERED:
            why, help = explain_undelivered(execution, task)
            return "deadlock", f"{stream} can never pass its {execution.kind(task).word}: {why}", help
        case Root.LOST:
            return "deadlock", f"{stream} can never pass its {what}, because a record of it was lost", ""
    ranks = ranks_phrase(map(execution.rank, cause.tasks))
    help = "what each of these waits for is queued behind the next; record before you wait, or use another stream"
    return "deadlock", f"a cycle of {counted(len(cause.tasks), 'wait')} on {ranks} can never end", help


def _tally(execution: Execution, task: int) -> str:
    if execution.kind(task) == Kind.FOLDED:
        return "a member of its group never calls it"
    if execution.kind(task) == Kind.WRITE_PACKETS:
        return "its packets never arrive"
    signal = int(execution.rows[task]["ref"])
    tasks = execution.tasks_on(signal)
    if is_on_flag(execution.kind(task)):
        names_value = execution.kind(task) == Kind.WAIT_FLAG and execution.rows["op"][task] != Comparison.NOT_EQUAL
        wanted = f", not {execution.timeline.state.values[task]}" if names_value else ""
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
