"""Memory, cut at the ends of every access. No task touches part of a cell, so the checks work on whole ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...devices.errors import UsageError
from ...scheduler.execution import Execution
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import is_move
from ...scheduler.table.records import Ints
from .accesses import ACCESS, Access, list_accesses, renumber


class Cells(NamedTuple):
    #: Cell i runs from address `edges[i]` to `edges[i + 1]`.
    edges: Ints
    #: The accesses of task t are from `starts[t - first_task]` up to the next start.
    starts: Ints
    accesses: NDArray[Access]
    first_task: int


def cut(execution: Execution) -> Cells:
    rows, first = execution.rows, execution.first_task
    touches = execution.table.touches_from(first)
    most = 2 * int(np.count_nonzero(is_move(rows["kind"][first:]))) + len(touches)
    starts, accesses = np.empty(len(rows) - first + 1, np.int32), np.empty(most, ACCESS)
    slots, found = np.zeros(3 * most + 1, np.int32), np.empty(2 * most + 1, np.int64)
    found[0] = 0
    accesses = accesses[: list_accesses(rows, first, touches, starts, accesses, slots, found)]
    met = found[: found[0] + 1]
    met[0] = 0
    buffers = [buffer for launch in execution.launches for buffer in (launch.input, launch.output, launch.scratch)]
    ends = [address for buffer in buffers for address in (buffer.address, buffer.address + buffer.size_bytes)]
    edges, cells = np.unique(np.concatenate((met, np.array(ends, np.int64))), return_inverse=True)
    if region_of(edges[-1]) >= max(len(execution.table.regions), 1):
        raise UsageError("a task uses a buffer from another run")
    renumber(accesses, cells)
    return Cells(edges, starts, accesses, first)
