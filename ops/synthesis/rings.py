"""Chooses connections through switches that can all run at once, much as NCCL searches for rings.

Writes that meet on a link slow each other, which a plan for one link at a time cannot foresee. But each is sure of an
equal share. So a few rings that load the links evenly, and what else fits beside them, act as a graph of direct links.

A link's *load* is its time for a byte from each connection that crosses it. Pair `src * ranks + dst` is a row of loads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...devices.topology import Topology
from ...scheduler.jit import inline, kernel
from ...scheduler.network.paths import routes
from ...scheduler.table.records import Floats, Ints

_RING_COUNTS = (1, 2, 4, 8)
#: More rings need more chunks and streams, so they must gain this share of the rate.
_GAIN_OF_MORE = 0.03
#: A link costs its load to this power, so that the busiest links count most.
_POWER = 6
#: Annealing, for each ring: its moves, and its temperatures as shares of the busiest link's cost.
_MOVES_PER_RANK, _MOST_MOVES, _TEMPERATURES = 256, 2**14, (0.0, 0.3, 0.1, 0.03, 0.01, 0.0)
#: Beside the rings, a rank gets at most this many connections.
_MOST_SPARE = 16
_ROUNDING = 1e-9


class _Legs(NamedTuple):
    """A sparse matrix of loads, by pair and link."""

    firsts: Ints
    link: Ints
    load: Floats


def ring_pairs(
    topology: Topology, is_all_reduce: bool, random: np.random.Generator, checkpoint: Callable[[], None]
) -> Ints:
    """A pair that is returned several times gets as many streams, and so as many shares of its links."""
    ranks = topology.size
    found = routes(topology, *np.divmod(np.arange(ranks**2), ranks))
    keys, link = np.unique(found.key, return_inverse=True)
    loads = csr_array((found.share / found.bandwidth_gbps, (found.pair, link)), shape=(ranks**2, len(keys)))
    first = _nearest_first(ranks, loads)
    rings, time = _best_rings(loads, first, random, checkpoint)
    pairs = _pairs_of(rings)
    if is_all_reduce:
        # A chain there and back carries about half of what a ring does. It is a ring through one more, free, rank.
        src, dst = np.divmod(np.arange(ranks**2), ranks)
        both_ways = (np.tile(src * (ranks + 1) + dst, 2), np.append(src * ranks + dst, dst * ranks + src))
        hops = csr_array((np.ones(2 * ranks**2), both_ways), shape=((ranks + 1) ** 2, ranks**2))
        chains, chain_time = _best_rings(hops @ loads, np.append(first, ranks), random, checkpoint)
        if chain_time < 2 * (ranks - 1) / ranks * time * (1 - _GAIN_OF_MORE):
            pairs = hops[_pairs_of(chains)].indices.astype(np.int64)
    return np.sort(np.append(pairs, _spare(ranks, loads, pairs, random)))


def _pairs_of(rings: Ints) -> Ints:
    pairs: Ints = rings * rings.shape[1] + np.roll(rings, -1, axis=1)
    return pairs.ravel()


def _legs_of(loads: csr_array) -> _Legs:
    return _Legs(loads.indptr.astype(np.int64), loads.indices.astype(np.int64), loads.data)


def _nearest_first(ranks: int, loads: csr_array) -> Ints:
    """A ring that always goes on to the cheapest rank that is left."""
    costs, ring = loads.sum(axis=1).reshape(ranks, ranks), [0]
    costs -= np.where(np.eye(ranks), np.inf, costs).min(axis=0)  # every rank must be entered once anyway
    for _ in range(ranks - 1):
        costs[:, ring[-1]] = np.inf
        ring.append(int(costs[ring[-1]].argmin()))
    return np.array(ring)


def _best_rings(
    loads: csr_array, first: Ints, random: np.random.Generator, checkpoint: Callable[[], None]
) -> tuple[Ints, float]:
    """Also returns their time for a byte that is split between them."""
    legs, best, best_time = _legs_of(loads), first[None], np.inf
    for count in _RING_COUNTS:
        rings = np.tile(best, (count // len(best), 1))
        load, moves = loads[_pairs_of(rings)].sum(axis=0), min(_MOVES_PER_RANK * len(first), _MOST_MOVES) * count
        for temperature in _TEMPERATURES:
            checkpoint()
            cuts = np.sort(random.integers(len(first), size=(moves, 3)))
            allowed_rise = random.exponential(temperature * load.max(initial=0) ** _POWER, moves)
            _anneal(legs, load, rings, cuts, allowed_rise)
            if (time := load.max(initial=0) / count) < best_time * (1 - _GAIN_OF_MORE):
                best, best_time = rings.copy(), time
    return best, best_time


@inline
def _add(legs: _Legs, load: Floats, pair: int, times: int) -> float:
    """Returns the rise in cost."""
    rise = 0.0
    for leg in range(legs.firsts[pair], legs.firsts[pair + 1]):
        before = load[legs.link[leg]]
        load[legs.link[leg]] = before + times * legs.load[leg]
        rise += load[legs.link[leg]] ** _POWER - before**_POWER
    return rise


@inline
def _reconnect(legs: _Legs, load: Floats, ring: Ints, cuts: Ints, times: int) -> float:
    """Join the rank before each cut to the rank after the next cut, in place of the rank after its own."""
    rise = 0.0
    for place in range(3):
        row = ring[cuts[place] - 1] * len(ring)
        rise += _add(legs, load, row + ring[cuts[place]], -times)
        rise += _add(legs, load, row + ring[cuts[(place + 1) % 3]], times)
    return rise


@inline
def _reverse(ring: Ints, start: int, end: int) -> None:
    for step in range((end - start) // 2):
        ring[start + step], ring[end - 1 - step] = ring[end - 1 - step], ring[start + step]


@kernel
def _anneal(legs: _Legs, load: Floats, rings: Ints, cuts: Ints, allowed_rise: Floats) -> None:
    """Each move swaps the two stretches of a ring that lie between its three cuts, if that costs little enough."""
    for move in range(len(cuts)):
        ring, (start, middle, end) = rings[move % len(rings)], cuts[move]
        if start == middle or middle == end:
            continue
        if _reconnect(legs, load, ring, cuts[move], 1) > allowed_rise[move]:
            _reconnect(legs, load, ring, cuts[move], -1)
        else:
            _reverse(ring, start, middle)
            _reverse(ring, middle, end)
            _reverse(ring, start, end)


def _spare(ranks: int, loads: csr_array, pairs: Ints, random: np.random.Generator) -> Ints:
    """Connections that slow none of `pairs`. Each rank in turn takes a peer that it has least, the nearest first."""
    legs, load, spare = _legs_of(loads), loads[pairs].sum(axis=0), []
    most, costs = load.max(initial=0) * (1 + _ROUNDING), loads.sum(axis=1)
    leg_pair, uses = np.arange(ranks**2).repeat(np.diff(legs.firsts)), np.bincount(pairs, minlength=ranks**2)
    senders = random.permutation(ranks).tolist()
    for _ in range(_MOST_SPARE):
        for rank in senders.copy():
            own = slice(legs.firsts[rank * ranks], legs.firsts[(rank + 1) * ranks])
            fits = np.setdiff1d(leg_pair[own], leg_pair[own][load[legs.link[own]] + legs.load[own] > most])
            if not len(fits):
                senders.remove(rank)
                continue
            pair = fits[np.lexsort((random.random(len(fits)), costs[fits], uses[fits]))[0]]
            route = slice(legs.firsts[pair], legs.firsts[pair + 1])
            load[legs.link[route]] += legs.load[route]
            uses[pair] += 1
            spare.append(pair)
    return np.array(spare, np.int64)
