"""From a schedule to moves between buffers, and what each must wait for.

A transfer is a plain write to a place that nothing else uses. The receiver adds up what it was sent on its main stream,
in the planned order of arrival. So no link waits for an addition, and every interleaving gives the same bits.
"""

from typing import NamedTuple

import numpy as np

from ...scheduler.table.addresses import addresses_in
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Bools, Floats, Ints
from ...scheduler.table.rows import NONE, PS_PER_US
from ..collectives.shape import Collective, Shape
from ..formats.listing import LENT
from ..formats.msccl.wiring import places_in_runs
from .schedule import Schedule, value_keys

_INPUT, _OUTPUT, _SCRATCH = map(LENT.index, ("input", "output", "scratch"))


class Moves(NamedTuple):
    """Addresses are a listing's, in which each rank has the memories of `LENT`."""

    kind: Ints
    rank: Ints
    #: The rank whose memory it writes.
    peer: Ints
    #: Writes of one rank and lane share a stream. NONE is the main stream.
    lane: Ints
    dst: Ints
    src: Ints
    #: Bytes, or the picoseconds of a sleep.
    amount: Ints
    #: When it is planned. Each stream takes its moves in this order.
    time_us: Floats
    #: The move that makes its source, or NONE.
    after: Ints


def moves_of(schedule: Schedule, collective: Collective, shape: Shape) -> tuple[Moves, int]:
    """Also returns the bytes of scratch that a rank needs."""
    builder = _Builder(schedule, collective, shape)
    additions, last_addition = builder.additions()
    parts = builder.writes(last_addition), additions, builder.own_copies(), builder.delays()
    return Moves._make(map(np.concatenate, zip(*parts, strict=True))), builder.scratch_bytes


class _Builder:
    """Moves are numbered with the writes first and the additions next."""

    def __init__(self, schedule: Schedule, collective: Collective, shape: Shape) -> None:
        chunks, self._shape = schedule.chunks, shape
        #: By rank and memory. In place, a listing's addresses count from the start of the shared allocation.
        self._starts = np.zeros((shape.ranks, len(LENT)), np.int64)
        if shape.in_place:
            layouts = [collective.layout(shape, rank) for rank in range(shape.ranks)]
            self._starts[:, [_INPUT, _OUTPUT]] = [(each.input_offset, each.output_offset) for each in layouts]
        values = value_keys(chunks, shape.ranks, schedule.chunk, schedule.dst, schedule.reduces)
        order = np.lexsort((schedule.end_us, values))
        #: The transfers to one value stand together, in their order of arrival.
        self._schedule = schedule = schedule.taking(order)
        self._values = values[order]
        self._firsts = self._values.searchsorted(self._values)
        is_first = self._firsts == np.arange(len(order))
        self._size_bytes = chunks.length[schedule.chunk] * shape.element.size_bytes
        self._input = self._address(schedule.dst, _INPUT, chunks.input_offset[schedule.chunk])
        output = self._address(schedule.dst, _OUTPUT, chunks.output_offset[schedule.chunk])
        in_output = self._is_kept_in_output()
        # In place, a sum in the output starts as the rank's own term. Any other starts as the first that arrives.
        self._starts_value = is_first & ~(schedule.reduces & in_output & shape.in_place)
        self._landing = self._landings(output, self._starts_value & in_output)
        #: Where the value that each transfer adds to is kept.
        self._home = np.where(in_output, output, self._landing[self._firsts])

    def _address(self, rank: Ints, memory: int, offset: Ints) -> Ints:
        start = self._starts[rank, memory]
        return addresses_in(rank * len(LENT) + memory, (start + offset) * self._shape.element.size_bytes)

    def _is_kept_in_output(self) -> Bools:
        schedule, chunks = self._schedule, self._schedule.chunks
        if not chunks.pattern.spreads:
            return np.equal(schedule.dst, chunks.root[schedule.chunk])
        goal = chunks.goal[schedule.chunk]
        return np.logical_or(goal == NONE, goal == schedule.dst)

    def _landings(self, output: Ints, lands_in_output: Bools) -> Ints:
        """All that does not land in the output gets a slot of scratch to itself."""
        others, landing = np.flatnonzero(~lands_in_output), output.copy()
        others = others[np.argsort(self._schedule.dst[others], kind="stable")]
        ranks, slot_count = self._schedule.dst[others], int(self._schedule.chunks.length.max())
        slots = places_in_runs(ranks)
        landing[others] = self._address(ranks, _SCRATCH, slots * slot_count)
        self.scratch_bytes = int(slots.max(initial=NONE) + 1) * slot_count * self._shape.element.size_bytes
        return landing

    def additions(self) -> tuple[Moves, Ints]:
        """One for each transfer that reduces. Also returns, for each transfer, the last move that it leads to."""
        schedule, count = self._schedule, len(self._values)
        of = np.flatnonzero(schedule.reduces)
        last_move = np.arange(count)
        last_move[of] = count + np.arange(len(of))
        term = np.where(self._starts_value, self._input, self._landing)[of]
        rank, kind, lane = schedule.dst[of], np.full(len(of), Kind.LOCAL_REDUCE), np.full(len(of), NONE)
        moves = Moves(kind, rank, rank, lane, self._home[of], term, self._size_bytes[of], schedule.end_us[of], of)
        return moves, last_move

    def writes(self, last_move: Ints) -> Moves:
        schedule, chunks = self._schedule, self._schedule.chunks
        needed = value_keys(chunks, self._shape.ranks, schedule.chunk, schedule.src, schedule.reduces)
        last = self._values.searchsorted(needed, side="right") - 1
        was_sent = self._values[last] == needed
        own = self._address(schedule.src, _INPUT, chunks.input_offset[schedule.chunk])
        src, after = np.where(was_sent, self._home[last], own), np.where(was_sent, last_move[last], NONE)
        ends = np.full(len(src), Kind.WRITE), schedule.src, schedule.dst, schedule.lane
        return Moves(*ends, self._landing, src, self._size_bytes, schedule.start_us, after)

    def own_copies(self) -> Moves:
        """The block that goes from a rank's input to its own output."""
        shape, pattern = self._shape, self._schedule.chunks.pattern
        rank = np.arange(shape.ranks) if pattern.block_power else np.array([shape.root])
        if pattern.reduces or shape.in_place:
            rank = rank[:0]
        start, block = np.zeros_like(rank), rank * shape.count
        dst = self._address(rank, _OUTPUT, block if pattern.block_power else start)
        src = self._address(rank, _INPUT, block if pattern.block_power == 2 else start)
        none, size_bytes = np.full_like(rank, NONE), np.full_like(rank, shape.count * shape.element.size_bytes)
        return Moves(np.full_like(rank, Kind.LOCAL_COPY), rank, rank, none, dst, src, size_bytes, start * 0.0, none)

    def delays(self) -> Moves:
        """A sleep before the first write of each stream that is to start late."""
        schedule = self._schedule
        late = np.flatnonzero(schedule.delay_us)
        late = late[np.argsort(schedule.start_us[late], kind="stable")]
        of = late[np.unique(schedule.lane[late] * self._shape.ranks + schedule.src[late], return_index=True)[1]]
        nothing, delay_ps = np.zeros_like(of), (schedule.delay_us[of] * PS_PER_US).astype(np.int64)
        ends = np.full_like(of, Kind.SLEEP), schedule.src[of], schedule.dst[of], schedule.lane[of]
        return Moves(*ends, nothing, nothing, delay_ps, np.full(len(of), -1.0), np.full_like(of, NONE))
