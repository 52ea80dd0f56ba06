"""race: in the order that ran, something wrote to a folded collective's buffers while it was using them.

In full, that shows as a wrong result. A folded collective has no tasks whose data could be followed.
"""

import numpy as np
from numpy.typing import NDArray

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.jit import inline, kernel
from ...scheduler.state import Outcome, Steps
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import Kind, is_move
from ...scheduler.table.records import Int64, Ints, Record, layout
from ...scheduler.table.rows import NONE, Mode, Rows, Touches

_HELP = "an operation uses its buffers until `work.wait()`; wait for it first"


class Use(Record):
    """A range that a folded collective uses. `latest_ps` is the last end so far among its region's uses."""

    task: Int64
    address: Int64
    size_bytes: Int64
    start_ps: Int64
    end_ps: Int64
    latest_ps: Int64


_USE = layout(Use)


@inline
def _user_of(uses: NDArray[Use], starts: Ints, steps: Steps, task: int, address: int, size_bytes: int) -> int:
    """The folded task that was using a range when a write to it ended, or NONE."""
    first, end = starts[region_of(address)], starts[region_of(address) + 1]
    if first == end or steps[task].outcome != Outcome.DONE:
        return NONE
    time_ps, place = steps[task].end_ps, first
    while place < end:
        middle = (place + end) // 2
        place, end = (middle + 1, end) if uses[middle].start_ps < time_ps else (place, middle)
    while place > first and uses[place - 1].latest_ps >= time_ps:
        place -= 1
        use = uses[place]
        overlaps = use.address < address + size_bytes and address < use.address + use.size_bytes
        if overlaps and use.task != task and use.end_ps > time_ps:
            return int(use.task)
    return NONE


@kernel
def _first_clash(uses: NDArray[Use], starts: Ints, rows: Rows, steps: Steps, touches: Touches) -> tuple[int, int]:
    """`uses` are by region and start, and `starts` has each region's first. Returns a write and a folded task."""
    for place in range(len(uses)):
        use, is_first = uses[place], place == starts[region_of(uses[place].address)]
        use.latest_ps = use.end_ps if is_first else max(use.end_ps, uses[place - 1].latest_ps)
    for touch in touches:
        if touch.mode == Mode.WRITE:
            user = _user_of(uses, starts, steps, touch.task, touch.address, touch.size_bytes)
            if user != NONE:
                return touch.task, user
    for task in range(len(rows)):
        row = rows[task]
        if is_move(row.kind):
            user = _user_of(uses, starts, steps, task, row.dst, row.amount)
            if user != NONE:
                return task, user
    return NONE, NONE


def buffers_in_use(execution: Execution) -> list[Finding]:
    table, rows, steps = execution.table, execution.rows, execution.steps
    if not table.folded:
        return []
    touches = table.final_touches
    # What is queued inline has no stream beside it but those of other collectives, which are looked at here.
    is_apart = rows["kind"] == Kind.FOLDED
    is_apart[is_apart] = np.array(table.stream_numbers, bool)[rows["stream"][is_apart]]
    used = touches[is_apart[touches["task"]]]
    uses = np.zeros(len(used), _USE)
    for name in ("task", "address", "size_bytes"):
        uses[name] = used[name]
    uses["start_ps"], uses["end_ps"] = steps["start_ps"][used["task"]], steps["end_ps"][used["task"]]
    uses = uses[np.lexsort((uses["start_ps"], region_of(uses["address"])))]
    starts = region_of(uses["address"]).searchsorted(np.arange(len(table.regions) + 1))
    write, user = _first_clash(uses, starts, rows, steps, touches)
    if write == NONE:
        return []
    what = f"rank {execution.rank(write)}'s {execution.describe(write)}"
    message = f"{what} wrote to a buffer while the {execution.describe(user)} was using it"
    return [execution.finding("race", message, [write, user], help=_HELP)]
