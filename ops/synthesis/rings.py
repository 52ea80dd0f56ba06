"""Chooses connections through switches that can all run at once, as NCCL's search for rings does.

Writes that meet on a link slow each other, which a plan for one link at a time cannot foresee. But each is sure of an
equal share. So a few rings that load the links evenly, and what else fits beside them, act as a network of direct links.
"""

from collections.abc import Callable

import numpy as np

from ...scheduler.network.paths import Routes
from ...scheduler.table.records import Floats, Ints

_RING_COUNTS = (1, 2, 4, 8)
#: More rings need more chunks and streams, so they must gain this share of the rate.
_GAIN_OF_MORE = 0.03
#: A link costs its load to this power, so that the busiest links count most.
_POWER = 6
#: Tries at a better ring, for each ring: as many as fit this many ranks in all, and this many legs.
_TRIED_RANKS, _TRIED_LEGS = 2**10, 2**22
#: Beside the rings, a rank gets at most this many connections.
_MOST_SPARE = 16
_ROUNDING = 1e-9


class RingSearch:
    """`found` has the route of pair `src * ranks + dst`. A load is the time of a byte from each connection on a link."""

    def __init__(self, ranks: int, found: Routes, random: np.random.Generator) -> None:
        from scipy.sparse import csr_array

        self._ranks, self._random = ranks, random
        keys, link = np.unique(found.key, return_inverse=True)
        self._legs = csr_array((found.share / found.bandwidth_gbps, (found.pair, link)), shape=(ranks**2, len(keys)))
        self._leg_dst = np.repeat(np.arange(ranks**2) % ranks, np.diff(self._legs.indptr))

    def pairs(self, checkpoint: Callable[[], None]) -> Ints:
        """A pair that stands several times gets as many streams, and so as many shares of its links."""
        rings: list[Ints] = []
        best, best_time = rings, np.inf
        for count in _RING_COUNTS:
            rings = self._improved([*rings, *rings] or [self._new_ring(self._load([]))], checkpoint)
            if (time := self._load(rings).max() / count) < best_time * (1 - _GAIN_OF_MORE):
                best, best_time = rings, time
        return np.sort(np.concatenate([*best, self._spare(best)]))

    def _load(self, rings: list[Ints]) -> Floats:
        return sum((self._legs[ring].sum(axis=0) for ring in rings), np.zeros(self._legs.shape[1]))

    def _improved(self, rings: list[Ints], checkpoint: Callable[[], None]) -> list[Ints]:
        """Each ring in turn is laid anew round the others, and the cheaper of the two is kept."""
        loads = [self._load([ring]) for ring in rings]
        for _ in range(max(min(_TRIED_RANKS // self._ranks, _TRIED_LEGS // self._legs.nnz), 1)):
            for place in range(len(rings)):
                checkpoint()
                others = (np.sum(loads, axis=0) - loads[place]).clip(min=0)
                ring = self._new_ring(others)
                load = self._load([ring])
                if ((others + load) ** _POWER).sum() <= ((others + loads[place]) ** _POWER).sum() * (1 + _ROUNDING):
                    rings[place], loads[place] = ring, load
        return rings

    def _from(self, rank: int, load: Floats) -> tuple[Ints, Floats, Floats]:
        """For each leg of each route from `rank`: the route's end, and the link's load without and with the leg."""
        legs = slice(*self._legs.indptr[[rank * self._ranks, (rank + 1) * self._ranks]])
        before = load[self._legs.indices[legs]]
        return self._leg_dst[legs], before, before + self._legs.data[legs]

    def _costs(self, rank: int, load: Floats) -> Floats:
        dst, before, after = self._from(rank, load)
        costs = np.bincount(dst, after**_POWER - before**_POWER, self._ranks).astype(float)
        costs[rank] = np.inf
        return costs

    def _add(self, load: Floats, pair: int) -> None:
        legs = slice(*self._legs.indptr[pair : pair + 2])
        load[self._legs.indices[legs]] += self._legs.data[legs]

    def _new_ring(self, load: Floats) -> Ints:
        """From a random rank, always on to the cheapest that is left. Ties fall at random."""
        load, left = load.copy(), self._random.permutation(self._ranks)
        ring, left = [left[0]], left[1:]
        while len(left):
            costs = self._costs(ring[-1], load)[left]
            place = costs.argmin()
            self._add(load, ring[-1] * self._ranks + left[place])
            ring.append(left[place])
            left = np.delete(left, place)
        return np.array(ring) * self._ranks + np.roll(ring, -1)

    def _spare(self, rings: list[Ints]) -> Ints:
        """Connections that slow no ring. Each rank in turn takes the peer that it has taken least, then the cheapest."""
        load, spare = self._load(rings), []
        most = load.max() * (1 + _ROUNDING)
        uses = np.bincount(np.concatenate(rings), minlength=self._ranks**2).reshape(self._ranks, -1)
        for rank in np.tile(self._random.permutation(self._ranks), _MOST_SPARE):
            dst, _, after = self._from(rank, load)
            fits = np.setdiff1d(dst, dst[after > most])
            if len(fits):
                peer = fits[np.lexsort((self._costs(rank, load)[fits], uses[rank, fits]))[0]]
                uses[rank, peer] += 1
                spare.append(rank * self._ranks + peer)
                self._add(load, spare[-1])
        return np.array(spare, np.int64)
