"""The pairs of ranks that a schedule may write between, and what a chunk costs on each."""

from typing import NamedTuple

import numpy as np

from ...devices.linksets import Links
from ...devices.topology import Topology
from ...devices.units import BYTES_PER_US_AT_1_GBPS
from ...scheduler.network.fabric import wire
from ...scheduler.network.paths import Routes, routes
from ...scheduler.table.records import Floats, Ints
from .groups import Groups, grouped

#: No transfer is planned to take less, so that each comes strictly after those that it needs.
_LEAST_US = 1e-5
#: Times that are closer than this count as one.
SAME_TIME_US = 1e-6


class Connections(NamedTuple):
    """A *leg* is one link of one connection's route. Links are numbered from 0."""

    ranks: int
    src: Ints
    dst: Ints
    outgoing: Groups
    incoming: Groups
    #: Each connection's slowest link. Those that have the same one take turns.
    bottleneck: Ints
    #: From the start of a chunk's transfer until its receiver knows that it has landed.
    time_us: Floats
    #: The part of that which is latency.
    fixed_us: Floats
    legs: Groups
    leg_link: Ints
    #: How long a chunk keeps the leg's link busy.
    leg_us: Floats
    links: int

    def reversed(self) -> "Connections":
        """A tree that spreads a chunk over these connections, read backwards, reduces it over the real ones."""
        return self._replace(src=self.dst, dst=self.src, outgoing=self.incoming, incoming=self.outgoing)

    def busiest_us(self, used: Ints) -> float:
        """The load of the busiest link, with a transfer on each connection in `used`."""
        uses = np.bincount(used, minlength=len(self.src)).repeat(np.diff(self.legs.firsts))
        legs = self.legs.places
        return float(np.bincount(self.leg_link[legs], uses * self.leg_us[legs]).max(initial=0))


class Neighbours:
    """The pairs of ranks whose route passes through no third rank.

    Behind a switch every rank is a neighbour. `width` keeps only so many for each of a rank's links and each length of
    route: 1 makes rings, in which no two ranks write to one port.
    """

    def __init__(self, topology: Topology, width: int) -> None:
        graph, ranks = wire(topology).graph, topology.size
        links = graph.links[np.argsort(graph.links["key"])]
        if graph.nodes == ranks:
            src, dst = np.divmod(np.unique(links["src"].astype(np.int64) * ranks + links["dst"]), ranks)
        else:
            src, dst = np.nonzero(~np.eye(ranks, dtype=bool))
        found = routes(topology, src, dst)
        ends = links["dst"][links["key"].searchsorted(found.key)]
        direct = np.ones(len(src), bool)
        direct[found.pair[(ends < ranks) & (ends != dst[found.pair])]] = False
        chosen: Ints = np.flatnonzero(direct)
        if graph.nodes > ranks and width < ranks - 1:
            chosen = _thinned(ranks, src, dst, found, links, chosen, width)
        #: Whether a larger width would give more.
        self.is_thinned = len(chosen) < np.count_nonzero(direct)
        self._connect(topology, src[chosen], dst[chosen])

    def _connect(self, topology: Topology, src: Ints, dst: Ints) -> None:
        self.topology, self.src, self.dst, self._routes = topology, src, dst, routes(topology, src, dst)
        self._levels = np.argmax([each[src] == each[dst] for each in wire(topology).graph.seating.groups], axis=0)

    @property
    def join_all_ranks(self) -> bool:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        matrix = coo_array((np.ones(len(self.src)), (self.src, self.dst)), shape=(self.topology.size,) * 2)
        return bool(connected_components(matrix, connection="strong")[0] == 1)

    def connections(self, chunk_bytes: int) -> Connections:
        found, ranks, count = self._routes, self.topology.size, len(self.src)
        keys, leg_link = np.unique(found.key, return_inverse=True)
        leg_us = chunk_bytes * found.share / (found.bandwidth_gbps * BYTES_PER_US_AT_1_GBPS)
        slowest_first = np.lexsort((-leg_us, found.pair))
        pairs, firsts = np.unique(found.pair[slowest_first], return_index=True)
        slowest = slowest_first[firsts]
        # A route over free links alone may have no legs. It is then its own bottleneck.
        bottleneck, fixed_us = len(keys) + np.arange(count), self._fixed_us(chunk_bytes)
        time_us = fixed_us.copy()
        bottleneck[pairs] = leg_link[slowest]
        leg_us[slowest] += time_us[pairs]
        time_us[pairs] = leg_us[slowest]
        outgoing, incoming, legs = grouped(self.src, ranks), grouped(self.dst, ranks), grouped(found.pair, count)
        links = int(max(len(keys), bottleneck.max() + 1))
        return Connections(
            ranks, self.src, self.dst, outgoing, incoming, bottleneck, time_us, fixed_us, legs, leg_link, leg_us, links
        )

    def _fixed_us(self, chunk_bytes: int) -> Floats:
        """An estimate. The timeline has the last word on every schedule."""
        added_us = [level.record_us + level.ramps_us(chunk_bytes) for level in self.topology.machine.levels]
        fixed_us: Floats = self._routes.latency_us + np.array(added_us)[self._levels]
        return fixed_us.clip(min=_LEAST_US)


class Rings(Neighbours):
    """The connections that `rings.py` chooses. Each stands as a link of its own, at the rate that it is sure of."""

    def __init__(self, topology: Topology, pairs: Ints) -> None:
        self._connect(topology, *np.divmod(pairs, topology.size))
        found, own = self._routes, np.arange(len(self.src))
        link = np.unique(found.key, return_inverse=True)[1]
        sure_gbps = np.full(len(own), np.inf)
        np.minimum.at(sure_gbps, found.pair, found.bandwidth_gbps / np.bincount(link, found.share)[link])
        self._routes = Routes(own, own, np.ones(len(own)), sure_gbps, found.latency_us)


def _thinned(ranks: int, src: Ints, dst: Ints, found: Routes, links: Links, pairs: Ints, width: int) -> Ints:
    """Of `pairs`, those that each rank takes in turn: the next rank round whose link in has been taken least."""
    legs = links[links["key"].searchsorted(found.key)]
    first_link, last_link = np.zeros((2, len(src)), np.int64)
    for column, end, rank in ((first_link, "src", src), (last_link, "dst", dst)):
        at_end = legs[end] == rank[found.pair]
        column[found.pair[at_end]] = found.key[at_end]
    lengths = np.rint(np.bincount(found.pair, found.share, len(src))).astype(np.int64)
    pairs = pairs[np.argsort((dst[pairs] - src[pairs]) % ranks, kind="stable")]
    outlets, inlets = (
        np.unique((link[pairs] * ranks + rank[pairs]) * (lengths.max() + 1) + lengths[pairs], return_inverse=True)[1]
        for link, rank in ((first_link, src), (last_link, dst))
    )
    choices = grouped(outlets, outlets.max() + 1)
    uses, taken = np.zeros(inlets.max() + 1), np.zeros(len(pairs), bool)
    for _ in range(width):
        for places in np.split(choices.places, choices.firsts[1:-1]):
            if len(left := places[~taken[places]]):
                best = left[uses[inlets[left]].argmin()]
                taken[best] = True
                uses[inlets[best]] += 1
    return np.sort(pairs[taken])
