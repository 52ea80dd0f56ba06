"""The critical path: from the task that ended last, back through whatever each task had to wait for."""

from typing import NamedTuple

import numpy as np

from ..scheduler.execution import Execution
from ..scheduler.gates import activations, host_gates, last_before
from ..scheduler.state import Outcome
from ..scheduler.table.kinds import Kind, Option, is_wait
from ..scheduler.table.records import Ints
from ..scheduler.table.rows import NONE
from .costs import Costs

PARTS = ("latency", "transfer", "compute", "contention", "waiting")
# Sharing rounds a flow's end to whole ps, which is not contention.
_ROUNDING_PS = 2


class CriticalPath(NamedTuple):
    """Each task answers for the time from the end of the one before it on the path, up to its own end."""

    tasks: Ints
    #: One row for each of `PARTS`, and one column for each task.
    parts_ps: Ints


def critical_path(execution: Execution, costs: Costs) -> CriticalPath:
    before, path = _predecessors(execution, costs).data, []
    task = _last_task(execution)
    while task >= execution.first_task:
        path.append(task)
        task = before[task]
    tasks = np.array(path[::-1], np.int64)
    # A wait clears its bit before it has paid for doing so, so a blocking record behind it can end first.
    until_ps = np.minimum.accumulate(execution.steps["end_ps"][tasks][::-1])[::-1]
    return CriticalPath(tasks, _split(execution, costs, tasks, np.diff(until_ps, prepend=execution.started_ps)))


def _last_task(execution: Execution) -> int:
    steps, first = execution.steps, execution.first_task
    ended = first + np.flatnonzero(
        (steps["end_ps"][first:] == execution.end_ps) & (steps["outcome"][first:] >= Outcome.DONE)
    )
    ties = execution.timeline.streams["tie"][execution.rows["stream"][ended]]
    return int(ended[np.lexsort((-ended, ties))[0]]) if len(ended) else NONE


def _predecessors(execution: Execution, costs: Costs) -> Ints:
    """For each task, the one whose end let it go on. Where two ended together, the one on its own stream."""
    steps, kinds = execution.steps, execution.rows["kind"]
    end_ps = np.append(steps["end_ps"], NONE)
    before, done = steps["previous"].copy(), steps["outcome"] == Outcome.DONE
    late = np.flatnonzero(done & (steps["start_ps"] > end_ps[before]))
    for gates in (host_gates(execution, late), activations(execution, late)):
        binding = (end_ps[gates] > end_ps[before[late]]) & (end_ps[gates] <= steps["start_ps"][late])
        before[late[binding]] = gates[binding]
    blocked = done & is_wait(kinds) & (end_ps[steps["cause"]] > steps["start_ps"])
    before[blocked] = steps["cause"][blocked]
    folded = np.flatnonzero(done & (kinds == Kind.FOLDED))
    folded = folded[steps["start_ps"][steps["cause"][folded]] > steps["start_ps"][folded]]
    before[folded] = before[steps["cause"][folded]]
    records = np.flatnonzero(done & (kinds == Kind.RECORD) & (execution.rows["options"] & Option.BLOCKING != 0))
    held = records[end_ps[records] - steps["start_ps"][records] > costs.tasks["latency_ps"][records]]
    waits = last_before(execution, Kind.WAIT, held, execution.rows["ref"][held])
    cleared = end_ps[waits] - _wait_ps(execution) == end_ps[held]
    before[held[cleared]] = waits[cleared]
    return before


def _wait_ps(execution: Execution) -> int:
    return int(execution.timeline.state.fabric.device[0]["wait_ps"])


def _split(execution: Execution, costs: Costs, tasks: Ints, lengths_ps: Ints) -> Ints:
    rows, steps, cost = execution.rows.take(tasks), execution.steps.take(tasks), costs.tasks.take(tasks)
    kinds, done = rows["kind"], steps["outcome"] == Outcome.DONE
    ran_ps = np.minimum(lengths_ps, steps["end_ps"] - steps["start_ps"]) * done
    # A sleep that the user asked for is waiting. Any more that it cost is the machine's.
    priced_ps = cost["latency_ps"] - np.where(done & (kinds == Kind.SLEEP), rows["amount"], 0)
    latency_ps = np.clip(np.where(is_wait(kinds), _wait_ps(execution), priced_ps), 0, ran_ps)
    flowing_ps = (ran_ps - latency_ps) * cost["has_links"]
    contention_ps = np.where(flowing_ps - cost["alone_ps"] > _ROUNDING_PS, flowing_ps - cost["alone_ps"], 0)
    work_ps, computes = flowing_ps - contention_ps, kinds == Kind.COMPUTE
    return np.array(
        [latency_ps, work_ps * ~computes, work_ps * computes, contention_ps, lengths_ps - latency_ps - flowing_ps]
    )


def wait_for_members_ps(execution: Execution, tasks: Ints) -> Ints:
    """For how long each folded task of a timed run waited for the last member to arrive. It is 0 for all others."""
    waited_ps, steps = np.zeros(len(tasks), np.int64), execution.steps
    if execution.table.folded and execution.timeline.timed:
        folded = (execution.rows["kind"][tasks] == Kind.FOLDED) & (steps["outcome"][tasks] == Outcome.DONE)
        start_ps, end_ps = steps["start_ps"][tasks[folded]], steps["end_ps"][tasks[folded]]
        waited_ps[folded] = np.clip(steps["start_ps"][steps["cause"][tasks[folded]]], start_ps, end_ps) - start_ps
    return waited_ps
