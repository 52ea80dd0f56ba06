"""Bruck's algorithm and its rearrangement: ceil(log2 p) steps for any p, with no folding.

Step k of a reduce-scatter goes over distance 2^k, with the parts of the ranks an odd multiple of 2^k away. An
all-gather is the same backwards. `nb` leaves parts in rank order, and pays a write for each. `nhr` turns the other way,
and lays parts out so that those of one step lie together, the most for the nearest rank.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from ..executor import executor
from ..rank import Rank
from .work import Parts, Work, gathering, reducing, scattering, split_among


@dataclass(frozen=True)
class Bruck:
    #: Which way partial sums travel: 1 or -1.
    direction: int

    def hops(self, ranks: int) -> list[int]:
        return [self.direction << k for k in range((ranks - 1).bit_length())]

    def _spans(self, parts: Parts, sender: int, hop: int) -> Iterator[slice]:
        """What a rank sends in one step of a reduce-scatter, with parts that touch made one."""
        p = len(parts)
        owned = [parts[owner % p] for owner in range(sender + hop, sender + self.direction * p, 2 * hop)]
        first, *rest = sorted(owned, key=attrgetter("start", "stop"))
        start, stop = first.start, first.stop
        for part in rest:
            if part.start != stop:
                yield slice(start, stop)
                start = part.start
            stop = part.stop
        yield slice(start, stop)

    def reduce_parts(self, rank: Rank, work: Work, parts: Parts) -> None:
        me, p, mine = rank.id, rank.size, work.of(rank)
        for hop in self.hops(p):
            to, source = rank.peer((me + hop) % p), rank.peer((me - hop) % p)
            theirs = work.of(to)
            with rank.channel(to, source) as stream:
                for span in self._spans(parts, me, hop):
                    stream.write_reduce(theirs[span], mine[span])

    def spread_parts(self, rank: Rank, work: Work, parts: Parts, *, all_ready: bool = False) -> None:
        me, p, main, mine = rank.id, rank.size, rank.main, work.of(rank)
        for hop in reversed(self.hops(p)):
            to, source = rank.peer((me - hop) % p), rank.peer((me + hop) % p)
            if not all_ready and abs(hop) in _unheard(p):
                main.record(source.notify(("ready", me)))
                main.wait(rank.notify(("ready", to.id)))
            theirs = work.of(to)
            for span in self._spans(parts, to.id, hop):
                main.write(theirs[span], mine[span])
            main.record(to.notify(("spread", me)))
            main.wait(rank.notify(("spread", source.id)))

    def reduce_whole(self, rank: Rank, work: Work) -> None:
        parts = split_among(work.of(rank), rank.size, rank.size, self.order(rank.size))
        self.reduce_parts(rank, work, parts)
        self.spread_parts(rank, work, parts, all_ready=True)  # A finished sum is word from every rank.

    def order(self, ranks: int) -> Sequence[int]:
        """The ranks, as their parts should lie."""
        return range(ranks) if self is NB else evens_first(ranks)


NB, NHR = Bruck(1), Bruck(-1)


@functools.lru_cache(maxsize=64)
def _unheard(ranks: int) -> set[int]:
    """The distances at which an all-gather must ask its receiver, for no earlier signal has shown that it is ready."""
    heard, asking = {0}, set()
    for distance in reversed(NB.hops(ranks)):
        if -distance % ranks not in heard:
            asking.add(distance)
            heard |= {(offset - distance) % ranks for offset in heard}
        heard |= {(offset + distance) % ranks for offset in heard}
    return asking


@functools.lru_cache(maxsize=64)
def evens_first(ranks: int) -> Sequence[int]:
    """Even ranks before odd ones, and so on within each half. For a power of two, each step's parts then touch."""
    return sorted(range(ranks), key=lambda id: f"{id:0{ranks.bit_length()}b}"[::-1])


@executor("all_reduce")
async def nb_all_reduce(rank: Rank) -> None:
    """A Bruck reduce-scatter, then an all-gather."""
    NB.reduce_whole(rank, reducing(rank))


@executor("all_gather")
async def nb_all_gather(rank: Rank) -> None:
    """Bruck's steps from the longest distance down, straight into the output."""
    for work, parts in gathering(rank):
        NB.spread_parts(rank, work, parts)


@executor("reduce_scatter")
async def nb_reduce_scatter(rank: Rank) -> None:
    """Bruck's steps over distances 1, 2, 4, ..., for any number of ranks."""
    for work, parts in scattering(rank):
        NB.reduce_parts(rank, work, parts)


@executor("all_reduce")
async def nhr_all_reduce(rank: Rank) -> None:
    """As nb, with the parts dealt out so that a step is few writes."""
    NHR.reduce_whole(rank, reducing(rank))


@executor("all_gather")
async def nhr_all_gather(rank: Rank) -> None:
    """As nb, with the blocks rearranged in scratch so that a step is few writes."""
    for work, parts in gathering(rank, order=NHR.order(rank.size)):
        NHR.spread_parts(rank, work, parts)


@executor("reduce_scatter")
async def nhr_reduce_scatter(rank: Rank) -> None:
    """As nb, with the blocks rearranged in scratch so that a step is few writes."""
    for work, parts in scattering(rank, order=NHR.order(rank.size)):
        NHR.reduce_parts(rank, work, parts)
