"""What each task would have cost on an empty machine, and for how long groups of tasks kept something busy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..scheduler.engine.costs import route_bytes, route_task
from ..scheduler.engine.tracks import route_track
from ..scheduler.execution import Execution
from ..scheduler.jit import inline, kernel
from ..scheduler.network.room import emptied, with_room
from ..scheduler.network.state import Link, Network
from ..scheduler.state import Outcome, State
from ..scheduler.table.kinds import Kind, has_bytes, has_peer, is_wait
from ..scheduler.table.records import Bool, Float64, Int64, Ints, Record, layout
from ..scheduler.table.rows import NEVER_PS, NONE, Row, Rows


class TaskCost(Record):
    latency_ps: Int64
    alone_ps: Int64  # on the task's links, if it had them to itself
    has_links: Bool


class LinkLoad(Record):
    carried: Float64  # what its capacity is spent on: more than `size_bytes` if transfers are not efficient
    size_bytes: Float64
    busy_ps: Int64
    busy_since_ps: Int64


_COST, _LOAD = layout(TaskCost), layout(LinkLoad)


class Costs(NamedTuple):
    #: The tasks that ran to their ends and are not waits, in the order in which they ended.
    worked: Ints
    #: One for each row of the table; zeros for tasks that are not in `worked`.
    tasks: NDArray[TaskCost]
    #: The links that they crossed, and what they put on each.
    links: NDArray[Link]
    loads: NDArray[LinkLoad]


@kernel
def _price_all(state: State, tasks: Ints, costs: NDArray[TaskCost], loads: NDArray[LinkLoad]) -> None:
    """The last task to end comes first, so that a link's busy time grows at one end only."""
    for task in tasks[::-1]:
        row, cost, step = state.rows[task], costs[task], state.steps[task]
        flow, rate = state.network.flows[row.stream], np.inf
        flow.hops = 0
        cost.latency_ps = route_task(state, row.stream, row)
        at, start_ps = flow.first_hop, step.start_ps + cost.latency_ps
        for _ in range(flow.hops):
            hop = state.network.hops[at]
            load, at = loads[hop.link], hop.onward
            rate = min(rate, state.network.links[hop.link].capacity / hop.share)
            since_ps = load.busy_since_ps if load.carried else NEVER_PS
            load.busy_ps += max(min(step.end_ps, since_ps) - start_ps, 0)
            load.busy_since_ps = min(since_ps, start_ps)
            load.carried += flow.left * hop.share
            load.size_bytes += row.amount * hop.share if has_bytes(row.kind) else 0
        if flow.hops:
            cost.alone_ps, cost.has_links = int(min(flow.left / rate + 0.5, NEVER_PS)), True


@inline
def _load_route(network: Network, stream: int, row: Row, launches: int, loads: NDArray[LinkLoad]) -> None:
    """Tracks keep no times, so a link counts as busy with them for as long as their bytes need at its full rate."""
    flow = network.flows[stream]
    at = flow.first_hop
    for _ in range(flow.hops):
        hop = network.hops[at]
        load, at, times = loads[hop.link], hop.onward, hop.share * launches
        load.carried += flow.left * times
        load.size_bytes += row.amount * times
        load.busy_ps += int(flow.left * times / network.links[hop.link].capacity)


@kernel
def _price_traffic(state: State, number: int, rows: Rows, period: int, loads: NDArray[LinkLoad]) -> None:
    group = state.folds.groups[number]
    members, spare = state.folds.members[group.first_member :], state.folds.groups[0].gate
    for origin in range(0, group.size, period):
        for row in rows:
            peer = members[(origin + row.ref) % group.size]
            route_bytes(state, spare, members[origin + row.stream].rank, peer.rank, row)
            _load_route(state.network, spare, row, group.launches, loads)


@kernel
def _price_folded(state: State, groups: int, loads: NDArray[LinkLoad]) -> None:
    folds = state.folds
    for group in folds.groups[:groups]:
        for track in folds.tracks[folds.members[group.first_member].first_track : group.gate]:
            for row in folds.rows[track.first_row : track.end_row]:
                if has_peer(row.kind):
                    route_track(state, folds.groups[0].gate, track, row)
                    _load_route(state.network, folds.groups[0].gate, row, group.launches, loads)


def price_again(execution: Execution) -> Costs:
    """Put every task through the timeline's own costs, on a spare network."""
    order, state = execution.order, execution.timeline.state
    worked = order[(execution.steps["outcome"][order] == Outcome.DONE) & ~is_wait(execution.rows["kind"][order])]
    network = emptied(state.network, execution.timeline.wiring)
    folded = execution.table.folded
    traffic = {number: each.schedule.traffic() for number, each in enumerate(folded) if each.schedule.traffic}
    if traffic:
        transfers = sum(len(sent.rows) * len(folded[number].ranks) // sent.period for number, sent in traffic.items())
        tasks = len(execution.rows) + execution.table.folded_transfers + transfers
        network = with_room(network, execution.timeline.wiring, tasks, len(network.flows))
    costs, loads = np.zeros(len(execution.rows), _COST), np.zeros(len(network.links), _LOAD)
    _price_all(state._replace(network=network), worked, costs, loads)
    for number, sent in traffic.items():
        _price_traffic(state._replace(network=network), number, sent.rows, sent.period, loads)
    if folded:
        _price_folded(state._replace(network=network), len(folded), loads)
        _price_folded_tasks(execution, worked[execution.rows["kind"][worked] == Kind.FOLDED], costs)
    # The cost of waiting for the host depends on when it starts.
    awaits = worked[execution.rows["kind"][worked] == Kind.AWAIT_HOST]
    costs["latency_ps"][awaits] = execution.steps["end_ps"][awaits] - execution.steps["start_ps"][awaits]
    slots = slice(1, network.tally[0]["links"] + 1)
    crossed = network.links["key"][slots] != NONE
    return Costs(worked, costs, network.links[slots][crossed], loads[slots][crossed])


def _price_folded_tasks(execution: Execution, tasks: Ints, costs: NDArray[TaskCost]) -> None:
    """From the last arrival on, each counts as a transfer. The quickest launch of its group stands for it alone."""
    steps, members = execution.steps, execution.rows["ref"][tasks]
    taken_ps = steps["end_ps"][tasks] - steps["start_ps"][steps["cause"][tasks]] - costs["latency_ps"][tasks]
    least_ps = np.full(execution.table.folded_members, NEVER_PS)
    np.minimum.at(least_ps, members, taken_ps)
    costs["alone_ps"][tasks], costs["has_links"][tasks] = least_ps[members], True


@kernel
def _cover(groups: Ints, start_ps: Ints, end_ps: Ints, earliest_ps: Ints, covered: Ints) -> None:
    for place in range(len(groups) - 1, -1, -1):
        group = groups[place]
        covered[group] += max(min(end_ps[place], earliest_ps[group]) - start_ps[place], 0)
        earliest_ps[group] = min(earliest_ps[group], start_ps[place])


def covered_ps(groups: Ints, start_ps: Ints, end_ps: Ints, size: int) -> Ints:
    """For each of `size` groups, the length of the union of its intervals, which must be sorted by their ends."""
    covered = np.zeros(size, np.int64)
    _cover(groups.astype(np.int64), start_ps, end_ps, np.full(size, NEVER_PS), covered)
    return covered
