"""Where an algorithm works, and how the data gets there and back.

The rings, meshes and their relatives all offer the same three steps, on a buffer that is cut into one part per rank:

- `reduce_parts(rank, work, parts)` leaves part i, reduced over all ranks, on rank i;
- `spread_parts(rank, work, parts)` copies part i from rank i to all the others;
- `reduce_whole(rank, work)` leaves the whole buffer, reduced, on every rank.

A collective is one of those steps, inside `reducing`, `scattering` or `gathering`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from ...devices.errors import Unsupported
from ...scheduler.handles import Buffer
from ...scheduler.rows import Kind
from ...scheduler.stream import Stream
from ..rank import Peer, Rank
from ..split import ALIGN_BYTES, split

Parts = Sequence[slice]
_LOCAL_COPY = int(Kind.LOCAL_COPY)


class Work(NamedTuple):
    """Picks, on any rank, the buffer that a step works on, and spare memory for it."""

    of: Callable[[Peer], Buffer]
    spare: Callable[[Peer], Buffer]

    def narrowed(self, span: slice) -> "Work":
        return Work(lambda peer: self.of(peer)[span], self.spare)


OUTPUT = Work(attrgetter("output"), attrgetter("scratch"))


def length(part: slice) -> int:
    count: int = part.stop - part.start
    return count


def spanning(parts: Parts) -> slice:
    """From the start of the first part to the end of the last."""
    return slice(parts[0].start, parts[-1].stop)


@functools.lru_cache(maxsize=64)
def blocks(count: int, ranks: int) -> Parts:
    """One block of `count` elements per rank."""
    return packed([count] * ranks)


def packed(counts: Sequence[int], order: Iterable[int] | None = None) -> Parts:
    """Parts of these sizes, end to end: in rank order, or in the order of the ranks given."""
    parts, start = [slice(0, 0)] * len(counts), 0
    for owner in range(len(counts)) if order is None else order:
        parts[owner] = slice(start, start := start + counts[owner])
    return parts


def split_among(whole: Buffer, owners: int, ranks: int, order: Iterable[int] | None = None) -> Parts:
    """An even split among the first `owners` of the ranks. The rest get empty parts."""
    return packed([*map(length, split(whole, owners)), *[0] * (ranks - owners)], order)


def receive(rank: Rank, source: Peer, stream: Stream | None = None) -> None:
    """The handshake of a rank that is written to, and writes nothing itself."""
    with rank.channel(None, source, stream):
        pass


def bring(stream: Stream, dst: Buffer, src: Buffer) -> None:
    """A local copy, unless the data is there already, as it is in place."""
    if dst.address != src.address:
        stream.move(stream.table.here(), _LOCAL_COPY, dst, src, stream.op, 0)


def slot_count(spare: Buffer, slots: int, wanted: int) -> int:
    """The elements in each of `slots` equal slots: as many as wanted, or as many as fit, aligned if they can be."""
    fit, aligned = len(spare) // slots, ALIGN_BYTES // spare.item_bytes
    if wanted and not fit:
        raise Unsupported(
            f"scratch is too small: {slots * spare.item_bytes:,} bytes are needed for one element in each of "
            f"{slots:,} slots, and {spare.size_bytes:,} are free"
        )
    return wanted if wanted <= fit else fit - fit % aligned or fit


def passes(parts: Parts, room: int) -> Iterator[Parts]:
    """The first `room` elements of every part, then the next, and so on until the longest is done."""
    longest = max(map(length, parts))
    if longest <= room:
        yield parts
        return
    for done in range(0, longest, room):
        yield [piece(part, done, room) for part in parts]


def piece(part: slice, done: int, room: int) -> slice:
    """Up to `room` elements of a part, after the first `done`."""
    return slice(min(part.start + done, part.stop), min(part.start + done + room, part.stop))


def reducing(rank: Rank) -> Work:
    """An all-reduce works on the output, which starts as the input."""
    bring(rank.main, rank.output, rank.input)
    return OUTPUT


def scattering(
    rank: Rank, parts: Parts | None = None, order: Sequence[int] | None = None, *, spare: bool = False
) -> Iterator[tuple[Work, Parts]]:
    """A reduce-scatter must keep its input, so it works on a copy in scratch, in as many passes as that takes.

    `parts` cuts the input, evenly unless given. `order` lists the ranks as their parts should lie in scratch.
    `spare` keeps half of scratch free, for steps that need some.
    """
    main, done = rank.main, 0
    for work, pieces, places in _staged(rank, parts or blocks(rank.count, rank.size), order, spare):
        staged = work.of(rank)
        for dst, src in merged(places, pieces):
            main.local_copy(staged[dst], rank.input[src])
        yield work, places
        result = staged[places[rank.id]]
        main.local_copy(rank.output[done : (done := done + len(result))], result)


def gathering(
    rank: Rank, parts: Parts | None = None, order: Sequence[int] | None = None
) -> Iterator[tuple[Work, Parts]]:
    """An all-gather works on the output; or, if it wants the parts in another `order`, in passes through scratch."""
    main, parts, done = rank.main, parts or blocks(rank.count, rank.size), 0
    if order is None or list(order) == list(range(rank.size)):
        bring(main, rank.output[parts[rank.id]], rank.input)
        yield OUTPUT, parts
        return
    for work, pieces, places in _staged(rank, parts, order, spare=False):
        staged = work.of(rank)
        own = staged[places[rank.id]]
        main.local_copy(own, rank.input[done : (done := done + len(own))])
        yield work, places
        for dst, src in merged(pieces, places):
            main.local_copy(rank.output[dst], staged[src])


def accumulating(rank: Rank) -> Iterator[Work]:
    """A reduce changes no output but the root's, so it too works on a copy in scratch, in passes."""
    room = slot_count(rank.scratch, 1, rank.count)
    for (span,) in passes([slice(0, rank.count)], room):
        work = _in_scratch(length(span), room)
        rank.main.local_copy(work.of(rank), rank.input[span])
        yield work
        if rank.id == rank.root:
            rank.main.local_copy(rank.output[span], work.of(rank))


def _staged(rank: Rank, parts: Parts, order: Sequence[int] | None, spare: bool) -> Iterator[tuple[Work, Parts, Parts]]:
    """For each pass: the work in scratch, the pieces of the parts, and their places in the work."""
    counts = [part.stop - part.start for part in parts]
    free = rank.scratch[: len(rank.scratch) // 2] if spare else rank.scratch
    fits = sum(counts) <= len(free)
    if not any(counts):
        return
    for pieces in [parts] if fits else passes(parts, slot_count(free, rank.size, max(counts))):
        sizes = counts if fits else list(map(length, pieces))
        yield _in_scratch(sum(sizes), len(free)), pieces, packed(sizes, order)


def _in_scratch(count: int, reserved: int) -> Work:
    return Work(lambda peer: peer.scratch[0:count], lambda peer: peer.scratch[reserved : len(peer.scratch)])


def merged(dsts: Parts, srcs: Parts) -> Iterator[tuple[slice, slice]]:
    """The fewest moves that take each of `srcs` to its place in `dsts`, if they are taken in the order given."""
    dst, src = dsts[0], srcs[0]
    for next_dst, next_src in itertools.islice(zip(dsts, srcs, strict=True), 1, None):
        if next_dst.start == dst.stop and next_src.start == src.stop:
            dst, src = slice(dst.start, next_dst.stop), slice(src.start, next_src.stop)
        else:
            yield dst, src
            dst, src = next_dst, next_src
    yield dst, src
