"""Events under `check`: what a wait follows in every interleaving.

Each wait is assumed to follow the record that completed its event in this run. Where the graph does not confirm that,
the wait gets weaker edges and the graph is built again, until every edge holds.
"""

import itertools
from collections.abc import Callable

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.ranges import expand_ranges
from ...scheduler.state import Mark
from ...scheduler.table.kinds import ON_EVENT, Kind
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE
from ..refusal import refuse
from .doubts import Doubts
from .event_resets import Candidates, ResetHazards
from .graph import Graph
from .signal_history import by_stream, completed

#: Happens-before queries: so many, and so many more for each task.
_MAX_QUERIES, _MAX_QUERIES_PER_TASK = 4_000_000, 64


class EventOrder:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        #: For each event, its records and resets in the order that ran.
        self._updates: dict[int, list[int]] = {}
        #: For each wait: the tasks that it follows, and the resets that ran just before and just after it.
        self._follows: dict[int, list[int]] = {}
        self._between: dict[int, list[int]] = {}
        #: The edges to the waits for events that are recorded once and never reset, which are in none of those.
        self._sure_edges: Ints = np.empty((2, 0), np.int32)
        self._queries = 0
        self._candidates: dict[int, Candidates] = {}
        if execution.table.has_events:
            self._read()

    def _read(self) -> None:
        execution, rows = self._execution, self._execution.rows
        order = completed(execution, execution.order, ON_EVENT)
        order = self._without_one_shots(order[execution.steps["marks"][order] & Mark.DROP == 0])
        completer, last_reset, waits = dict[int, int](), dict[int, int](), dict[int, list[int]]()
        for task, kind, event in zip(
            order.tolist(), rows["kind"][order].tolist(), rows["ref"][order].tolist(), strict=True
        ):
            if kind == Kind.EVENT_WAIT:
                self._follows[task] = [completer[event]] if event in completer else []
                self._between[task] = [last_reset.get(event, NONE), NONE]
                waits.setdefault(event, []).append(task)
                continue
            self._updates.setdefault(event, []).append(task)
            if kind == Kind.EVENT_RECORD:
                completer.setdefault(event, task)
            else:
                completer.pop(event, None)
                last_reset[event] = task
                for wait in waits.pop(event, ()):
                    self._between[wait][1] = task

    def _without_one_shots(self, order: Ints) -> Ints:
        """A program's calls make two such events each, so millions of them are dealt with here at once."""
        rows, positions = self._execution.rows, self._execution.steps["position"]
        kinds, events, count = rows["kind"][order], rows["ref"][order], len(self._execution.table.signals)
        is_wait, is_record, records = kinds == Kind.EVENT_WAIT, kinds == Kind.EVENT_RECORD, np.full(count, NONE)
        records[events[is_record]] = order[is_record]
        is_one_shot = ((np.bincount(events[~is_wait], minlength=count) == 1) & (records != NONE))[events]
        edges = np.array((records[events[is_one_shot & is_wait]], order[is_one_shot & is_wait]))
        self._sure_edges = edges[:, positions[edges[0]] < positions[edges[1]]]
        others: Ints = order[~is_one_shot]
        return others

    @property
    def edges(self) -> Ints:
        edges = np.array([(task, wait) for wait, tasks in self._follows.items() for task in tasks], np.int64)
        return np.hstack((self._sure_edges, edges.reshape(-1, 2).T))

    def confirm(self, graph: Graph) -> bool:
        """Whether every edge holds. If not, some have been weakened."""
        before, self._candidates, self._queries = dict(self._follows), {}, 0
        if doubtful := self.doubtful(graph):
            self._examine(graph, np.array(doubtful))
        return before == self._follows

    def _budget(self, wait: int, queries: int) -> None:
        self._queries += queries
        self._execution.event_queries += queries
        if self._queries > _MAX_QUERIES + _MAX_QUERIES_PER_TASK * len(self._execution.order):
            refuse(self._execution, wait, "this event has too many unordered records and resets; try `rankloom stress`")

    def doubtful(self, graph: Graph) -> list[int]:
        """All waits but those whose event is updated in one order, and that lie between the same two resets."""
        if not self._follows:
            return []
        refs = self._execution.rows["ref"]
        chain = np.array([pair for each in self._updates.values() for pair in itertools.pairwise(each)], np.int32)
        chain = chain.reshape(-1, 2).T
        waits, (before, after) = np.array(list(self._between)), np.array(list(self._between.values())).T
        plain = ~np.isin(refs[waits], refs[chain[0, ~graph.ordered(*chain)]])
        plain[before != NONE] &= graph.ordered_before_start(before[before != NONE], waits[before != NONE])
        plain[after != NONE] &= graph.ordered(waits[after != NONE], after[after != NONE])
        return [int(wait) for wait in waits[~plain]]

    def _relevant_updates(self, graph: Graph, waits: Ints) -> tuple[Ints, Ints]:
        """Places in `waits`, each with an update that can matter to that wait; by wait, then in the order that ran.

        An update cannot matter if it follows the wait, or precedes a reset that the wait is sure to find done.
        """
        execution, positions = self._execution, self._execution.steps["position"]
        chains = [chain for each in self._updates.values() for chain in by_stream(execution, np.array(each))]
        updates, bounds = _joined(chains)
        is_reset, events = execution.rows["kind"][updates] == Kind.EVENT_RESET, execution.rows["ref"][updates]
        by_event, wanted = np.argsort(events[bounds[:-1]], kind="stable"), execution.rows["ref"][waits]
        spans = [events[bounds[by_event]].searchsorted(wanted, side) for side in ("left", "right")]
        self._budget(waits[0], int((spans[1] - spans[0]).sum()))
        # One search for each wait and each stream that updates its event.
        owners, places = expand_ranges(*spans)
        wait, low, high = waits[owners], bounds[by_event[places]], bounds[by_event[places] + 1]
        high = _bisect(low, high, lambda each, at: ~graph.ordered(wait[each], updates[at]))
        done = _bisect(low, high, lambda each, at: graph.ordered_before_start(updates[at], wait[each]))
        last_reset = np.append(NONE, np.maximum.accumulate(np.where(is_reset, np.arange(len(updates)), NONE)))[done]
        latest = np.full(len(waits), NONE)
        np.maximum.at(latest, owners, np.where(last_reset >= low, positions[updates[last_reset]], NONE))
        reset = execution.timeline.order[latest[owners]]
        low = _bisect(
            low,
            np.where(latest[owners] == NONE, low, high),
            lambda each, at: graph.ordered(updates[at], reset[each]) & (updates[at] != reset[each]),
        )
        # If the event is never reset, a stream's first record stands for its later ones.
        high = np.where(np.isin(wanted[owners], events[is_reset]), high, np.minimum(high, low + 1))
        counts = np.bincount(owners, high - low, len(waits))
        self._budget(waits[counts.argmax()], int((counts**2).sum()))
        searches, places = expand_ranges(low, high)
        order = np.lexsort((positions[updates[places]], owners[searches]))
        return owners[searches][order], updates[places][order]

    def _examine(self, graph: Graph, waits: Ints) -> None:
        """Find the records that can release each wait, and keep only the edges that hold for all of them."""
        owners, updates = self._relevant_updates(graph, waits)
        bounds = owners.searchsorted(np.arange(len(waits) + 1))
        early, late = expand_ranges(bounds[owners], bounds[owners + 1])
        orders = np.split(graph.ordered(updates[early], updates[late]), (np.diff(bounds) ** 2).cumsum()[:-1])
        resets = self._execution.rows["kind"][updates] == Kind.EVENT_RESET
        sure_resets = resets & graph.ordered_before_start(updates, waits[owners])
        no_first_record = {}
        for wait, order, (start, end) in zip(waits.tolist(), orders, itertools.pairwise(bounds.tolist()), strict=True):
            own, is_reset, precedes = updates[start:end], resets[start:end], order.reshape(end - start, end - start)
            possible = ~is_reset & ~precedes[:, sure_resets[start:end]].any(axis=1)
            if self._follows[wait]:
                self._follows[wait] = own[possible & precedes[:, possible].all(axis=1)].tolist()
                if possible.any() and not self._follows[wait]:
                    no_first_record[wait] = own[possible]
            later = precedes[is_reset][:, ~is_reset]
            self._candidates[wait] = Candidates(own[~is_reset], possible[~is_reset], own[is_reset], later)
        if no_first_record:
            self._follow_common_predecessors(graph, no_first_record)

    def _follow_common_predecessors(self, graph: Graph, records_of: dict[int, Ints]) -> None:
        """Any of its records may release a wait. So it follows each stream's last task that precedes all of them."""
        tasks, bounds = _joined(by_stream(self._execution, self._execution.order))
        waits, (records, record_bounds) = list(records_of), _joined(list(records_of.values()))
        self._budget(waits[0], len(records) * (len(bounds) - 1) * int(np.diff(bounds).max()).bit_length())
        owners, streams = np.divmod(np.arange(len(waits) * (len(bounds) - 1)), len(bounds) - 1)

        def precedes_all(each: Ints, at: Ints) -> Bools:
            searches, places = expand_ranges(record_bounds[owners[each]], record_bounds[owners[each] + 1])
            unordered = ~graph.ordered(tasks[at][searches], records[places])
            return np.equal(np.bincount(searches[unordered], minlength=len(each)), 0)

        ends = _bisect(bounds[streams], bounds[streams + 1], precedes_all)
        found = ends > bounds[streams]
        for owner, task in zip(owners[found].tolist(), tasks[ends[found] - 1].tolist(), strict=True):
            self._follows[waits[owner]].append(task)

    def missed_records(self, graph: Graph, doubts: Doubts) -> list[Finding]:
        return ResetHazards(self._execution, graph, self._candidates, self._budget).findings(doubts)


def _joined(arrays: list[Ints]) -> tuple[Ints, Ints]:
    """The arrays as one, and where each starts and the last ends."""
    return np.concatenate([np.empty(0, np.int32), *arrays]), np.cumsum([0, *map(len, arrays)])


def _bisect(low: Ints, high: Ints, holds: Callable[[Ints, Ints], Bools]) -> Ints:
    """Many binary searches at once. For each, the first place in its range at which `holds(search, place)` is false."""
    low, high = low.copy(), high.copy()
    while len(searches := np.flatnonzero(low < high)):
        middle = (low[searches] + high[searches]) // 2
        is_true = holds(searches, middle)
        low[searches[is_true]], high[searches[~is_true]] = middle[is_true] + 1, middle[~is_true]
    return low
