"""Which stream each of a rank's nodes goes on, and which events tie the streams. Alike ranks share a layout."""

from typing import NamedTuple

import numpy as np

from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE
from .graphs import Graph

#: Lanes are numbered on each rank. This one is its main stream.
MAIN = 0


class Step(NamedTuple):
    """A node that communicates, or has an event. The nodes between two steps are plain rows."""

    #: Its place in the order of queueing, and in its file.
    turn: int
    place: int
    lane: int
    communicates: bool
    #: Whether the main stream alone puts its call before its group's next, so that it needs no stream of the group's.
    may_be_inline: bool
    #: The places of the nodes on other lanes that it must wait for; and whether any node waits so for it.
    waits: tuple[int, ...]
    is_awaited: bool


class Layout(NamedTuple):
    #: Each node's lane, in the order of queueing.
    lanes: Ints
    steps: list[Step]
    #: For each lane but the main one, the places of its first and last nodes.
    ends: dict[int, tuple[int, int]]


def lay_out(graph: Graph, order: list[int], lanes: list[int], communicates: list[bool]) -> Layout:
    """`lanes` and `communicates` are by place. Communication that the main stream would only wait for is put on it."""
    own_lanes, lanes = lanes, _with_main_filled(graph, order, lanes, communicates)
    inline, next_lanes = set[int](), dict[int, int]()
    for place in reversed(order):
        if lanes[place] == next_lanes.get(own_lanes[place], MAIN) == MAIN:
            inline.add(place)
        next_lanes[own_lanes[place]] = lanes[place]
    waits = _waits(graph, order, lanes)
    awaited = {each for earlier in waits.values() for each in earlier}
    steps = [
        Step(turn, place, lanes[place], communicates[place], place in inline, waits.get(place, ()), place in awaited)
        for turn, place in enumerate(order)
        if communicates[place] or place in waits or place in awaited
    ]
    ends: dict[int, tuple[int, int]] = {}
    for place in order:
        if (lane := lanes[place]) != MAIN:
            ends[lane] = ends[lane][0] if lane in ends else place, place
    return Layout(np.array(lanes)[order], steps, ends)


def _with_main_filled(graph: Graph, order: list[int], lanes: list[int], communicates: list[bool]) -> list[int]:
    filled, deps = list(lanes), graph.deps
    kernels = iter([place for place in order if lanes[place] == MAIN])
    last, following = None, next(kernels, None)
    for place in order:
        if place == following:
            last, following = place, next(kernels, None)
        elif communicates[place] and last in deps[place] and following is not None and place in deps[following]:
            filled[place], last = MAIN, place
    return filled


def _waits(graph: Graph, order: list[int], lanes: list[int]) -> dict[int, tuple[int, ...]]:
    """The dependencies that need an event: those on other lanes, beyond what the lane has waited for already."""
    turns, waits = {place: turn for turn, place in enumerate(order)}, dict[int, tuple[int, ...]]()
    reached: dict[tuple[int, int], int] = {}
    for place in order:
        lane = lanes[place]
        if others := [each for each in graph.deps[place] if lanes[each] != lane]:
            for each in sorted(others, key=turns.__getitem__, reverse=True):
                if reached.get((lane, lanes[each]), NONE) < turns[each]:
                    reached[lane, lanes[each]] = turns[each]
                    waits[place] = (*waits.get(place, ()), each)
    return waits
