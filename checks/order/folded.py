"""No member's part in a folded collective ends before every member's has begun, unless it is a rooted one."""

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE


def folded_call_at(execution: Execution, task: int) -> str | None:
    """For a task that is a folded collective, or one of its two ends: the name of its algorithm."""
    if execution.table.folded:
        kind, step = execution.kind(task), execution.steps[task]
        side = "next" if kind in (Kind.BEGIN, Kind.EVENT_WAIT) else "previous"
        middle = step[side] if kind in (Kind.BEGIN, Kind.EVENT_WAIT, Kind.END, Kind.EVENT_RECORD) else task
        if middle != NONE and execution.kind(middle) == Kind.FOLDED:
            return execution.table.folded_of(int(execution.rows[middle]["ref"])).name
    return None


def folded_edges(execution: Execution) -> Ints:
    """Two rows, sources and targets. They meet in a hub: the FOLDED task of the launch that completed first.

    They run from the members' begins to their ends. Those touch the buffers too, so the hub hides no race.
    """
    if not execution.table.folded:
        return np.empty((2, 0), np.int32)
    order, steps = execution.order, execution.steps
    tasks = order[execution.rows["kind"][order] == Kind.FOLDED]
    folded = execution.table.folded
    is_rooted = np.repeat([each.schedule.is_rooted for each in folded], [len(each.ranks) for each in folded])
    tasks = tasks[~is_rooted[execution.rows["ref"][tasks]]]
    # The members of one launch have one cause: the last of them to arrive.
    _, firsts, launches = np.unique(steps["cause"][tasks], return_index=True, return_inverse=True)
    hubs, begins, ends = tasks[firsts][launches], steps["previous"][tasks], steps["next"][tasks]
    others = (hubs != tasks) & (begins != NONE) & (ends != NONE)
    return np.hstack(((begins[others], hubs[others]), (hubs[others], ends[others]))).astype(np.int32)
