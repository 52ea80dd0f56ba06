"""Where an algorithm works, and how the data gets there and back.

The rings, meshes and their relatives all offer the same three steps, on a buffer that is cut into one part per rank:

- `reduce_scatter_parts(rank, work, parts)` leaves part i, reduced over all ranks, on rank i;
- `all_gather_parts(rank, work, parts)` copies part i from rank i to all the others;
- `all_reduce_buffer(rank, work)` leaves the whole buffer, reduced, on every rank.

A collective is one of those steps, inside `reducing`, `scattering` or `gathering`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...devices.errors import UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from ...scheduler.table.patterns import RepeatedMove
from ..executor.rank import Peer, Rank
from ..executor.repeats import remember
from .parts import Parts, Spans, blocks, length, lengths, merged, packed, passes, slot_count

Value = TypeVar("Value")
_MOST_REMEMBERED = 2**14
#: Below this many, NumPy's fixed costs outweigh its speed.
_MANY_SPANS = 16
#: From this many, a run that only wants their cost queues staging copies as one.
_MANY_COPIES = 8
_LOCAL_COPY = int(Kind.LOCAL_COPY)


class WorkBuffer(NamedTuple):
    """Picks, on any rank, the buffer that a step works on, and spare memory for it."""

    of: Callable[[Peer], Buffer]
    spare: Callable[[Peer], Buffer]

    def narrowed(self, span: slice) -> "WorkBuffer":
        return WorkBuffer(lambda peer: self.of(peer)[span], self.spare)


OUTPUT = WorkBuffer(attrgetter("output"), attrgetter("scratch"))


class _Memo(dict[Hashable, tuple[Any, ...]]):
    def __init__(self, launcher: object) -> None:
        """What `cached_for_group` has worked out."""


class Staging:
    """One for each launcher."""

    def __init__(self, launcher: object) -> None:
        #: Whether nobody will follow the data. Among p ranks, a pass through scratch takes p copies on each.
        self.only_costs = False


def cached_for_group(rank: Rank, key: Hashable, make: Callable[[], Value], *given: object) -> Value:
    """What every rank of a group would work out alike, from `key` and the very objects `given`, worked out once."""
    memo = rank.launcher.state(_Memo)
    key = (key, id(rank.members), *map(id, given))
    if key not in memo:
        # The members and `given` are kept, so that nothing else can take their ids.
        remember(memo, key, (make(), rank.members, given), _MOST_REMEMBERED)
    value: Value = memo[key][0]
    return value


def receive(rank: Rank, source: Peer, stream: Stream | None = None) -> None:
    """The handshake of a rank that is written to, and writes nothing itself."""
    with rank.channel(None, source, stream):
        pass


def copy_if_needed(stream: Stream, dst: Buffer, src: Buffer) -> None:
    """A local copy, unless the data is there already, as it is in place."""
    if dst.address != src.address:
        stream.move(stream.table.here(), _LOCAL_COPY, dst, src, stream.op, 0)


def move_spans(stream: Stream, kind: Kind, dst: Buffer, src: Buffer, spans: Spans) -> None:
    """A local move or a write for each span of two buffers. A span's two ranges must not overlap."""
    if spans.dst_count > dst.count or spans.src_count > src.count:
        raise UsageError(f"a span is out of range of {dst} or of {src}")
    to, of, size = dst.address, src.address, src.item_bytes
    move = RepeatedMove(stream, stream.table.here(), kind, src.element, dst.rank)
    if len(spans.lines) >= _MANY_SPANS:
        move.queue_array(spans.lines * size + np.array((to, of, 0)))
    else:
        for at, first, count in spans.lines.tolist():
            move.queue(to + at * size, of + first * size, count * size)


