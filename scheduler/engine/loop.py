"""The timeline's loop. It alone decides what happens when, and runs until something needs Python."""

import numpy as np

from ..heap import LAST, Clock, StreamState, schedule, stream_of, unschedule
from ..jit import inline, kernel
from ..network.flows import has_room_for_route, join_links, leave_links
from ..network.sharing import reshare
from ..state import Mark, Outcome, Pause, Phase, State
from ..table.kinds import Kind, Option, is_move, is_on_flag, is_signal, is_update, is_wait
from ..table.rows import NEVER_PS, NONE
from .costs import route_task
from .folded import arrive, catch_up, must_let_catch_up
from .progress import complete, start_if_idle, stop, tell_host
from .signals import apply_overwrites, apply_update, block, can_pass, deliver, pass_wait, take_value, unblock, wake
from .tracks import act_as_track

#: About how many tasks run between two chances to cancel.
_BUDGET = 1_000_000


@inline
def _jitter_ps(clock: Clock, cursor: StreamState, index: int) -> int:
    """A delay that depends on the seed and on the task's name alone: mostly short, now and then long."""
    name = (np.uint64(cursor.rank) << np.uint64(50)) + np.uint64((np.int64(cursor.number) << 26) + index)
    bits = np.uint64(clock.seed) * np.uint64(0x9E3779B97F4A7C15) + name
    for factor in (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(29))) * factor
    chance = float(bits >> np.uint64(11)) / 2.0**53
    return int(clock.jitter_ps * (chance / 4 + 8 * chance**24))


@inline
def _start(state: State, stream: int) -> int:
    """Begin the stream's next task. Returns how long until the stream acts again, or NONE if that is not up to it."""
    clock, cursor = state.heap.clock[0], state.heap.streams[stream]
    task = cursor.task
    row, step = state.rows[task], state.steps[task]
    if step.marks & Mark.HOLD:
        cursor.phase = Phase.HELD
        clock.held += 1
        return NONE
    if clock.seed and cursor.jittered != task:
        cursor.jittered = task
        return _jitter_ps(clock, cursor, step.index)
    step.outcome, step.start_ps = Outcome.STARTED, clock.now_ps
    if step.marks & Mark.FAIL:
        stop(state, stream, Outcome.FAILED)
        return NONE
    if step.marks & Mark.HANG:
        cursor.phase = Phase.HUNG
        return NONE
    if cursor.disabled and (is_move(row.kind) or is_signal(row.kind)):
        complete(state, stream, Outcome.SKIPPED, 0)
        return 0
    if is_on_flag(row.kind) and not step.marks & Mark.HAS_VALUE:
        take_value(state, task)
    if is_wait(row.kind):
        if not can_pass(state, task):
            block(state, stream)
            return NONE
        return pass_wait(state, stream)
    cursor.phase = Phase.WORKING
    if not clock.timed:
        return 0
    state.network.flows[stream].hops = 0
    delay_ps = route_task(state, stream, row)
    if row.options & Option.POSTED and (is_move(row.kind) or is_on_flag(row.kind)):
        issued_ps = state.steps[state.steps[step.previous].cause].end_ps
        delay_ps = max(delay_ps - (clock.now_ps - issued_ps), 0)
    if state.network.flows[stream].hops:
        cursor.phase = Phase.LATENCY
    return delay_ps


@inline
def _finish(state: State, stream: int) -> int:
    """The task's time is up. Returns as `_start` does."""
    task = state.heap.streams[stream].task
    row = state.rows[task]
    if row.kind == Kind.FOLDED and state.steps[task].cause == NONE:
        arrive(state, stream)
        return NONE
    if row.options & Option.CALLS_HOST:
        state.heap.streams[stream].phase = Phase.AT_HOST
        tell_host(state, task)
        return NONE
    if row.kind == Kind.RECORD and row.options & Option.BLOCKING and not can_pass(state, task):
        block(state, stream)
        return NONE
    complete(state, stream, Outcome.DONE, 0)
    if is_update(row.kind):
        apply_update(state, task)
    elif row.kind == Kind.ACTIVATE:
        state.heap.streams[row.ref].active = True
        start_if_idle(state, row.ref)
    elif state.steps[task].marks & Mark.OVERWRITES and not state.steps[task].marks & Mark.NEEDS_VALUES:
        apply_overwrites(state, task)
    if state.steps[task].marks & Mark.DELIVERS:
        deliver(state, task)
    return 0


@inline
def _act(state: State, stream: int) -> None:
    """Take a stream that is due as far as it can go at this instant."""
    clock, cursor = state.heap.clock[0], state.heap.streams[stream]
    if cursor.phase == Phase.BLOCKED:
        unblock(state, stream)
        stop(state, stream, Outcome.TIMED_OUT)
        return
    if cursor.phase == Phase.FLOWING:
        leave_links(state.network, stream)
        cursor.phase = Phase.WORKING
    delay_ps = 0
    while delay_ps == 0:
        if cursor.phase == Phase.LATENCY:
            if must_let_catch_up(state, stream, NONE):
                return
            join_links(state.network, stream, clock.now_ps)
            cursor.phase, delay_ps = Phase.FLOWING, NONE
        elif cursor.phase == Phase.WORKING:
            delay_ps = _finish(state, stream)
        elif cursor.task == NONE or not cursor.active:
            cursor.phase, delay_ps = Phase.IDLE, NONE
        elif state.steps[cursor.task].outcome == Outcome.CANCELLED:
            cursor.task = state.steps[cursor.task].next
        elif clock.news:
            break
        else:
            row = state.rows[cursor.task]
            delay_ps = _start(state, stream)
            # A wait that found its bit set has cleared it, which a blocking record may be waiting for.
            if row.kind == Kind.WAIT and cursor.phase == Phase.READY and state.signals[row.ref].first_waiter != NONE:
                wake(state, row.ref)
    if delay_ps != NONE:
        schedule(state.heap, stream, delay_ps, False)


@kernel
def advance(state: State, until_ps: int) -> int:
    """Run until there is news for Python, but not past `until_ps` unless that is NEVER_PS. Returns a `Pause`."""
    heap, tally = state.heap, state.network.tally[0]
    clock, first = heap.clock[0], heap.entries[0]
    tally.work = -clock.completed
    while not clock.news:
        if tally.work + clock.completed > _BUDGET or not has_room_for_route(state.network, state.fabric):
            return Pause.BUDGET.value
        if tally.dirty and (not clock.due or first.time_ps > clock.now_ps or tally.behind):
            reshare(state.network, heap)
        if tally.behind:
            catch_up(state)
        if clock.held and (not clock.due or first.tie >= LAST):
            return Pause.HOLDING.value
        if until_ps != NEVER_PS and (not clock.due or first.time_ps > until_ps):
            clock.now_ps = max(clock.now_ps, until_ps)
            return Pause.REACHED.value
        if not clock.due:
            return Pause.QUIET.value
        clock.now_ps, stream = first.time_ps, stream_of(first.tie)
        unschedule(heap, stream)
        if heap.streams[stream].is_track:
            act_as_track(state, stream)
        else:
            _act(state, stream)
    return Pause.NEWS.value
