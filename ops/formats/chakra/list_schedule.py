"""A list schedule: whenever a lane is free, it takes the first of its operations that are ready."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....scheduler.jit import inline, kernel
from ....scheduler.table.records import Bool, Int32, Int64, Ints, Record, layout
from ....scheduler.table.rows import NONE

#: An entry of the event heap is a time, with a lane in its low bits. Later times count as the latest.
_LANE_BITS = 28
LATEST_US = 2**34


class _Operation(Record):
    duration_us: Int64
    lane: Int32
    unmet: Int32
    first_edge: Int32
    turn: Int32


class _Lane(Record):
    first: Int32  # its first operation, which is also where its heap starts in `ready`
    ready_count: Int32
    running: Int32
    is_woken: Bool


class _State(NamedTuple):
    operations: NDArray[_Operation]
    lanes: NDArray[_Lane]
    earlier: Ints
    later: Ints
    next_edge: Ints
    ready: Ints
    events: Ints
    #: The lanes that may be able to start something.
    woken: Ints


def start_turns(lane_lengths: Ints, durations_us: Ints, earlier: Ints, later: Ints) -> Ints:
    """For each operation, how many start before it; NONE if it never starts.

    Operations are numbered lane after lane, and `later[i]` waits for `earlier[i]`.
    """
    operations, lanes = np.zeros(len(durations_us), layout(_Operation)), np.zeros(len(lane_lengths), layout(_Lane))
    operations["duration_us"], operations["lane"] = durations_us, np.repeat(np.arange(len(lanes)), lane_lengths)
    operations["first_edge"] = operations["turn"] = NONE
    lanes["first"], lanes["running"] = np.cumsum(lane_lengths) - lane_lengths, NONE
    ready, events, woken = (np.zeros(len(each), np.int64) for each in (operations, lanes, lanes))
    earlier, later = earlier.astype(np.int32, copy=False), later.astype(np.int32, copy=False)
    _run(_State(operations, lanes, earlier, later, np.zeros_like(later), ready, events, woken))
    return operations["turn"].copy()


@kernel
def _run(state: _State) -> None:
    woken_count = _begin(state)
    now_us = event_count = turn = 0
    while True:
        for place in range(woken_count):
            number = state.woken[place]
            lane = state.lanes[number]
            lane.is_woken = False
            if lane.running == NONE and lane.ready_count:
                lane.running = _pop(state.ready, lane.first, lane.ready_count)
                lane.ready_count -= 1
                operation = state.operations[lane.running]
                operation.turn, turn = turn, turn + 1
                end_us = min(now_us + operation.duration_us, LATEST_US)
                _push(state.events, 0, event_count, end_us << _LANE_BITS | number)
                event_count += 1
        if not event_count:
            return
        now_us, woken_count = state.events[0] >> _LANE_BITS, 0
        while event_count and state.events[0] >> _LANE_BITS == now_us:
            number = _pop(state.events, 0, event_count) & ((1 << _LANE_BITS) - 1)
            event_count -= 1
            woken_count = _end(state, number, woken_count)


@inline
def _begin(state: _State) -> int:
    """Like the functions that it calls, it returns how many lanes are now woken."""
    for edge in range(len(state.later)):
        source = state.operations[state.earlier[edge]]
        state.next_edge[edge], source.first_edge = source.first_edge, edge
        state.operations[state.later[edge]].unmet += 1
    woken_count = 0
    for number in range(len(state.operations)):
        if not state.operations[number].unmet:
            woken_count = _make_ready(state, number, woken_count)
    return woken_count


@inline
def _end(state: _State, lane_number: int, woken_count: int) -> int:
    lane = state.lanes[lane_number]
    edge = state.operations[lane.running].first_edge
    lane.running = NONE
    while edge != NONE:
        follower = state.operations[state.later[edge]]
        follower.unmet -= 1
        if not follower.unmet:
            woken_count = _make_ready(state, state.later[edge], woken_count)
        edge = state.next_edge[edge]
    return _wake(state, lane_number, woken_count)


@inline
def _make_ready(state: _State, number: int, woken_count: int) -> int:
    lane_number = state.operations[number].lane
    lane = state.lanes[lane_number]
    _push(state.ready, lane.first, lane.ready_count, number)
    lane.ready_count += 1
    return _wake(state, lane_number, woken_count)


@inline
def _wake(state: _State, lane_number: int, woken_count: int) -> int:
    if state.lanes[lane_number].is_woken:
        return woken_count
    state.lanes[lane_number].is_woken, state.woken[woken_count] = True, lane_number
    return woken_count + 1


@inline
def _push(heaps: Ints, first: int, count: int, value: int) -> None:
    """Add to the heap that is `heaps[first : first + count]`."""
    slot = int(count)
    while slot and heaps[first + (slot - 1) // 2] > value:
        heaps[first + slot] = heaps[first + (slot - 1) // 2]
        slot = (slot - 1) // 2
    heaps[first + slot] = value


@inline
def _pop(heaps: Ints, first: int, count: int) -> int:
    least, last, slot = int(heaps[first]), heaps[first + count - 1], 0
    while 2 * slot + 1 < count - 1:
        child = 2 * slot + 1
        if heaps[first + child + 1] < heaps[first + child]:
            child += 1
        if last <= heaps[first + child]:
            break
        heaps[first + slot] = heaps[first + child]
        slot = child
    heaps[first + slot] = last
    return least
