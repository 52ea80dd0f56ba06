"""A schedule, and the two ways to find one for given chunks. A reduction is a spread, run backwards."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...scheduler.table.records import Bools, Floats, Ints
from ...scheduler.table.rows import NONE
from .chunks import Chunks
from .connections import Connections
from .matching import match
from .ordering import Precedence, start_times
from .packing import Trees, pack

#: Rounds of ordering: as many as fit this many transfers in all, within these bounds.
_ORDERING_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 2**17, 1, 12


class Schedule(NamedTuple):
    chunks: Chunks
    #: For each transfer.
    chunk: Ints
    connection: Ints
    src: Ints
    dst: Ints
    #: Whether the receiver adds it to what it has.
    reduces: Bools
    #: A rank's transfers of one lane run in turn, on one stream. As planned, a lane is a link.
    lane: Ints
    start_us: Floats
    end_us: Floats
    latency_us: Floats
    #: How late its stream starts.
    delay_us: Floats

    def taking(self, transfers: Ints) -> "Schedule":
        return Schedule._make((self.chunks, *(column[transfers] for column in self[1:])))

    def with_lane_per_peer(self) -> "Schedule":
        """Peers then share a link, and a write that is slowed at its peer's port holds up no other."""
        return self._replace(lane=self.dst)

    def on_two_channels(self, halves: Chunks) -> "Schedule":
        """Each half of a chunk on streams of its own. One starts late, and so moves bytes while the other waits."""
        twice = self.taking(np.repeat(np.arange(len(self.chunk)), 2))
        channel = np.arange(len(twice.chunk)) % 2
        return twice._replace(
            chunks=halves._replace(root=np.repeat(self.chunks.root, 2)),
            chunk=2 * twice.chunk + channel,
            lane=2 * twice.lane + channel,
            delay_us=np.where(channel, twice.latency_us, 0.0),
        )


class Planner(NamedTuple):
    net: Connections
    chunks: Chunks
    random: np.random.Generator
    #: Called between steps. It may raise, to end the search.
    checkpoint: Callable[[], None]

    def by_matching(self, supplier_weight: float) -> Schedule:
        forests, priorities = [], []
        for reduces in self._phases():
            trees, start_us = match(self._net(reduces), self.chunks.root, supplier_weight, self.random)
            forests.append(trees)
            priorities.append(-(start_us + self.net.time_us[trees]) if reduces else start_us)
        return self._ordered(forests, priorities)

    def by_packing(self, limit_us: float) -> Schedule:
        nets, chunks = [self._net(reduces) for reduces in self._phases()], self.chunks
        forests = pack(nets, chunks.root, chunks.goal, limit_us, self.random, self.checkpoint)
        priority = np.broadcast_to((chunks.piece + self.random.random(len(chunks.piece)))[:, None], forests[0].shape)
        return self._ordered(forests, [priority] * len(forests))

    def _phases(self) -> list[bool]:
        """Whether each reduces."""
        pattern = self.chunks.pattern
        return [True, False] if pattern.reduces and pattern.spreads else [pattern.reduces]

    def _net(self, reduces: bool) -> Connections:
        return self.net.reversed() if reduces else self.net

    def _ordered(self, forests: Sequence[Trees], priorities: Sequence[Floats]) -> Schedule:
        net, parts = self.net, []
        for is_reduction, trees, priority in zip(self._phases(), forests, priorities, strict=True):
            at = np.nonzero(trees != NONE)
            parts.append((at[0], trees[at], np.full(len(at[0]), is_reduction), priority[at]))
        chunk, connection, reduces, priority = map(np.concatenate, zip(*parts, strict=True))
        src, dst = net.src[connection], net.dst[connection]
        ends = [value_keys(self.chunks, net.ranks, chunk, rank, reduces) for rank in (src, dst)]
        reads, adds_to = np.unique(ends, return_inverse=True)[1].reshape(2, -1)
        transfers = Precedence(reads, adds_to, net.bottleneck[connection], net.time_us[connection])
        rounds = min(max(_ORDERING_WORK // len(chunk), _FEWEST_ROUNDS), _MOST_ROUNDS)
        start_us = start_times(transfers, priority, rounds, self.checkpoint)
        times = start_us, start_us + transfers.time_us, net.fixed_us[connection], np.zeros(len(chunk))
        return Schedule(self.chunks, chunk, connection, src, dst, reduces, transfers.link, *times)


def value_keys(chunks: Chunks, ranks: int, chunk: Ints, rank: Ints, reduces: Bools) -> Ints:
    """Names what a rank holds of a chunk: a partial sum, or the final value. At the chunk's root the two are one."""
    is_partial = reduces & (rank != chunks.root[chunk])
    keys: Ints = 2 * (chunk * ranks + rank) + np.where(is_partial, 1, 0)
    return keys
