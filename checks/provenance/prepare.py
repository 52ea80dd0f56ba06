"""Prepares a run of `follow`, and repeats it with more room until everything fits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...devices.elements import ELEMENT_TYPES, ITEM_BYTES
from ...devices.errors import Undecidable, UsageError
from ...scheduler.execution import Execution
from ...scheduler.table.entries import Launch
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Ints
from ..memory.cells import Cells
from .claims import Operation
from .dead_copies import without_dead_copies
from .follow import follow
from .inputs import MEMBER, VERDICT, Inputs, LaunchRecord, Purpose, RangeVerdict, Workspace
from .neutral import neutral_tables
from .split_elements import MOST_VISITS
from .values import CELL, COUNTS, EVERY_RANK, FRAME, NODE, PART, PIECE, Contents, Full, Node, Parts

_FIRST_RUN_ROOM = 2**16
_MAX_PIECES = 2**27
_IS_FLOAT = np.array([element.is_float for element in ELEMENT_TYPES], bool)


class Provenance(NamedTuple):
    nodes: NDArray[Node]
    members: NDArray[LaunchRecord]
    verdicts: NDArray[RangeVerdict]


def expects(execution: Execution) -> Ints:
    """The tasks that `rank.expect` has queued in a launch."""
    if not execution.table.actions or not execution.launches:
        return np.empty(0, np.int64)
    return execution.first_task + np.flatnonzero(execution.rows["kind"][execution.first_task :] == Kind.EXPECT)


def claims_a_collective(execution: Execution) -> bool:
    return any(launch.operation.parts is not None for launch in execution.launches)


def claims_anything(execution: Execution) -> bool:
    return claims_a_collective(execution) or len(expects(execution)) > 0


def provenance_of(
    execution: Execution,
    cells: Cells,
    *,
    history: bool = False,
    keep_all: bool = False,
    purpose: Purpose = Purpose.LAUNCHES,
) -> Provenance:
    """Follow the data, and compare each output with its claim. `Inputs` says what the options keep."""
    table, launches = execution.table, execution.launches
    members, parts = _members(launches, cells)
    inputs = Inputs(
        execution.rows,
        execution.steps,
        execution.order if history else without_dead_copies(execution, cells),
        cells.starts,
        cells.accesses,
        cells.first_task,
        members,
        len(table.launches) - len(launches),
        parts,
        np.array([region.zeroed for region in table.regions], bool),
        *neutral_tables(execution),
        history,
        keep_all,
        int(purpose),
    )
    room, run_room = len(cells.accesses) + len(cells.edges) + 2 * len(launches) + 64, _FIRST_RUN_ROOM
    while True:
        found = _follow(inputs, cells, room, min(run_room, room))
        if isinstance(found, Provenance):
            return found
        if found == Full.RUN and run_room < room:
            run_room *= 16
        elif room < _MAX_PIECES:
            room *= 4
        else:
            raise Undecidable(f"the data is cut into more than {_MAX_PIECES:,} pieces, too many to follow")


def _follow(inputs: Inputs, cells: Cells, room: int, run_room: int) -> Provenance | Full:
    """One try, with room for so many nodes, and for so many pieces in one operand."""
    stored = np.empty(len(cells.edges) - 1, CELL), np.empty(2 * room, PIECE)
    trees = np.empty(room, NODE), np.empty(min(room, MOST_VISITS + 1), FRAME)
    contents = Contents(np.zeros(1, COUNTS), cells.edges, *stored, *trees, ITEM_BYTES, _IS_FLOAT)
    left, right, result = (np.empty(run_room, PIECE) for _ in range(3))
    members, counts = inputs.members, contents.counts[0]
    seen, verdicts = (
        np.zeros(members["size"].max(), np.int64),
        np.empty(room if inputs.keep_all or inputs.purpose != Purpose.LAUNCHES else len(members), VERDICT),
    )
    members["wrong_bytes"] = 0
    follow(contents, Workspace(left, right, result, seen, verdicts), inputs)
    if counts["full"]:
        return Full(counts["full"])
    return Provenance(contents.nodes[: counts["nodes"]], members, verdicts[: counts["verdicts"]])


def _members(launches: list[Launch], cells: Cells) -> tuple[NDArray[LaunchRecord], Parts]:
    """A record for each launch, and the parts of all their claims: each claim's sorted by rank and offset."""
    all_parts, total = [np.empty(0, PART)], 0
    bounds: dict[int, list[int]] = {}
    numbers: dict[Operation, int] = {}
    spans, figures = [], []
    for launch in launches:
        operation: Operation = launch.operation
        size = len(operation.ranks)
        if id(operation.parts) not in bounds and operation.parts is not None:
            parts = operation.parts[operation.parts["count"] > 0]
            parts = parts[np.lexsort((parts["offset"], parts["rank"]))]
            bounds[id(operation.parts)] = (total + parts["rank"].searchsorted(np.arange(EVERY_RANK, size + 1))).tolist()
            all_parts.append(parts)
            total += len(parts)
        ends = [
            end for each in (launch.input, launch.output, launch.scratch) for end in (each.address, each.size_bytes)
        ]
        bound = bounds.get(id(operation.parts))
        shared, own = (bound[:2], bound[launch.member + 1 : launch.member + 3]) if bound else ([0, 0], [0, 0])
        spans.append((*ends, *shared, *own))
        element, keeps_input = operation.element, operation.keeps_input and bound is not None
        number = numbers.setdefault(operation, len(numbers))
        figures.append(
            (
                number,
                launch.member,
                size,
                element.size_bytes,
                element.code,
                operation.op,
                operation.divisor,
                launch.borrowed,
                keeps_input,
                0,
            )
        )
    columns = np.array(spans, np.int64)
    columns[:, 1:6:2] += columns[:, 0:6:2]
    columns[:, :6] = cells.edges.searchsorted(columns[:, :6])
    members = np.hstack((columns, np.array(figures, np.int64))).view(MEMBER).ravel()
    parts = np.concatenate([each.view(np.int64) for each in all_parts]).view(PART)
    _require_inside(launches, members, parts)
    return members, parts


def _require_inside(launches: list[Launch], members: NDArray[LaunchRecord], parts: Parts) -> None:
    """Compiled code trusts a claim to stay inside the outputs, and not to cover a range twice."""
    starts, ends = parts["offset"], parts["offset"] + parts["count"]
    overlaps = np.concatenate(([0], np.cumsum(starts[1:] < ends[:-1])))
    counts = np.array([launch.output.count for launch in launches])
    for first, end in (members["shared"].T, members["own"].T):
        claimed = np.flatnonzero(first < end)
        first, last = first[claimed], end[claimed] - 1
        wrong = (starts[first] < 0) | (ends[last] > counts[claimed]) | (overlaps[first] != overlaps[last])
        for launch in (launches[place] for place in claimed[wrong]):
            raise UsageError(f"the claim of {launch.operation.name} overlaps itself or overruns {launch.output}")
