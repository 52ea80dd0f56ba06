"""Finds the conflicting accesses that the happens-before graph does not order."""

from typing import NamedTuple

import numpy as np

from ...devices.elements import ELEMENT_TYPES
from ...devices.errors import Undecidable
from ...scheduler.execution import Execution
from ...scheduler.ranges import expand_ranges
from ...scheduler.state import Outcome
from ...scheduler.table.addresses import region_of
from ...scheduler.table.kinds import PACKET_READS, Kind, is_data_wait
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE, Mode
from ..causes import MOST_CASES
from ..order.deliveries import deliveries_of
from ..order.graph import Graph
from ..order.reach import Answer
from .buffer_lifetime import operation_pairs
from .cells import Cells
from .conflicts import ENTRY, GROUPS, TOTALS, VISIT, Conflicts, Owners, Why, list_conflicts
from .repeats import empty_repeats
from .visibility import Visibility, has_relaxed_signals

_MAX_PAIRS = 2**29


class Race(NamedTuple):
    """Two tasks that nothing orders, and a cell that they share."""

    early: int
    late: int
    cell: int
    why: Why

    @property
    def tasks(self) -> tuple[int, int]:
        return self.early, self.late

    def boundary_and_access(self, execution: Execution) -> tuple[int, int]:
        """For borrowed memory: the launch's begin or end, and the task that touches it."""
        return self.tasks if execution.kind(self.early) in (Kind.BEGIN, Kind.END) else (self.late, self.early)


class Races(NamedTuple):
    races: list[Race]
    #: Two floating-point atomic reduces into the same elements that nothing orders, if there are any.
    unordered_atomics: tuple[int, int] | None
    #: Only for a program with relaxed signals.
    visibility: Visibility | None


def find_races(execution: Execution, cells: Cells, graph: Graph, unjoined: Ints) -> Races:
    pairs = _conflicts(execution, cells)
    if (inner := operation_pairs(execution, cells)).size:
        pairs = np.hstack((pairs, inner))
    atomic = pairs[3] == Why.ATOMIC
    atomics = pairs[:2, :0]
    if atomic.any():
        floats = [element.code for element in ELEMENT_TYPES if element.is_float]
        atomics = pairs[:2, atomic & np.isin(execution.rows["element"][pairs[1]], floats)]
        atomics, pairs = atomics[:, graph.answers(*atomics, enough=1) == Answer.NO], pairs[:, ~atomic]
    found = pairs[:, graph.answers(pairs[0], pairs[1], enough=MOST_CASES) == Answer.NO]
    # A stream that outlives its launch also touches the launch's memory too late. That is reported already.
    unjoined_streams = {(execution.stream(task), execution.rank(task)) for task in unjoined[0].tolist()}
    firsts = map(Race._make, found.T[np.argsort(found[3], kind="stable")[:MOST_CASES]].tolist())
    cases = [race for race in firsts if race.why == Why.CONFLICT or not _is_overrun(execution, race, unjoined_streams)]
    visibility = Visibility(execution, graph) if has_relaxed_signals(execution) else None
    if visibility:
        cases += _rival_updates(execution, cells, graph)
        cases += _stale_waits(execution, cells, graph, visibility) + _unseen_writes(execution, cells, visibility)
    return Races(cases, tuple(atomics[:, 0].tolist()) if atomics.size else None, visibility)


def _as_races(pairs: Ints, why: Why) -> list[Race]:
    return [Race(early, late, cell, why) for early, late, cell in pairs[:3, :MOST_CASES].T.tolist()]


def _rival_updates(execution: Execution, cells: Cells, graph: Graph) -> list[Race]:
    early, late, addresses, _ = deliveries_of(execution).rivals
    pairs = np.array((early, late, cells.edges.searchsorted(addresses, "right") - 1))
    return _as_races(pairs[:, ~graph.ordered(early, late)], Why.CONFLICT)


def _stale_waits(execution: Execution, cells: Cells, graph: Graph, visibility: Visibility) -> list[Race]:
    writes, waits, addresses, ends = deliveries_of(execution).stale
    pairs = np.array((writes, waits, cells.edges.searchsorted(addresses, "right") - 1))
    ordered, previous = graph.ordered_before_start(writes, waits), execution.steps["previous"][waits]
    doubtful = np.flatnonzero(ordered & (previous != NONE) & ~visibility.graph.ordered_before_start(writes, waits))
    unseen = doubtful[visibility.unseen(writes[doubtful], previous[doubtful], addresses[doubtful], ends[doubtful])]
    return _as_races(pairs[:, ~ordered], Why.STALE) + _as_races(pairs[:, unseen], Why.UNSEEN)


