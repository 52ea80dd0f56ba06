"""Leaves out each copy that is overwritten before anything looks at it. Following one costs a step for every cell."""

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.jit import kernel
from ...scheduler.state import Outcome, Steps
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import Kind, is_move, is_reduce
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import Rows
from ..memory.cells import Cells
from ..memory.repeats import WIDE_CELLS


@kernel
def _mark_dead(rows: Rows, steps: Steps, order: Ints, cells: Cells, next_copies: Ints, dead: Bools) -> None:
    """Walks backwards. If a region's next access is a copy into it, `next_copies` has its cells and its place."""
    next_boundary = len(order)
    for place in range(len(order) - 1, -1, -1):
        task, kind = order[place], rows[order[place]].kind
        if steps[task].outcome != Outcome.DONE:
            continue
        if kind == Kind.BEGIN or kind == Kind.END:
            next_boundary = place
        first, end = cells.starts[task - cells.first_task], cells.starts[task - cells.first_task + 1]
        for number in range(first, end):
            access = cells.accesses[number]
            later = next_copies[region_of(cells.edges[access.first])]
            if number == first and is_move(kind) and not is_reduce(kind):
                dead[place] = later[0] <= access.first and access.end <= later[1] and later[2] < next_boundary
                later[0], later[1], later[2] = access.first, access.end, place
            else:
                later[1] = 0


def without_dead_copies(execution: Execution, cells: Cells) -> Ints:
    """The completed tasks in the order that ran. Copies are left out only where some access is wide."""
    order = execution.order
    if (cells.accesses["end"] - cells.accesses["first"]).max(initial=0) < WIDE_CELLS:
        return order
    next_copies, dead = np.zeros((len(execution.table.regions), 3), np.int32), np.zeros(len(order), bool)
    _mark_dead(execution.rows, execution.steps, order, cells, next_copies, dead)
    return order[~dead]
