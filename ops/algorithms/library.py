"""Algorithms that vendors' libraries have, beside the published ones. A topology's `usual` rules name them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...scheduler.stream import Stream
from ..executor import Executor, executor
from ..rank import Rank
from ..split import ALIGN_BYTES, split
from . import bruck, chain, mesh, ring
from .work import (
    OUTPUT,
    Parts,
    Work,
    accumulating,
    blocks,
    bring,
    gathering,
    length,
    passes,
    reducing,
    scattering,
    slot_count,
    spanning,
)

_SWITCH_CHUNKS = 3
_MOST_CHUNKS = 128
_MOST_RAILS = 8
#: About what a fast link carries in the time of one handshake.
_BYTES_PER_LATENCY = 2**19
_NOTHING = slice(0, 0)


def _buffer_room(rank: Rank, parts: Parts) -> int:
    """How much of each part one pass takes, where the communication buffer is as large as scratch."""
    longest = max(map(length, parts))
    usable = rank.scratch.size_bytes >= rank.size * ALIGN_BYTES
    return slot_count(rank.scratch, rank.size, longest) if usable else longest


def _bufferfuls(rank: Rank) -> Iterator[Work]:
    """An all-reduce's work, one pass at a time."""
    work, step = reducing(rank), rank.size * _buffer_room(rank, split(rank.output, rank.size))
    for first in range(0, rank.count, step or 1):
        yield work.narrowed(slice(first, min(first + step, rank.count)))


@executor("all_reduce")
async def one_shot(rank: Rank) -> None:
    """Every rank writes all of its input to all the others, and adds up what it gets."""
    mesh.reduce_into(rank, OUTPUT, rank.output, rank.input, [slice(0, rank.count)] * rank.size)


def _reduce_inline(rank: Rank, work: Work, places: Parts, source: Work, parts: Parts) -> None:
    """Add part i of every other rank's source to place i of rank i's work, all at once."""
    with rank.fork(rank.size - 1) as subs:
        for distance, sub in enumerate(subs, 1):
            to, behind = rank.peer((rank.id + distance) % rank.size), rank.peer((rank.id - distance) % rank.size)
            with rank.channel(to, behind, sub):
                sub.write_reduce(work.of(to)[places[to.id]], source.of(rank)[parts[to.id]], atomic=True)


@executor("reduce_scatter")
async def inline_reduce_scatter(rank: Rank) -> None:
    """A mesh whose writes reduce as they land, in no set order."""
    parts = blocks(rank.count, rank.size)
    bring(rank.main, rank.output, rank.input[parts[rank.id]])
    for pieces in passes(parts, _buffer_room(rank, parts)):
        _reduce_inline(rank, OUTPUT, [pieces[0]] * rank.size, OUTPUT._replace(of=lambda peer: peer.input), pieces)


@executor("all_reduce")
async def inline_all_reduce(rank: Rank) -> None:
    """The same, and then a mesh all-gather."""
    for work in _bufferfuls(rank):
        parts = split(work.of(rank), rank.size)
        _reduce_inline(rank, work, parts, work, parts)
        mesh.spread_parts(rank, work, parts)


def _equal_servers(rank: Rank) -> tuple[list[list[int]], Rank]:
    """The servers, and this rank as one of its own server's. Unequal servers count as one."""
    if len(set(map(len, rank.servers))) == 1:
        return rank.servers, rank.subgroup(rank.servers[rank.server])
    return [list(range(rank.size))], rank.subgroup(range(rank.size))