def _unseen_writes(execution: Execution, cells: Cells, visibility: Visibility) -> list[Race]:
    pairs, kinds = _conflicts(execution, cells, from_writes=True), execution.rows["kind"]
    pairs = pairs[:, (pairs[3] != Why.ATOMIC) & (kinds[pairs[0]] != Kind.BEGIN) & ~is_data_wait(kinds[pairs[1]])]
    # Packets that a read has waited for are visible to it. Its destination is like any other.
    reads, addresses = execution.rows[pairs[1]], cells.edges[pairs[2]]
    in_destination = (reads["dst"] <= addresses) & (addresses < reads["dst"] + reads["amount"])
    pairs = pairs[:, ~np.isin(reads["kind"], PACKET_READS) | in_destination]
    ranges = _shared_range(execution, cells, pairs)
    return _as_races(pairs[:, visibility.unseen(pairs[0], pairs[1], *ranges)], Why.UNSEEN)


def _shared_range(execution: Execution, cells: Cells, pairs: Ints) -> Ints:
    """Two rows: for each pair, the addresses between which lies all that the first task writes and the second uses.

    Packets count where they lie in their window, which is what a wait covers, and not where their payload is kept.
    """
    payloads = [mailbox.payload.region.id for mailbox in execution.table.mailboxes.values() if mailbox.payload]
    is_payload = np.isin(region_of(cells.edges), payloads)
    writers, places = expand_ranges(*(cells.starts[pairs[0] - cells.first_task + each] for each in (0, 1)))
    is_write = cells.accesses["mode"][places] != Mode.READ
    writers, written = writers[is_write], cells.accesses[places[is_write]]
    owners, used = expand_ranges(*(cells.starts[pairs[1, writers] - cells.first_task + each] for each in (0, 1)))
    firsts = np.maximum(written["first"][owners], cells.accesses["first"][used])
    ends = np.minimum(written["end"][owners], cells.accesses["end"][used])
    shared = (firsts < ends) & ~is_payload[firsts]
    bounds = np.where(is_payload[pairs[2]], [[len(cells.edges) - 1], [0]], pairs[2])
    np.minimum.at(bounds[0], writers[owners][shared], firsts[shared])
    np.maximum.at(bounds[1], writers[owners][shared], ends[shared])
    addresses: Ints = cells.edges[bounds]
    return addresses


def _conflicts(execution: Execution, cells: Cells, *, from_writes: bool = False) -> Ints:
    of_region = np.full(len(execution.table.regions), NONE, np.int32)
    by_rank: list[list[int]] = [[NONE] for _ in range(execution.topology.size)]
    for launch in execution.launches:
        if launch.borrowed:
            rank = launch.input.rank
            of_region[[launch.input.region.id, launch.output.region.id, launch.scratch.region.id]] = rank
            by_rank[rank] += [
                t for t in (launch.begin, launch.end) if t != NONE and execution.outcome(t) == Outcome.DONE
            ]
    boundaries = np.array([*(task for tasks in by_rank for task in tasks), NONE], np.int32)
    room, stream_ranks = 4 * len(cells.accesses) + len(cells.edges) + 2, execution.stream_ranks
    while room < _MAX_PAIRS:
        next_boundary, visits = np.flatnonzero(boundaries == NONE)[:-1] + 1, np.zeros((len(stream_ranks), 2), VISIT)
        owners = Owners(of_region, boundaries, next_boundary, stream_ranks, visits)
        totals, pairs = np.zeros(1, TOTALS), np.empty((4, room), np.int32)
        totals["from_writes"] = from_writes
        seen = empty_repeats(cells.accesses["end"] - cells.accesses["first"], len(cells.edges))
        found = Conflicts(totals, pairs, np.zeros(len(cells.edges), GROUPS), np.empty(room, ENTRY), seen)
        list_conflicts(execution.rows, execution.steps, execution.order, cells, owners, found)
        if not totals[0]["full"]:
            return pairs[:, : totals[0]["pairs"]]
        room *= 4
    raise Undecidable(f"more than {_MAX_PAIRS:,} pairs of tasks share memory, too many to check; use fewer ranks")


def _is_overrun(execution: Execution, race: Race, unjoined_streams: set[tuple[int, int]]) -> bool:
    boundary, task = race.boundary_and_access(execution)
    same_launch = execution.launch_number(boundary) == execution.launch_number(task)
    own_begin = same_launch and execution.kind(boundary) == Kind.BEGIN
    return not own_begin and (execution.stream(task), execution.rank(boundary)) in unjoined_streams
