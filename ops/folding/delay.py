"""A delay: what stands in the timeline for a collective that has the machine to itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Floats
from ...scheduler.table.rows import NEVER_PS, ROW, Rows
from ...scheduler.table.schedule import Schedule, Traffic

_OPERANDS = ("dst", "src", "amount")


class Delay(NamedTuple):
    #: Until the last member ends, without the overheads.
    time_ps: int
    #: A protocol's START_UP and AWAIT_HOST, or none. Their operands can be extrapolated, but their costs cannot.
    overheads: Rows
    traffic: Callable[[], Traffic]
    #: The numbers of ranks from which the time is extrapolated, if it is.
    timed_ranks: tuple[int, ...]

    def schedule(self) -> Schedule:
        return Schedule.of_delay(self.time_ps, self.traffic, self.overheads)


def figures_of(time_ps: int, overheads: Rows) -> Floats:
    """What grows in a line."""
    return np.array([time_ps, *(row[operand] for row in overheads for operand in _OPERANDS)], float)


def from_figures(figures: Floats, like: Rows) -> tuple[int, Rows]:
    """The time and the overheads."""
    time_ps, *operands = np.minimum(figures, NEVER_PS).round().astype(np.int64).tolist()
    overheads = like.copy()
    for place, operand in enumerate(_OPERANDS):
        overheads[operand] = operands[place :: len(_OPERANDS)]
    return time_ps, overheads


def costliest_overheads(rows: Rows) -> Rows:
    """Of each kind, one with the most that any member has to do."""
    overheads = np.zeros(0, ROW)
    for kind in (Kind.START_UP, Kind.AWAIT_HOST):
        if len(alike := rows[rows["kind"] == kind]):
            overheads = np.append(overheads, alike[:1])
            for operand in _OPERANDS:
                overheads[operand][-1] = alike[operand].max()
    return overheads
