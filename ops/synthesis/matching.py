"""Spreads chunks to every rank by greedy matching in time: a link that falls free takes the rarest chunk it can.

No link idles while it has something useful to carry, which is all but optimal where links are alike.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...scheduler.jit import inline, kernel
from ...scheduler.table.records import Bools, Floats, Ints
from ...scheduler.table.rows import NONE
from .connections import SAME_TIME_US, Connections
from .groups import Groups, grouped, members
from .heap import Heaps, least, new_heaps, pop, push


class Matched(NamedTuple):
    """By chunk and rank: the connection that brings the chunk, or NONE at its root; and when that transfer starts."""

    trees: NDArray[np.int32]
    start_us: Floats


class _State(NamedTuple):
    sharers: Groups
    busy: Bools
    #: For each connection, chunks that its sender has. Those that its receiver has since been sent are dropped late.
    offers: NDArray[np.int32]
    offer_counts: Ints
    #: By rank and chunk: whether it is there or on its way, and how many connections could bring it.
    claimed: Bools
    suppliers: NDArray[np.int32]
    #: For each chunk, how many ranks have claimed it.
    copies: Ints
    #: Transfers under way, as chunk * ranks + receiver.
    arrivals: Heaps
    #: The links that may have something new to do, the fastest first.
    woken: Heaps
    is_woken: Bools
    noise: Floats
    supplier_weight: float


def match(net: Connections, roots: Ints, supplier_weight: float, random: np.random.Generator) -> Matched:
    """A chunk is rare if few ranks have it, and, by `supplier_weight`, if few of the receiver's neighbours do."""
    chunks, count = len(roots), len(net.src)
    state = _State(
        grouped(net.bottleneck, net.links),
        np.zeros(net.links, bool),
        np.empty((count, chunks), np.int32),
        np.zeros(count, np.int64),
        np.zeros((net.ranks, chunks), bool),
        np.zeros((net.ranks, chunks), np.int32),
        np.zeros(chunks, np.int64),
        new_heaps([net.links]),
        new_heaps([net.links]),
        np.zeros(net.links, bool),
        random.random(chunks + count),
        supplier_weight,
    )
    matched = Matched(np.full((chunks, net.ranks), NONE, np.int32), np.zeros((chunks, net.ranks)))
    _match(net, roots, state, matched)
    return matched


@inline
def _wake(net: Connections, state: _State, connection: int) -> None:
    link = net.bottleneck[connection]
    if not state.busy[link] and not state.is_woken[link]:
        state.is_woken[link] = True
        push(state.woken, 0, net.time_us[connection], link)


@inline
def _arrive(net: Connections, state: _State, chunk: int, rank: int) -> None:
    for connection in members(net.outgoing, rank):
        if not state.claimed[net.dst[connection], chunk]:
            state.offers[connection, state.offer_counts[connection]] = chunk
            state.offer_counts[connection] += 1
            state.suppliers[net.dst[connection], chunk] += 1
            _wake(net, state, connection)


@inline
def _rarest(net: Connections, state: _State, link: int) -> tuple[int, int]:
    """The best connection over this link and the chunk for it, or NONE twice."""
    best_score, best_connection, best_chunk = np.inf, NONE, NONE
    for connection in members(state.sharers, link):
        receiver, kept = net.dst[connection], 0
        for place in range(state.offer_counts[connection]):
            chunk = state.offers[connection, place]
            if state.claimed[receiver, chunk]:
                continue
            state.offers[connection, kept] = chunk
            kept += 1
            score = state.copies[chunk] + state.supplier_weight * state.suppliers[receiver, chunk]
            score += state.noise[chunk + connection]
            if score < best_score:
                best_score, best_connection, best_chunk = score, connection, chunk
        state.offer_counts[connection] = kept
    return best_connection, best_chunk


@kernel
def _match(net: Connections, roots: Ints, state: _State, matched: Matched) -> None:
    for chunk in range(len(roots)):
        state.claimed[roots[chunk], chunk] = True
        _arrive(net, state, chunk, roots[chunk])
    now_us = 0.0
    while now_us < np.inf:
        while least(state.arrivals, 0) <= now_us + SAME_TIME_US:
            chunk, rank = divmod(pop(state.arrivals, 0), net.ranks)
            connection = matched.trees[chunk, rank]
            state.busy[net.bottleneck[connection]] = False
            _wake(net, state, connection)
            _arrive(net, state, chunk, rank)
        while state.woken.sizes[0]:
            link = pop(state.woken, 0)
            state.is_woken[link] = False
            connection, chunk = _rarest(net, state, link)
            if chunk != NONE:
                rank = net.dst[connection]
                state.busy[link] = state.claimed[rank, chunk] = True
                state.copies[chunk] += 1
                matched.trees[chunk, rank], matched.start_us[chunk, rank] = connection, now_us
                push(state.arrivals, 0, now_us + net.time_us[connection], chunk * net.ranks + rank)
        now_us = least(state.arrivals, 0)
