"""Puts transfers whose routes are fixed in order on their links.

A free link takes the most urgent transfer that is ready. Urgency comes from doing the same backwards in time: what
ends last there must start first here. Each round of the two tends to close more gaps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...scheduler.jit import inline, kernel
from ...scheduler.table.records import Bools, Floats, Ints
from .connections import SAME_TIME_US
from .groups import Groups, grouped, members
from .heap import Heaps, least, new_heaps, pop, push

#: A plan that is within this share of its busiest link's load is left as it is.
_CLOSE_ENOUGH = 0.002


class Precedence(NamedTuple):
    """For each transfer. It reads one value and adds to another; a value is ready once all that add to it are done."""

    reads: Ints
    adds_to: Ints
    link: Ints
    time_us: Floats


class _State(NamedTuple):
    readers: Groups
    #: For each value, the transfers that it still waits for.
    awaited: Ints
    ready: Heaps
    running: Heaps
    busy: Bools
    woken: Heaps
    priority: Floats
    start_us: Floats


def start_times(transfers: Precedence, priority: Floats, rounds: int, checkpoint: Callable[[], None]) -> Floats:
    """The best of the plans that follow from a first `priority`, in which the lowest goes first."""
    backwards = transfers._replace(reads=transfers.adds_to, adds_to=transfers.reads)
    least_us = np.bincount(transfers.link, transfers.time_us).max()
    best = last = _plan(transfers, priority)
    for _ in range(rounds):
        if (best + transfers.time_us).max() <= least_us * (1 + _CLOSE_ENOUGH):
            break
        checkpoint()
        mirrored = _plan(backwards, -(last + transfers.time_us))
        last = _plan(transfers, -(mirrored + transfers.time_us))
        best = min(best, last, key=lambda start_us: (start_us + transfers.time_us).max())
    return best


def _plan(transfers: Precedence, priority: Floats) -> Floats:
    values, per_link = max(transfers.reads.max(), transfers.adds_to.max()) + 1, np.bincount(transfers.link)
    state = _State(
        grouped(transfers.reads, values),
        np.bincount(transfers.adds_to, minlength=values),
        new_heaps(per_link),
        new_heaps([len(per_link)]),
        np.zeros(len(per_link), bool),
        new_heaps([len(per_link)]),
        priority,
        np.zeros(len(priority)),
    )
    _list_schedule(transfers, state)
    return state.start_us


@inline
def _release(transfers: Precedence, state: _State, value: int) -> None:
    for transfer in members(state.readers, value):
        link = transfers.link[transfer]
        push(state.ready, link, state.priority[transfer], transfer)
        if not state.busy[link]:
            state.busy[link] = True
            push(state.woken, 0, 0.0, link)


@kernel
def _list_schedule(transfers: Precedence, state: _State) -> None:
    for value in range(len(state.awaited)):
        if not state.awaited[value]:
            _release(transfers, state, value)
    now_us = 0.0
    while now_us < np.inf:
        until_us = now_us + SAME_TIME_US
        while least(state.running, 0) <= until_us:
            now_us = least(state.running, 0)
            transfer = pop(state.running, 0)
            push(state.woken, 0, 0.0, transfers.link[transfer])
            state.awaited[transfers.adds_to[transfer]] -= 1
            if not state.awaited[transfers.adds_to[transfer]]:
                _release(transfers, state, transfers.adds_to[transfer])
        while state.woken.sizes[0]:
            link = pop(state.woken, 0)
            state.busy[link] = state.ready.sizes[link] > 0
            if state.busy[link]:
                transfer = pop(state.ready, link)
                state.start_us[transfer] = now_us
                push(state.running, 0, now_us + transfers.time_us[transfer], transfer)
        now_us = least(state.running, 0)
