"""Meshes: every rank talks to every other at once, on one sub stream each."""

from collections.abc import Sequence

from ...scheduler.handles import Buffer
from ..executor import executor
from ..rank import Rank
from ..split import split
from .work import OUTPUT, Parts, Work, blocks, bring, gathering, length, passes, receive, slot_count

#: For each rank: where to write in its memory, and what.
Writes = Sequence[tuple[Buffer, Buffer]]


class Exchange:
    """Writes to all other ranks at once, while those write here from whom some elements are `expected`.

    Sub stream k - 1 writes to the rank k ahead, and hears from the rank k behind. Empty writes are left out.
    As a `with` block, it leaves the main stream free for other work meanwhile.
    """

    def __init__(self, rank: Rank, writes: Writes, expected: Sequence[int]) -> None:
        me, p = rank.id, rank.size
        self._rank, self._writes, self._expected = rank, writes, expected
        self._distances = [k for k in range(1, p) if expected[me - k] or writes[(me + k) % p][1].count]
        self._fork = rank.fork([rank.stream(k - 1) for k in self._distances])

    def __enter__(self) -> None:
        rank, me, p = self._rank, self._rank.id, self._rank.size
        for k, sub in zip(self._distances, self._fork.__enter__(), strict=True):
            dst, src = self._writes[(me + k) % p]
            source = rank.peer((me - k) % p) if self._expected[me - k] else None
            if src.count:
                rank.channel(rank.peer((me + k) % p), source, sub).write(dst, src)
            else:
                receive(rank, rank.peer((me - k) % p), sub)

    def __exit__(self, error_type: object, *_: object) -> None:
        self._fork.__exit__(error_type)


def exchange(rank: Rank, writes: Writes, expected: Sequence[int]) -> None:
    with Exchange(rank, writes, expected):
        pass


def spreading(rank: Rank, work: Work, parts: Parts) -> Exchange:
    """Every rank writes its own part to the same place on all the others."""
    part = parts[rank.id]
    own = work.of(rank)[part]
    writes = [(work.of(rank.peer(to))[part], own) for to in range(rank.size)]
    return Exchange(rank, writes, list(map(length, parts)))


def delivering(rank: Rank, work: Work, source: Buffer, parts: Parts, room: int) -> Exchange:
    """Every rank writes each part of `source` to its owner, whose spare memory has a slot of `room` for each rank."""
    slot = rank.id * room
    writes = [
        (work.spare(rank.peer(to))[slot : slot + part.stop - part.start], source[part]) for to, part in enumerate(parts)
    ]
    return Exchange(rank, writes, [length(parts[rank.id])] * rank.size)


def add_delivered(rank: Rank, work: Work, result: Buffer, own: Buffer, room: int) -> None:
    """Add `own` and what the others have delivered, in rank order."""
    main, spare, count = rank.main, work.spare(rank), len(own)
    if count:
        total, *rest = (own if id == rank.id else spare[id * room : id * room + count] for id in range(rank.size))
        if total is own:  # It may be the input, which must stay as it is.
            bring(main, total := result, own)
        for term in rest:
            main.local_reduce(total, term)
        bring(main, result, total)


def reduce_into(rank: Rank, work: Work, result: Buffer, source: Buffer, parts: Parts) -> None:
    """Reduce this rank's part of every rank's `source` into `result`, in as many passes as spare memory takes."""
    room, done = slot_count(work.spare(rank), rank.size, max(map(length, parts))), 0
    for pieces in passes(parts, room):
        with delivering(rank, work, source, pieces, room):
            own = source[pieces[rank.id]]
        add_delivered(rank, work, result[done : (done := done + len(own))], own, room)


def reduce_parts(rank: Rank, work: Work, parts: Parts) -> None:
    reduce_into(rank, work, work.of(rank)[parts[rank.id]], work.of(rank), parts)


def spread_parts(rank: Rank, work: Work, parts: Parts) -> None:
    with spreading(rank, work, parts):
        pass


def reduce_whole(rank: Rank, work: Work) -> None:
    parts = split(work.of(rank), rank.size)
    reduce_parts(rank, work, parts)
    spread_parts(rank, work, parts)


@executor("all_reduce")
async def all_reduce(rank: Rank) -> None:
    """Every rank reduces one part, in rank order, and writes it to all the others."""
    parts = split(rank.input, rank.size)
    reduce_into(rank, OUTPUT, rank.output[parts[rank.id]], rank.input, parts)
    spread_parts(rank, OUTPUT, parts)


@executor("all_gather")
async def all_gather(rank: Rank) -> None:
    """Every rank writes its block to all the others at once."""
    for work, parts in gathering(rank):
        spread_parts(rank, work, parts)


@executor("reduce_scatter")
async def reduce_scatter(rank: Rank) -> None:
    """Every rank writes each block to its owner, who adds them in rank order."""
    reduce_into(rank, OUTPUT, rank.output, rank.input, blocks(rank.count, rank.size))


@executor("all_gather_v")
async def all_gather_v(rank: Rank) -> None:
    """As all_gather, with blocks of unequal sizes."""
    for work, parts in gathering(rank, rank.counts.parts):
        spread_parts(rank, work, parts)


@executor("reduce_scatter_v")
async def reduce_scatter_v(rank: Rank) -> None:
    """As reduce_scatter, with blocks of unequal sizes."""
    reduce_into(rank, OUTPUT, rank.output, rank.input, rank.counts.parts)
