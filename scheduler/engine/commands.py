"""What the host does to the timeline between two runs of its loop."""

import enum

from ..heap import schedule, tie_of
from ..jit import inline, kernel
from ..network.flows import leave_links
from ..state import Mark, Outcome, Phase, State
from ..table.kinds import Kind, is_move, is_signal
from ..table.records import Ints
from ..table.rows import NONE, PS_PER_US
from .progress import complete, start_if_idle, stop
from .signals import apply_overwrites, deliver, take_value, wake, withdraw


class Command(enum.IntEnum):
    #: The host has done its part of the stream's task, or has failed to.
    RESUME = 0
    FAIL = 1
    #: Let a held task start.
    RELEASE = 2
    CLEAR = 3
    ABORT = 4
    KILL = 5
    ACTIVATE = 6
    #: Applies to a signal instead of a stream.
    RESET = 7
    #: These apply to a task: the values of its overwrites have been read; it takes its value from a flag now.
    OVERWRITE = 8
    TAKE_VALUE = 9


@kernel
def add_streams(state: State, first: int, ranks: Ints, numbers: Ints, active: Ints) -> None:
    for new in range(len(ranks)):
        cursor = state.heap.streams[first + new]
        cursor.rank, cursor.number, cursor.active = ranks[new], numbers[new], active[new]
        cursor.tie = tie_of(int(ranks[new]), int(numbers[new]), first + new)
        cursor.task = cursor.last = cursor.heap_slot = cursor.jittered = NONE


@kernel
def add_tasks(state: State, first: int, end: int, signals: int) -> int:
    """Chain new rows to their streams. Returns a task that names a signal of some other cluster, or NONE."""
    clock = state.heap.clock[0]
    for task in range(first, end):
        row, step = state.rows[task], state.steps[task]
        cursor = state.heap.streams[row.stream]
        if is_signal(row.kind) and row.ref >= signals:
            return task
        step.next = step.cause = step.position = NONE
        step.previous = cursor.last
        if cursor.last != NONE:
            state.steps[cursor.last].next = task
            step.index = state.steps[cursor.last].index + 1
        cursor.last = task
        if cursor.task == NONE:
            cursor.task = task
            start_if_idle(state, row.stream)
        if is_move(row.kind):
            # Jitter must be able to outlast a transfer: 10 ps is a byte at 100 GB/s.
            clock.jitter_ps = max(clock.jitter_ps, PS_PER_US + 10 * row.amount)
        elif row.kind == Kind.SYNCHRONIZE:
            step.marks = Mark.WATCH
    return NONE


@inline
def _interrupt(state: State, stream: int) -> None:
    phase = state.heap.streams[stream].phase
    withdraw(state, stream)
    if phase == Phase.FLOWING:
        leave_links(state.network, stream)
    elif phase == Phase.HELD:
        state.heap.clock[0].held -= 1


@inline
def _drop_tasks(state: State, stream: int, running_too: bool) -> None:
    cursor = state.heap.streams[stream]
    task = cursor.task
    if task == NONE:
        return
    if state.steps[task].outcome == Outcome.STARTED and not running_too:
        task = state.steps[task].next
    else:
        _interrupt(state, stream)
        cursor.task, cursor.phase = NONE, Phase.IDLE
    while task != NONE:
        # A host that waits for a cleared stream still waits for the task that is running.
        still_wanted = cursor.task != NONE and state.rows[task].kind == Kind.SYNCHRONIZE
        if state.steps[task].outcome <= Outcome.STARTED and not still_wanted:
            state.steps[task].outcome, state.steps[task].end_ps = Outcome.CANCELLED, state.heap.clock[0].now_ps
        task = state.steps[task].next


@kernel
def command(state: State, what: int, subject: int) -> None:
    if what == Command.RESET:
        state.signals[subject].value = 0
        wake(state, subject)
        return
    if what == Command.OVERWRITE:
        apply_overwrites(state, subject)
        return
    if what == Command.TAKE_VALUE:
        take_value(state, subject)
        state.steps[subject].marks |= Mark.HAS_VALUE
        return
    cursor = state.heap.streams[subject]
    if what == Command.RESUME and cursor.phase == Phase.AT_HOST:
        task = cursor.task
        complete(state, subject, Outcome.DONE, 0)
        deliver(state, task)
        schedule(state.heap, subject, 0, False)
    elif what == Command.FAIL and cursor.phase == Phase.AT_HOST:
        stop(state, subject, Outcome.FAILED)
    elif what == Command.RELEASE and cursor.phase == Phase.HELD:
        _interrupt(state, subject)
        state.steps[cursor.task].marks ^= Mark.HOLD
        cursor.phase = Phase.READY
        schedule(state.heap, subject, 0, False)
    elif what == Command.CLEAR or what == Command.ABORT:
        _drop_tasks(state, subject, what == Command.ABORT)
    elif what == Command.KILL and cursor.phase != Phase.STOPPED:
        _interrupt(state, subject)
        cursor.phase = Phase.STOPPED
        if cursor.task != NONE:
            stop(state, subject, Outcome.KILLED)
    elif what == Command.ACTIVATE:
        cursor.active = True
        start_if_idle(state, subject)
