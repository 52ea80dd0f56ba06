"""Matches the ranks' nodes into operations, and chooses the order in which each rank queues its nodes.

An operation is a collective, a message, or one node that does not communicate. A *series* is the operations that run
one at a time: a rank's lane, a group's collectives, or the messages with the same ends and tag. A member's nth node in
a series meets the nth of each other member.

A graph leaves independent nodes in any order, and a stream needs one. All the ranks' orders are cut from a single one,
so they conflict only if the graphs leave no way out. It is a list schedule: a series takes its ready operation with the
lowest id, as in ASTRA-sim. The times here are guesses that only decide the order; the timeline does the timing.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ....devices.topology import Topology
from ....scheduler.table.records import Bools, Ints
from ....scheduler.table.rows import NONE
from .folder import Trace
from .guesses import moved_bytes, own_times_us, ring_bytes_per_us
from .list_schedule import LATEST_US, start_turns
from .nodes import Work
from .process_groups import Members


class _Series(NamedTuple):
    #: For each rank, its nodes' operations. They are numbered series after series.
    operations: list[Ints]
    #: For each rank, the series of each of its works.
    of_works: list[dict[int, int]]
    #: For each series, how many operations it has, and the ranks that must take part in each.
    lengths: Ints
    ranks: list[Members]

    @property
    def sizes(self) -> Ints:
        return np.array([len(each) for each in self.ranks])


class Schedule:
    def __init__(self, trace: Trace, topology: Topology) -> None:
        self._trace, series = trace, _series(trace)
        #: For each rank, its nodes' operations.
        self.operations = series.operations
        members = np.bincount(np.concatenate(series.operations))
        is_whole = members == np.repeat(series.sizes, series.lengths)
        self._turns = start_turns(series.lengths, self._guesses_us(series, topology), *self._edges(series, is_whole))
        #: For each operation: whether all its ranks have it and can reach it, and whether they differ in `comm_size`.
        self.can_run: Bools = is_whole & (self._turns != NONE)
        self.sizes_differ = np.zeros(len(members), bool)
        #: The names, such as "all_to_all", of those that do.
        self.with_sizes_that_differ: set[str] = set()
        #: For an all-to-all whose members send different amounts, which is no fault: each member's `comm_size`.
        self.uneven_sizes: dict[int, list[int]] = {}
        self._compare_sizes(is_whole)

    def order(self, rank: int) -> Ints:
        """The places of all its nodes. Those that are stuck come last, and the checks will say why."""
        by_id = self._trace.graphs[rank].order
        turns = self._turns[self.operations[rank][by_id]]
        return by_id[np.argsort(np.where(turns == NONE, len(self._turns), turns), kind="stable")]

    def _guesses_us(self, series: _Series, topology: Topology) -> Ints:
        trace, groups = self._trace, list(dict.fromkeys(ranks for ranks in series.ranks if len(ranks) > 1))
        rates = dict(zip(groups, ring_bytes_per_us(groups, topology).tolist(), strict=True))
        transfers_us = np.zeros(len(trace.nodes.works))
        nodes_us, operations_us = own_times_us(trace.nodes, topology), np.zeros(series.lengths.sum())
        for rank, (file, operations) in enumerate(zip(trace.files, self.operations, strict=True)):
            for work, number in series.of_works[rank].items():
                ranks = series.ranks[number]
                transfers_us[work] = moved_bytes(trace.nodes.works[work], len(ranks)) / rates.get(ranks, np.inf)
            operations_us[operations] = nodes_us[file.numbers] + transfers_us[trace.works_of(rank)]
        return np.minimum(operations_us.round(), LATEST_US).astype(int)

    def _edges(self, series: _Series, is_whole: Bools) -> tuple[Ints, Ints]:
        """The graphs' own, and some that only keep an order of issue."""
        trace, earlier, later = self._trace, list[Ints](), list[Ints]()
        is_collective = np.array([bool(work.operation) and not work.is_message for work in trace.nodes.works])
        for rank, (operations, graph) in enumerate(zip(self.operations, trace.graphs, strict=True)):
            earlier.append(operations[graph.earlier])
            later.append(operations[graph.later])
            if trace.files[rank].is_recorded:  # the real run issued them in this order, which may be its fault
                issued = operations[graph.order[is_collective[trace.works_of(rank)[graph.order]]]]
                earlier.append(issued[:-1])
                later.append(issued[1:])
        # An operation that lacks a rank must not overtake those of its series that have them all.
        firsts = np.cumsum(series.lengths) - series.lengths
        follows = np.repeat(~np.logical_and.reduceat(is_whole, firsts), series.lengths)
        follows[firsts] = False
        chained = np.flatnonzero(follows).astype(np.int32)
        return np.concatenate([*earlier, chained - 1]), np.concatenate([*later, chained])

    def _compare_sizes(self, is_whole: Bools) -> None:
        works, ranks = self._trace.nodes.works, range(len(self.operations))
        sizes = np.array([work.size_bytes if work.operation else 0 for work in works])
        is_all_to_all = np.array([work.operation == "all_to_all" for work in works])
        seen, may_differ = np.full(len(is_whole), NONE), is_whole.copy()
        for rank in ranks:
            operations, own = self.operations[rank], self._trace.works_of(rank)
            self.sizes_differ[operations] |= (seen[operations] != NONE) & (seen[operations] != sizes[own])
            seen[operations] = sizes[own]
            may_differ[operations] &= is_all_to_all[own]
        for rank in ranks if self.sizes_differ.any() else ():
            operations, own = self.operations[rank], self._trace.works_of(rank)
            for place in np.flatnonzero(self.sizes_differ[operations]):
                operation, work = int(operations[place]), works[own[place]]
                self.with_sizes_that_differ.add(work.operation)
                if may_differ[operation]:
                    self.uneven_sizes.setdefault(operation, []).append(work.size_bytes)


def _series(trace: Trace) -> _Series:
    numbers: dict[tuple[Members, Hashable], int] = {}
    of_works, places = list[dict[int, int]](), list[tuple[Ints, Ints]]()
    for rank, graph in enumerate(trace.graphs):
        works, inverse = np.unique(trace.works_of(rank), return_inverse=True)
        keys = [_series_key(trace, rank, trace.nodes.works[work]) for work in works.tolist()]
        own = [numbers.setdefault(key, len(numbers)) for key in keys]
        of_works.append(dict(zip(works.tolist(), own, strict=True)))
        series: Ints = np.array(own, np.int32)[inverse]
        places.append((series, _turns_in_series(series, graph.order)))
    lengths = np.zeros(len(numbers), np.int32)
    for series, turns in places:
        np.maximum.at(lengths, series, turns + 1)
    firsts, ranks = (np.cumsum(lengths) - lengths).astype(np.int32), [members for members, _ in numbers]
    return _Series([firsts[series] + turns for series, turns in places], of_works, lengths, ranks)


def _series_key(trace: Trace, rank: int, work: Work) -> tuple[Members, Hashable]:
    """The ranks that take part in its series, and what tells that from their others."""
    if work.lane:
        return (rank,), work.lane
    if work.is_message:
        return ((rank, work.peer) if work.operation == "send" else (work.peer, rank)), work.tag
    return trace.groups[rank][work.group], f"group {work.group}"


def _turns_in_series(series: Ints, order: Ints) -> Ints:
    """For each of a rank's nodes, how many of its series come before it in `order`."""
    grouped = order[np.argsort(series[order], kind="stable")]
    turns = np.empty_like(series)
    turns[grouped] = np.arange(len(series)) - np.searchsorted(series[grouped], series[grouped])
    return turns
