"""The event heap. A stream has at most one entry, which can be moved or removed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .jit import inline
from .table.records import Bool, Int32, Int64, Record, UInt8, layout
from .table.rows import NEVER_PS, NONE

#: The low bits of a tie-breaker hold the stream, and the bits above them its number and its rank.
STREAM_BITS, NUMBER_BITS = 24, 21
#: Added to a timeout's tie-breaker, so that a signal that arrives on the dot is in time.
LAST = 1 << 62


class StreamState(Record):
    tie: Int64  # orders events of the same time: by rank, then by the stream's number
    task: Int32
    last: Int32
    rank: Int32
    number: Int32
    heap_slot: Int32
    next_waiter: Int32
    jittered: Int32  # the task that has had its random delay
    phase: UInt8
    active: Bool
    disabled: Bool
    is_track: Bool  # whether it serves a folded collective, and has no tasks


class HeapEntry(Record):
    time_ps: Int64
    tie: Int64


class Clock(Record):
    now_ps: Int64
    timeout_ps: Int64
    jitter_ps: Int64
    seed: Int64
    due: Int64  # entries in the heap
    completed: Int64
    news: Int64
    held: Int64
    lost: Int64
    timed: Int64
    tells_failures: Int64  # whether anyone needs to hear of a failure at once


STREAM, HEAP_ENTRY, CLOCK = layout(StreamState), layout(HeapEntry), layout(Clock)


class EventHeap(NamedTuple):
    """When each stream next acts."""

    clock: NDArray[Clock]
    entries: NDArray[HeapEntry]
    streams: NDArray[StreamState]


@inline
def tie_of(rank: int, number: int, stream: int) -> int:
    """From 2**20 up, numbers rise with the streams themselves. Only the hidden ones, from 2**22, need come later."""
    return (((rank << NUMBER_BITS) + min(number, 2**20) + (number >> 22)) << STREAM_BITS) + stream


@inline
def stream_of(tie: int) -> int:
    return tie & ((1 << STREAM_BITS) - 1)


@inline
def _before(heap: EventHeap, slot: int, time_ps: int, tie: int) -> bool:
    due = heap.entries[np.uint32(slot)]
    return bool((due.time_ps < time_ps) | ((due.time_ps == time_ps) & (due.tie < tie)))


@inline
def _put(heap: EventHeap, slot: int, time_ps: int, tie: int) -> None:
    entry = heap.entries[np.uint32(slot)]  # unsigned, to spare the test for a negative index
    entry.time_ps, entry.tie = time_ps, tie
    heap.streams[stream_of(tie)].heap_slot = slot


@inline
def _move(heap: EventHeap, slot: int, source: int) -> None:
    entry = heap.entries[np.uint32(source)]
    _put(heap, slot, entry.time_ps, entry.tie)


@inline
def _settle(heap: EventHeap, slot: int, time_ps: int, tie: int) -> None:
    """Put an entry where it belongs, starting from a free slot."""
    size = heap.clock[0].due
    if slot == 0 or _before(heap, (slot - 1) >> 1, time_ps, tie):
        # Most entries belong near the bottom, so go all the way down and come back: that halves the comparisons.
        while 2 * slot + 1 < size:
            child = 2 * slot + 1
            if child + 1 < size:
                left = heap.entries[np.uint32(child)]
                child += _before(heap, child + 1, left.time_ps, left.tie)
            _move(heap, slot, child)
            slot = child
    while slot > 0 and not _before(heap, (slot - 1) >> 1, time_ps, tie):
        _move(heap, slot, (slot - 1) >> 1)
        slot = (slot - 1) >> 1
    _put(heap, slot, time_ps, tie)


@inline
def schedule(heap: EventHeap, stream: int, delay_ps: int, last: bool) -> None:
    """Have `stream` act after `delay_ps`, instead of whenever it was going to."""
    clock, entry = heap.clock[0], heap.streams[stream]
    slot = entry.heap_slot
    if slot == NONE:
        slot = clock.due
        clock.due += 1
    time_ps = clock.now_ps + min(delay_ps, NEVER_PS - clock.now_ps)
    _settle(heap, slot, time_ps, entry.tie + LAST * last)


@inline
def unschedule(heap: EventHeap, stream: int) -> None:
    clock, slot = heap.clock[0], heap.streams[stream].heap_slot
    if slot != NONE:
        heap.streams[stream].heap_slot = NONE
        clock.due -= 1
        if slot < clock.due:
            _settle(heap, slot, heap.entries[clock.due].time_ps, heap.entries[clock.due].tie)