class _DoubleRings:
    """Two opposite rings in each server, and NHR across servers for each place."""

    def __init__(self, rank: Rank) -> None:
        self.rank, (self.servers, self.inside) = rank, _equal_servers(rank)
        self.across = rank.subgroup(server[self.inside.id] for server in self.servers)
        self._laid = [self.servers[number] for number in bruck.NHR.order(len(self.servers))]
        #: The ranks by place and then by server: parts in this order make one block for each place.
        self.order = list(itertools.chain(*zip(*self._laid, strict=True)))

    def reduce(self, work: Work, parts: Parts) -> None:
        self._turn(work, parts, ring.Ring.reduce)
        bruck.NHR.reduce_parts(self.across, work, [parts[server[self.inside.id]] for server in self.servers])

    def spread(self, work: Work, parts: Parts) -> None:
        bruck.NHR.spread_parts(self.across, work, [parts[server[self.inside.id]] for server in self.servers])
        self._turn(work, parts, ring.Ring.spread)

    def _turn(self, work: Work, parts: Parts, step: Callable[[ring.Ring], None]) -> None:
        if self.inside.size == 1:
            return
        forward, backward = [], []
        for first, last in zip(self._laid[0], self._laid[-1], strict=True):
            block = spanning((parts[first], parts[last]))
            middle = block.start + split(length(block), 2, self.rank.dtype)[0].stop
            forward.append(slice(block.start, middle))
            backward.append(slice(middle, block.stop))
        with self.rank.fork(1) as (sub,):
            step(ring.Ring(self.inside, work, forward))
            step(ring.Ring(self.inside, work, backward, -1, sub))


@executor("all_reduce")
async def rings_all_reduce(rank: Rank) -> None:
    """A reduce-scatter and an all-gather, for each bufferful."""
    rings = _DoubleRings(rank)
    for work in _bufferfuls(rank):
        by_owner = dict(zip(rings.order, split(work.of(rank), rank.size), strict=True))
        parts = [by_owner[id] for id in range(rank.size)]
        rings.reduce(work, parts)
        rings.spread(work, parts)


@executor("all_gather")
async def rings_all_gather(rank: Rank) -> None:
    """Across the servers, then round each."""
    rings = _DoubleRings(rank)
    for work, parts in gathering(rank, order=rings.order):
        for pieces in passes(parts, _buffer_room(rank, parts)) if len(rings.servers) == 1 else [parts]:
            rings.spread(work, pieces)


@executor("reduce_scatter")
async def rings_reduce_scatter(rank: Rank) -> None:
    """Round each server, then across them."""
    rings = _DoubleRings(rank)
    for work, parts in scattering(rank, order=rings.order):
        rings.reduce(work, parts)


@executor("all_reduce")
async def switch(rank: Rank) -> None:
    """Every rank reads and adds up one part, and writes each chunk of it to all the others while it reads the next.

    Under a protocol that is `in_switch`, these reads stand for one reducing load, and these writes for one multicast.
    """
    main, part = rank.main, split(rank.input, rank.size)[rank.id]
    ahead = [rank.peer((rank.id + distance) % rank.size) for distance in range(1, rank.size)]
    bring(main, rank.output[part], rank.input[part])
    _meet(rank, "begun")
    summed = None
    for chunk in (*split(rank.output[part], _SWITCH_CHUNKS), None):
        with rank.fork(1) as (sub,):
            for peer in ahead:
                if summed:
                    sub.write(peer.output[part][summed], rank.output[part][summed])
                if chunk:
                    main.read_reduce(rank.output[part][chunk], peer.input[part][chunk])
        summed = chunk
    _meet(rank, "done")


def _meet(rank: Rank, name: str) -> None:
    """Wait until every rank is here."""
    distance = 1
    while distance < rank.size:
        rank.main.record(rank.peer((rank.id + distance) % rank.size).notify((name, distance)))
        rank.main.wait(rank.notify((name, distance)))
        distance *= 2


