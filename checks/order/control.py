"""Refuses a program whose control depends on the order of one run: `check` cannot speak for the others."""

import bisect
import functools
import itertools
from typing import NoReturn

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.state import Outcome
from ...scheduler.table.entries import HostWait
from ...scheduler.table.kinds import Kind, is_move, is_signal
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE
from ...scheduler.table.sites import Site
from ..refusal import refuse_at
from .graph import Graph
from .signal_history import by_stream


def _refuse(site: Site, why: str) -> NoReturn:
    refuse_at(site, f"{why}, so what runs depends on order, and check cannot decide it")


def require_fixed_control(execution: Execution, graph: Graph) -> None:
    for site, why in execution.order_dependent:
        _refuse(execution.table.sites[site], why)
    if execution.queries:
        _require_ordered_queries(execution, graph)
    if any(action.name == "switch" for action in execution.table.actions):
        _require_ordered_switches(execution, graph)


def _require_ordered_switches(execution: Execution, graph: Graph) -> None:
    rows, order = execution.rows, execution.order
    settings: dict[int, list[tuple[int, bool]]] = {}
    for switch in order[rows["kind"][order] == Kind.SWITCH].tolist():
        taken = execution.table.actions[rows[switch]["ref"]].values
        settings.setdefault(int(rows[switch]["dst"]), []).append((switch, not taken))
        settings.setdefault(execution.stream(switch), []).append((switch, taken))
    for stream, history in settings.items():
        switches = [switch for switch, _ in history]
        changes = len({disabled for _, disabled in history}) > 1
        if changes and not graph.ordered(switches[:-1], switches[1:]).all():
            _refuse(execution.site(switches[0]), "nothing orders this switch with another of the same stream")
        from_others = [
            switch
            for (_, was), (switch, now) in itertools.pairwise([(NONE, False), *history])
            if was != now and execution.stream(switch) != stream
        ]
        if from_others:
            _require_ordered_with(execution, graph, np.array(from_others), stream)


def _require_ordered_queries(execution: Execution, graph: Graph) -> None:
    """Each record and reset of the event must be before the host's last wait, or be queued by that host afterwards."""
    host_waits: dict[int | None, list[HostWait]] = {}
    for wait in execution.table.host_waits:
        host_waits.setdefault(wait.queuer, []).append(wait)

    @functools.cache
    def updates_of(event: int) -> list[list[int]]:
        tasks = execution.tasks_on(event)
        return [each.tolist() for each in by_stream(execution, tasks[execution.rows["kind"][tasks] != Kind.EVENT_WAIT])]

    pairs = []
    for query in execution.queries:
        rank = query.host.rank if query.host else None
        waits = host_waits.get(rank, [])
        passed = bisect.bisect_right(waits, query.rows, key=lambda wait: wait.first_row)
        for updates in updates_of(query.event):
            is_own = execution.queuer(updates[0]) == rank
            # A stream's last update stands for its earlier ones.
            if count := bisect.bisect_left(updates, query.rows) if is_own else len(updates):
                pairs.append((updates[count - 1], waits[passed - 1].task if passed else NONE, query.site))
    early, late, sites = np.array(pairs, np.int64).reshape(-1, 3).T
    ordered = late != NONE
    ordered[ordered] = graph.ordered(early[ordered], late[ordered])
    for site in sites[~ordered][:1].tolist():
        _refuse(execution.table.sites[site], "nothing orders this query with the event's records and resets")


def _require_ordered_with(execution: Execution, graph: Graph, switches: Ints, stream: int) -> None:
    """Each task that the stream could skip must be wholly before a switch, or be reached only after it."""
    rows, positions = execution.rows, execution.steps["position"]
    tasks = np.flatnonzero((rows["stream"] == stream) & (execution.steps["outcome"] != Outcome.QUEUED))
    tasks = tasks[is_move(rows["kind"][tasks]) | is_signal(rows["kind"][tasks])]
    done, unfinished = tasks[positions[tasks] != NONE], tasks[positions[tasks] == NONE]
    places = positions[done].searchsorted(positions[switches])
    last = np.append(NONE, done)[places]
    first = np.minimum(np.append(done, len(rows))[places], unfinished.min(initial=len(rows)))
    has_last, has_first, ordered = last != NONE, first < len(rows), np.ones(len(switches), bool)
    ordered[has_last] = graph.ordered(last[has_last], switches[has_last])
    ordered[has_first] &= graph.ordered_before_start(switches[has_first], first[has_first])
    for switch in switches[~ordered][:1].tolist():
        _refuse(execution.site(switch), "nothing orders this switch with the tasks of its target")