def _stage(rank: Rank, dst: Buffer, src: Buffer, spans: Spans) -> None:
    main, copies = rank.main, len(spans.lines)
    if copies < _MANY_COPIES or not rank.launcher.state(Staging).only_costs:
        return move_spans(main, Kind.LOCAL_COPY, dst, src, spans)
    count = int(spans.lines[:, 2].sum())
    main.local_copy(dst[:count], src[:count])
    main.sleep((copies - 1) * rank.topology.machine.device.copy_latency_us)


def reducing(rank: Rank) -> WorkBuffer:
    """An all-reduce works on the output, which starts as the input."""
    copy_if_needed(rank.main, rank.output, rank.input)
    return OUTPUT


def scattering(
    rank: Rank, parts: Parts | None = None, order: Sequence[int] | None = None, *, spare: bool = False
) -> Iterator[tuple[WorkBuffer, Parts]]:
    """A reduce-scatter must keep its input, so it works on a copy in scratch, in as many passes as that takes.

    `parts` cuts the input, evenly unless given. `order` lists the ranks as their parts should lie in scratch.
    `spare` keeps half of scratch free, for steps that need some.
    """
    main, done = rank.main, 0
    for work, places, spans in _staged(rank, parts or blocks(rank.count, rank.size), order, spare):
        _stage(rank, work.of(rank), rank.input, spans)
        yield work, places
        result = work.of(rank)[places[rank.id]]
        main.local_copy(rank.output[done : done + len(result)], result)
        done += len(result)


def gathering(
    rank: Rank, parts: Parts | None = None, order: Sequence[int] | None = None
) -> Iterator[tuple[WorkBuffer, Parts]]:
    """An all-gather works on the output; or, if it wants the parts in another `order`, in passes through scratch."""
    main, parts, done = rank.main, parts or blocks(rank.count, rank.size), 0
    if order is None or list(order) == list(range(rank.size)):
        copy_if_needed(main, rank.output[parts[rank.id]], rank.input)
        yield OUTPUT, parts
        return
    for work, places, spans in _staged(rank, parts, order, spare=False):
        own = work.of(rank)[places[rank.id]]
        main.local_copy(own, rank.input[done : done + len(own)])
        done += len(own)
        yield work, places
        _stage(rank, rank.output, work.of(rank), spans.backwards())


def accumulating(rank: Rank) -> Iterator[WorkBuffer]:
    """A reduce changes no output but the root's, so it too works on a copy in scratch, in passes."""
    room = slot_count(rank.scratch, 1, rank.count)
    for (span,) in passes([slice(0, rank.count)], room):
        work = _in_scratch(length(span), room)
        rank.main.local_copy(work.of(rank), rank.input[span])
        yield work
        if rank.id == rank.root:
            rank.main.local_copy(rank.output[span], work.of(rank))


def _staged(
    rank: Rank, parts: Parts, order: Sequence[int] | None, spare: bool
) -> list[tuple[WorkBuffer, Parts, Spans]]:
    """For each pass: the work in scratch, the parts' places in it, and the moves that take their pieces there."""
    free = rank.scratch[: len(rank.scratch) // 2] if spare else rank.scratch

    def plan() -> Iterator[tuple[WorkBuffer, Parts, Spans]]:
        counts = lengths(parts)
        room = max(counts) if sum(counts) <= len(free) else slot_count(free, rank.size, max(counts))
        last: tuple[WorkBuffer, Parts, Spans] | None = None
        for pieces in passes(parts, room) if room else ():
            if last and all(piece.stop - piece.start == room for piece in pieces):  # as the pass before, further on
                last = last[0], last[1], Spans.of(last[2].lines + np.array((0, room, 0)))
            else:
                places = packed(lengths(pieces), order)
                last = _in_scratch(sum(lengths(pieces)), len(free)), places, merged(places, pieces)
            yield last

    return cached_for_group(rank, (len(free), rank.dtype, tuple(order or ())), lambda: list(plan()), parts)


def _in_scratch(count: int, reserved: int) -> WorkBuffer:
    return WorkBuffer(lambda peer: peer.scratch[0:count], lambda peer: peer.scratch[reserved : len(peer.scratch)])