def _pass_along(rank: Rank, order: Sequence[int], root: int, work: Work, reduce: bool, stream: Stream) -> None:
    """Once round the ranks of `order`, from `root` or, to reduce, towards it, in chunks that follow each other."""
    ring, mine = rank.subgroup(order), work.of(rank)
    # More chunks fill the ring sooner, and each pays a latency: the best number is a square root.
    best = 1 + math.isqrt(max(ring.size - 2, 0) * mine.size_bytes // _BYTES_PER_LATENCY)
    chunks = split(mine, min(best, _MOST_CHUNKS))
    place, theirs = (ring.id - order.index(root) - reduce) % ring.size, work.of(ring.peer((ring.id + 1) % ring.size))
    moves = [(theirs[chunk], mine[chunk]) for chunk in chunks] if place < ring.size - 1 else []
    chain.relay(ring, len(chunks) if place else 0, moves, reduce=reduce, on=stream)


def _round_rails(rank: Rank, work: Work, reduce: bool) -> None:
    """Each ring takes one part, and enters and leaves every server at other ranks than the rest."""
    rails = min(*map(len, rank.servers), _MOST_RAILS) if len(rank.servers) > 1 else 1
    with rank.fork(rails - 1) as subs:
        for rail, (part, stream) in enumerate(zip(split(work.of(rank), rails), (rank.main, *subs), strict=True)):
            order = [id for server in rank.servers for id in server[rail:] + server[:rail]]
            _pass_along(rank, order, rank.root, work.narrowed(part), reduce, stream)


@executor("broadcast")
async def chunked_broadcast(rank: Rank) -> None:
    """The ring, in chunks; across servers, one ring for each rank of a server."""
    if rank.id == rank.root:
        bring(rank.main, rank.output, rank.input)
    _round_rails(rank, OUTPUT, reduce=False)


@executor("reduce")
async def chunked_reduce(rank: Rank) -> None:
    """The same, towards the root."""
    for work in accumulating(rank):
        _round_rails(rank, work, reduce=True)


class _TwoShot:
    """A mesh in each server, between whose two shots each part crosses the servers on its own rank's link."""

    def __init__(self, rank: Rank) -> None:
        self.rank, (servers, self.inside) = rank, _equal_servers(rank)
        self.rail = [server[self.inside.id] for server in servers]
        home = next(server for server in servers if rank.root in server)
        #: The root's place in this server, if it is here; and this rank's counterpart in the root's server.
        self.root, self.head = home.index(rank.root) if rank.id in home else None, home[self.inside.id]

    def cross(self, work: Work, parts: Parts, reduce: bool) -> None:
        if len(self.rail) > 1:
            _pass_along(self.rank, self.rail, self.head, work.narrowed(parts[self.inside.id]), reduce, self.rank.main)


@executor("broadcast")
async def two_shot_broadcast(rank: Rank) -> None:
    """The root writes one part to each rank of its server. In every server, each then writes its part to the others."""
    shots = _TwoShot(rank)
    inside, parts = shots.inside, split(rank.output, shots.inside.size)
    if shots.root is not None:
        sent = parts if rank.id == rank.root else [_NOTHING] * inside.size
        writes = [(inside.peer(to).output[part], rank.input[part]) for to, part in enumerate(sent)]
        bring(rank.main, *writes[inside.id])
        mesh.exchange(inside, writes, [length(parts[inside.id]) * (id == shots.root) for id in range(inside.size)])
    shots.cross(OUTPUT, parts, reduce=False)
    mesh.spread_parts(inside, OUTPUT, parts)


@executor("reduce")
async def two_shot_reduce(rank: Rank) -> None:
    """Every rank reduces one part for its server, and those of the root's server write the totals to the root."""
    shots = _TwoShot(rank)
    inside = shots.inside
    for work in accumulating(rank):
        parts = split(work.of(rank), inside.size)
        _reduce_inline(inside, work, parts, work, parts)
        shots.cross(work, parts, reduce=True)
        if shots.root is not None:
            sent = [parts[inside.id] if to == shots.root else _NOTHING for to in range(inside.size)]
            writes = [(work.of(inside.peer(to))[part], work.of(rank)[part]) for to, part in enumerate(sent)]
            mesh.exchange(inside, writes, [length(part) * (rank.id == rank.root) for part in parts])


#: Collective, then algorithm.
LIBRARY_ALGORITHMS: Mapping[str, Mapping[str, Executor]] = {
    "all_reduce": {
        "one_shot": one_shot,
        "inline_mesh": inline_all_reduce,
        "server_rings": rings_all_reduce,
        "switch": switch,
    },
    "all_gather": {"server_rings": rings_all_gather},
    "reduce_scatter": {"inline_mesh": inline_reduce_scatter, "server_rings": rings_reduce_scatter},
    "broadcast": {"two_shot": two_shot_broadcast, "chunked_ring": chunked_broadcast},
    "reduce": {"two_shot": two_shot_reduce, "chunked_ring": chunked_reduce},
}
