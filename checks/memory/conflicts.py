"""Lists the pairs of tasks that must be ordered for there to be no race.

Each cell keeps its present group of accesses (one write, or any number of one shareable mode) and the group before.
An access must follow the whole of the last group that it conflicts with; the rest follows by transitivity.
"""

import enum
from typing import NamedTuple

from numpy.typing import NDArray

from ...scheduler.jit import inline, kernel, prefetch_task
from ...scheduler.state import Outcome, Steps
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Int32, Int64, Ints, Record, layout
from ...scheduler.table.rows import NONE, Mode, Rows
from .accesses import MODE_BITS
from .cells import Cells
from .repeats import Repeats, cells_to_visit


class Why(enum.IntEnum):
    CONFLICT = 0
    #: One of the two is the begin or the end of the launch that has borrowed the memory.
    BORROWED = 1
    #: Two atomic reduces: no race, but their order can change the bits.
    ATOMIC = 2
    #: A write that runs before the other task, but need not be visible to it.
    UNSEEN = 3
    #: A write, and a wait that can pass on what was there before it.
    STALE = 4


class CellGroups(Record):
    """Lists start at entry 1, so that zeroed memory is empty."""

    mode: Int32
    present: Int32
    before: Int32
    before_mode: Int32


class Entry(Record):
    """An access in a group. If it has a `repeat`, that names its task."""

    task: Int32
    stream: Int32
    repeat: Int32
    next: Int32


class Totals(Record):
    pairs: Int64
    entries: Int64
    free: Int64
    full: Int64
    #: List only the pairs that start with a write, which must be visible as well as ordered.
    from_writes: Int64


class Visit(Record):
    """For a stream, and its own rank or the last peer: the next boundary at its last access, and their pair."""

    boundary: Int32
    pair: Int32


GROUPS, ENTRY, TOTALS = layout(CellGroups), layout(Entry), layout(Totals)
VISIT = layout(Visit)


class Conflicts(NamedTuple):
    totals: NDArray[Totals]
    #: Rows: the earlier task, the later, the cell, and why.
    pairs: Ints
    groups: NDArray[CellGroups]
    entries: NDArray[Entry]
    seen: Repeats


class Owners(NamedTuple):
    """A launch's begin and end are its *boundaries*. Each rank's are listed in order, between two NONEs."""

    #: The rank that has borrowed each region, or NONE.
    of_region: Ints
    boundaries: Ints
    next_boundary: Ints
    stream_ranks: Ints
    visits: NDArray[Visit]


@inline
def _add_pair(found: Conflicts, early: int, late: int, cell: int, why: Why) -> None:
    totals, pairs = found.totals[0], found.pairs
    at = totals.pairs
    if at and pairs[0, at - 1] == early and pairs[1, at - 1] == late and pairs[3, at - 1] == why:
        return
    if at == pairs.shape[1]:
        totals.full = 1
        return
    pairs[0, at], pairs[1, at], pairs[2, at], pairs[3, at] = early, late, cell, why
    totals.pairs += 1


@inline
def _is_plain_write(mode: int) -> bool:
    return mode != Mode.READ and mode != Mode.FLAG


@inline
def _touch(found: Conflicts, cell: int, task: int, stream: int, mode: int, repeat: int) -> None:
    totals, group, entries = found.totals[0], found.groups[cell], found.entries
    if group.present and group.mode == mode and entries[group.present].stream == stream:
        # The stream's earlier access has its pairs already. From now on this one stands for both.
        entries[group.present].task, entries[group.present].repeat = task, repeat
        return
    if totals.from_writes and mode == Mode.READ and group.present and _is_plain_write(group.mode):
        writer = entries[group.present]
        if writer.stream == stream and not writer.next:
            return  # a stream sees its own write, so this read says nothing of whether others do
    if mode == Mode.WRITE or group.mode != mode:
        while group.before:
            entry, group.before = group.before, entries[group.before].next
            entries[entry].next, totals.free = totals.free, entry
        group.before, group.before_mode, group.present, group.mode = group.present, group.mode, 0, mode
        entry = group.before
        while entry:  # later repeats of these accesses come after this one
            if entries[entry].repeat:
                entries[entry].task = found.seen.repeats[entries[entry].repeat].task
            entry = entries[entry].next
    elif mode % (1 << MODE_BITS) == Mode.ATOMIC and group.present:
        _add_pair(found, entries[group.present].task, task, cell, Why.ATOMIC)
    entry = 0 if totals.from_writes and not _is_plain_write(group.before_mode) else group.before
    while entry:
        if entries[entry].stream != stream:
            _add_pair(found, entries[entry].task, task, cell, Why.CONFLICT)
        entry = entries[entry].next
    if totals.free:
        entry, totals.free = totals.free, entries[totals.free].next
    elif totals.entries + 1 < len(entries):
        entry = totals.entries = totals.entries + 1
    else:
        totals.full = 1
        return
    entries[entry].task, entries[entry].stream, entries[entry].next = task, stream, group.present
    entries[entry].repeat, group.present = repeat, entry


@inline
def _keep_within_launch(found: Conflicts, owners: Owners, rows: Rows, task: int, cell: int, rank: int) -> None:
    """A stream's first access between two boundaries must follow the first; its last must precede the second."""
    stream, place = rows[task].stream, owners.next_boundary[rank]
    before, after = owners.boundaries[place - 1], owners.boundaries[place]
    if rows[max(before, after)].stream == stream:
        return
    visit: Visit = owners.visits[stream, int(owners.stream_ranks[stream] == rank)]
    if visit.boundary != place:
        if before != NONE:
            _add_pair(found, before, task, cell, Why.BORROWED)
        if after != NONE:
            _add_pair(found, task, after, cell, Why.BORROWED)
        visit.boundary, visit.pair = place, found.totals[0].pairs - 1
    elif after != NONE:
        found.pairs[0, visit.pair], found.pairs[2, visit.pair] = task, cell


@kernel
def list_conflicts(rows: Rows, steps: Steps, order: Ints, cells: Cells, owners: Owners, found: Conflicts) -> None:
    for place in range(len(order)):
        prefetch_task(rows, steps, order, place)
        task = order[place]
        first, end = cells.starts[task - cells.first_task], cells.starts[task - cells.first_task + 1]
        row = rows[task]
        if row.kind == Kind.BEGIN or row.kind == Kind.END:
            rank = owners.stream_ranks[row.stream]
            owners.next_boundary[rank] += owners.boundaries[owners.next_boundary[rank]] == task
        if first == end or steps[task].outcome != Outcome.DONE:
            continue
        for number in range(first, end):
            access = cells.accesses[number]
            count, repeat = cells_to_visit(found.seen, access.first, access.end, access.mode, row.stream, task)
            for part in range(count):
                for cell in range(found.seen.ranges[part, 0], found.seen.ranges[part, 1]):
                    _touch(found, cell, task, row.stream, access.mode, repeat)
            rank = owners.of_region[region_of(cells.edges[access.first])]
            if found.totals[0].full:
                return
            if rank != NONE and (_is_plain_write(access.mode) or not found.totals[0].from_writes):
                _keep_within_launch(found, owners, rows, task, access.first, rank)
