"""A barrier's claim is about order, not data: no rank's launch ends before every rank's has begun."""

import bisect

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.table.entries import Launch
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE
from .graph import Graph

_PAIRS_AT_ONCE = 2**20


def early_exit(execution: Execution, graph: Graph, launches: list[Launch]) -> tuple[int, int] | None:
    """Of one barrier's launches, a begin and an end that need not follow it, if there is such a pair."""
    begins, ends = np.array([(launch.begin, launch.end) for launch in launches]).T
    if _has_hub(execution, graph, begins, ends):
        return None
    for some in np.array_split(begins, len(begins) ** 2 // _PAIRS_AT_ONCE + 1):
        early, late = np.repeat(some, len(ends)), np.tile(ends, len(some))
        for pair in np.flatnonzero(~graph.ordered(early, late))[:1]:
            return int(early[pair]), int(late[pair])
    return None


def _has_hub(execution: Execution, graph: Graph, begins: Ints, ends: Ints) -> bool:
    """Whether one task follows every begin and precedes every end, as a tree's root does. It stands for all pairs."""
    steps, task, chain = execution.steps, int(ends[0]), []
    last_begin = steps["position"][begins].max()
    while task != NONE and steps["position"][task] >= last_begin:
        chain.append(task)
        task = int(steps["cause" if execution.kind(task) == Kind.WAIT else "previous"][task])

    def misses_a_begin(task: int) -> bool:
        return not graph.ordered(begins, np.full(len(begins), task)).all()

    # The chain runs backwards, so the tasks that follow every begin come first. The last of them is the one to try.
    following = bisect.bisect(chain, False, key=misses_a_begin)
    return following > 0 and bool(graph.ordered(np.full(len(ends), chain[following - 1]), ends).all())
