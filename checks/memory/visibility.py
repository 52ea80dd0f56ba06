"""Whether a write that runs before a task is also visible to it.

The happens-before graph orders execution. A second graph orders memory: in it, a signal's edge runs from where its
update releases to where its wait acquires. Without relaxed signals the two are the same, and this one is not built.
"""

from typing import NamedTuple

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.ranges import expand_ranges
from ...scheduler.table.addresses import region_of
from ...scheduler.table.flag_values import satisfies
from ...scheduler.table.kinds import Kind, Option, is_data_wait, is_on_flag, is_put
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE
from ..order.deliveries import deliveries_of
from ..order.graph import Graph
from ..order.signal_history import completed, first_from, history_of

_PAIRS_AT_ONCE = 1024
#: Finding more would only raise a count.
_MOST_UNSEEN = 4096
#: Past these, a wait that may see any of several updates acquires less than it might, which can only raise an alarm.
_MOST_BISECTIONS, _MOST_QUESTIONS = 2, 2**16

#: Three rows: a task, a wait that acquires it if all such updates release it, and an update that the wait may see.
_Choices = Ints


class WeakSignal(NamedTuple):
    """An update or a write, and the wait that sees it."""

    update: int
    wait: int
    releases: bool
    acquires: bool


def has_relaxed_signals(execution: Execution) -> bool:
    table, rows = execution.table, execution.rows[execution.first_task :]
    return bool(table.mailboxes or (table.flags and _is_relaxed(rows["kind"], rows["options"]).any()))


def _is_relaxed(kinds: Ints, options: Ints) -> Bools:
    return is_data_wait(kinds) | (is_on_flag(kinds) & (options & Option.RELAXED != 0))


def _nearest(candidates: Ints, their_groups: Ints, tasks: Ints, groups: Ints, *, after: bool) -> Ints:
    """For each task, its group's first candidate from it on, or its last one before it; or NONE."""
    order = np.lexsort((candidates, their_groups))
    candidates, their_groups = candidates[order], their_groups[order]
    places = first_from(their_groups, candidates, groups, tasks) - (0 if after else 1)
    return np.where(np.append(their_groups, NONE)[places] == groups, np.append(candidates, NONE)[places], NONE)


def _ordered(graph: Graph, early: Ints, late: Ints) -> Bools:
    """As `graph.ordered`, and false where a task is NONE."""
    both = (early != NONE) & (late != NONE)
    both[both] = graph.ordered(early[both], late[both])
    return both


class Visibility:
    def __init__(self, execution: Execution, runs_before: Graph) -> None:
        self._execution, self._runs_before = execution, runs_before
        rows = execution.rows
        self._kinds, self._streams, self._positions = rows["kind"], rows["stream"], execution.steps["position"]
        self._relaxed = _is_relaxed(self._kinds, rows["options"])
        self._fences = completed(execution, execution.order, (Kind.FENCE,))
        quiets = completed(execution, execution.order, (Kind.QUIET,))
        joins = rows[execution.steps["previous"][quiets]]
        has_puts = (joins["kind"] == Kind.WAIT) & (joins["options"] & Option.IMPLIED != 0)
        #: A quiet that waits for puts releases as a fence does, and does not acquire.
        self._release_fences = np.concatenate((self._fences, quiets[has_puts]))
        self._begins = completed(execution, execution.order, (Kind.BEGIN,))
        self._issuers = np.arange(len(execution.stream_ranks))
        self._issuers[list(execution.table.lanes)] = list(execution.table.lanes.values())
        edges = runs_before.edges
        signalled = is_on_flag(self._kinds[edges[1]]) | is_data_wait(self._kinds[edges[1]])
        signalled &= ~np.isin(self._kinds[edges[0]], (Kind.SYNCHRONIZE, Kind.ACTIVATE))
        #: Whatever is ordered here is visible.
        self.graph = Graph(execution)
        self.graph.add(*edges[:, ~signalled])
        sources, targets = edges[:, signalled]
        direct = is_data_wait(self._kinds[targets]) | (rows["src"][targets] != NONE)
        direct |= is_on_flag(self._kinds[sources]) & (rows["ref"][sources] == rows["ref"][targets])
        self._signals = np.hstack((np.array((sources, targets))[:, direct], self._earlier_adds()))
        owners, stores = self._later_stores(*self._signals)
        self._synchronize(*np.delete(self._signals, owners, axis=1))
        self._settle(self._instead_of(owners, stores), self._through_any_add(sources[~direct], targets[~direct]))

    def _nearest_strong(self, tasks: Ints, kinds: tuple[Kind, ...], *, after: bool) -> Ints:
        """The nearest fence on each task's stream, or task of these kinds on the same flag that is not relaxed."""
        execution, streams = self._execution, self._streams
        strong = completed(execution, execution.order, kinds)
        strong = strong[~self._relaxed[strong]]
        both = np.concatenate((strong, tasks))
        flags = np.where(is_on_flag(self._kinds[both]), execution.rows["ref"][both], len(execution.table.signals))
        groups = np.unique(streams[both].astype(np.int64) << 32 | flags, return_inverse=True)[1]
        same_flag = _nearest(strong, groups[: len(strong)], tasks, groups[len(strong) :], after=after)
        fences = self._fences if after else self._release_fences
        fence = _nearest(fences, streams[fences], tasks, streams[tasks], after=after)
        either_is_none = (same_flag == NONE) | (fence == NONE)
        return np.where(after & ~either_is_none, np.minimum(same_flag, fence), np.maximum(same_flag, fence))

    def _release_points(self, updates: Ints, waits: Ints) -> Ints:
        """Two rows of tasks that each update releases, with all before them. On a lane, its issuer's fence counts."""
        plain_write = is_data_wait(self._kinds[waits]) & ~is_on_flag(self._kinds[updates])
        relaxed, puts = self._relaxed[updates] | plain_write, is_put(self._kinds[updates])
        own, streams = self._nearest_strong(updates, (Kind.STORE, Kind.ADD), after=False), self._streams[updates]
        if puts.any():
            own[puts] = self._fences_ahead_of(updates[puts])
        fences = self._release_fences
        issuers = _nearest(fences, self._streams[fences], updates, self._issuers[streams], after=False)
        return np.array((np.where(relaxed, own, updates), np.where(relaxed & (issuers != own), issuers, NONE)))

    def _fences_ahead_of(self, puts: Ints) -> Ints:
        """For each put, the fence on a lane that follows its issuer's fenced puts to the same rank; or NONE."""
        execution, rows = self._execution, self._execution.rows
        fences = self._fences[rows["options"][self._fences] & Option.IMPLIED != 0]
        ranks = [execution.table.regions[region].rank for region in region_of(rows["dst"][puts]).tolist()]
        fence_issuers, put_issuers = (self._issuers[self._streams[each]] for each in (fences, puts))
        size = execution.topology.size
        return _nearest(
            fences, fence_issuers * size + rows["ref"][fences], puts, put_issuers * size + ranks, after=False
        )

    def _acquire_points(self, waits: Ints) -> Ints:
        return np.where(self._relaxed[waits], self._nearest_strong(waits, (Kind.WAIT_FLAG,), after=True), waits)

    def _synchronize(self, updates: Ints, waits: Ints) -> None:
        acquires = self._acquire_points(waits)
        for releases in self._release_points(updates, waits):
            both = (releases != NONE) & (acquires != NONE)
            self.graph.add(releases[both], acquires[both])

    def _settle(self, *parts: _Choices) -> None:
        """A wait that may see any of several updates acquires what all of them release."""
        choices = np.hstack(parts)
        choices = choices[:, self._acquire_points(choices[1]) != NONE] if choices.size else choices
        bisections = 0
        while choices.size and bisections < _MOST_BISECTIONS:  # what one wait acquires, later updates release
            tasks, waits, updates = choices
            pairs, owners = np.unique(tasks << 32 | waits, return_inverse=True)
            is_left = np.isin(owners, owners[~self._shows(tasks, updates, waits)])
            if is_left.all():
                self.graph.add(*self._released_by_all(pairs & 0xFFFFFFFF, owners, updates))
                bisections += 1
            else:
                settled = pairs[np.unique(owners[~is_left])]
                self.graph.add(settled >> 32, self._acquire_points(settled & 0xFFFFFFFF))
                choices = choices[:, is_left]

    def _shows(self, tasks: Ints, updates: Ints, waits: Ints) -> Bools:
        """Whether each update releases its task, or has no need to."""
        shown = self._releases(tasks, updates, waits)
        shown[~shown] = self._before_own_launch(tasks[~shown], updates[~shown])
        return shown

    def _released_by_all(self, waits: Ints, owners: Ints, updates: Ints) -> Ints:
        """Edges to where each wait acquires, from each stream's last task that all the updates it owns release."""
        order, stream_count = self._execution.order, len(self._issuers)
        waits = waits[: np.count_nonzero(np.bincount(owners).cumsum() * stream_count <= _MOST_QUESTIONS)]
        owners, updates = owners[owners < len(waits)], updates[owners < len(waits)]
        tasks = order[np.argsort(self._streams[order], kind="stable")]
        bounds = self._streams[tasks].searchsorted(np.arange(stream_count + 1))
        # A row for each wait and a column for each stream. The tasks below `low` are released; from `high` on, none.
        low, high = (np.tile(each, (len(waits), 1)) for each in (bounds[:-1], bounds[1:]))
        while (is_open := low < high).any():
            middle, is_shown = (low + high) // 2, is_open.copy()
            asked, streams = np.nonzero(is_open[owners])
            shown = self._shows(tasks[middle[owners[asked], streams]], updates[asked], waits[owners[asked]])
            is_shown[owners[asked[~shown]], streams[~shown]] = False
            low, high = np.where(is_shown, middle + 1, low), np.where(is_open & ~is_shown, middle, high)
        found, streams = np.nonzero(low > bounds[:-1])
        edges = np.array((tasks[low[found, streams] - 1], self._acquire_points(waits[found])))
        return edges[:, self._positions[edges[0]] < self._positions[edges[1]]]

    def _instead_of(self, owners: Ints, stores: Ints) -> _Choices:
        """What these signals release, with their own updates and the later stores that their waits may see."""
        if not len(owners):
            return np.empty((3, 0), np.int64)
        updates, waits = self._signals[:, owners]
        points = self._release_points(updates, waits)
        choices = np.hstack([(row, waits, seen) for row in points for seen in (updates, stores)], dtype=np.int64)
        return choices[:, choices[0] != NONE]

    def _earlier_adds(self) -> Ints:
        """A wait that sees an add also sees the updates that were added to, back to the last store."""
        execution = self._execution
        if not execution.table.flags:
            return np.empty((2, 0), np.int64)
        history, waits = history_of(execution), completed(execution, execution.order, (Kind.WAIT_FLAG,))
        waits = waits[np.lexsort((waits, self._streams[waits], execution.rows["ref"][waits]))]
        flags, numbers = execution.rows["ref"][waits], np.arange(len(history.tasks))
        ends = first_from(history.flags, self._positions[history.tasks], flags, self._positions[waits])
        last_stores = np.append(np.maximum.accumulate(np.where(history.adds, 0, numbers)), 0)
        starts = np.maximum(last_stores[ends - 1], history.spans(flags)[0])
        # What an earlier wait of the stream has seen is acquired no later.
        again = np.flatnonzero((np.diff(flags) == 0) & (np.diff(self._streams[waits]) == 0)) + 1
        starts[again] = np.maximum(starts[again], ends[again - 1])
        owners, places = expand_ranges(starts, np.maximum(starts, ends))
        pairs = np.array((history.tasks[places], waits[owners]))
        return pairs[:, self._runs_before.ordered(*pairs)]

    def _later_stores(self, updates: Ints, waits: Ints) -> Ints:
        """Two rows: the place of a signal, and another stream's later store that its wait can see if it is slow."""
        execution = self._execution
        found: list[Ints] = [np.empty((2, 0), np.int64)]
        if not execution.table.flags:
            return found[0]
        history = history_of(execution)
        handovers = history.handovers(execution)
        shared = history.flags[handovers[~history.adds[handovers]]]
        stores, flags = history.only(~history.adds & np.isin(history.flags, shared)), execution.rows["ref"][waits]
        owners = np.flatnonzero(self._kinds[waits] == Kind.WAIT_FLAG)
        places = stores.next_after(execution, flags[owners], self._positions[updates[owners]])
        while len(owners):
            open_ = places < stores.spans(flags[owners])[1]
            open_[open_] = ~self._runs_before.ordered(waits[owners[open_]], stores.tasks[places[open_]])
            owners, places = owners[open_], places[open_]
            seen = self._issuers[self._streams[stores.tasks[places]]] != self._issuers[self._streams[updates[owners]]]
            seen[seen] = list(map(self._passes, waits[owners[seen]].tolist(), stores.after[places[seen]].tolist()))
            found.append(np.array((owners, stores.tasks[places]))[:, seen])
            places = places + 1
        return np.hstack(found)

    def _passes(self, wait: int, value: int) -> bool:
        row, timeline = self._execution.rows[wait], self._execution.timeline
        wanted, bits = int(timeline.state.values[wait]), int(timeline.signals[row["ref"]]["bits"])
        return bool(satisfies(value, int(row["op"]), wanted, bits))

    def _through_any_add(self, tasks: Ints, waits: Ints) -> _Choices:
        """Tasks that a wait follows whichever updates it sees, with the updates through which it may."""
        if not len(tasks):
            return np.empty((3, 0), np.int64)
        history, flags = history_of(self._execution), self._execution.rows["ref"][waits]
        owners, places = expand_ranges(*history.spans(flags))
        early, late, updates = choices = np.array((tasks[owners], waits[owners], history.tasks[places]), np.int64)
        return choices[:, self._runs_before.ordered(early, updates) & ~self._runs_before.ordered(late, updates)]

    def _releases(self, writes: Ints, updates: Ints, waits: Ints) -> Bools:
        own, issuers = self._release_points(updates, waits)
        return _ordered(self.graph, writes, own) | _ordered(self.graph, writes, issuers)

    def _before_own_launch(self, writes: Ints, tasks: Ints) -> Bools:
        """Whether a task runs after the begin of the writer's next launch."""
        queuers = self._execution.stream_queuers[self._streams]
        begins = _nearest(self._begins, queuers[self._begins], writes, queuers[writes], after=True)
        found = _ordered(self._runs_before, begins, tasks)
        found[found] = self.graph.ordered(writes[found], begins[found])
        return found

    def _before_any_launch(self, writes: Ints, tasks: Ints, addresses: Ints, ends: Ints) -> Bools:
        places = self._positions[self._begins]
        firsts, lasts = (places.searchsorted(self._positions[each]) for each in (writes, tasks))
        owners, between = expand_ranges(firsts, np.maximum(firsts, lasts))
        begins = self._begins[between]
        follows = self._runs_before.ordered(begins, tasks[owners])
        owners, begins = owners[follows], begins[follows]
        shown = self.graph.ordered(writes[owners], begins)
        shown |= self._waited_for(writes[owners], begins, addresses[owners], ends[owners])
        return np.isin(np.arange(len(writes)), owners[shown])

    def _waited_for(self, writes: Ints, tasks: Ints, addresses: Ints, ends: Ints) -> Bools:
        """Whether every byte of a range was the signal of a wait that is visible to the task."""
        seen = deliveries_of(self._execution).seen
        owners, places = expand_ranges(seen[0].searchsorted(writes), seen[0].searchsorted(writes, "right"))
        _, waits, firsts, lasts = seen[:, places]
        sizes = np.minimum(lasts, ends[owners]) - np.maximum(firsts, addresses[owners])
        counts = sizes > 0
        counts[counts] = self.graph.ordered(waits[counts], tasks[owners[counts]])
        covered = np.zeros(len(writes), np.int64)
        owners, _, sizes = np.unique(np.array((owners, firsts, sizes))[:, counts], axis=1)
        np.add.at(covered, owners, sizes)
        return (covered == ends - addresses) & (covered > 0)

    def unseen(self, writes: Ints, tasks: Ints, addresses: Ints, ends: Ints) -> Ints:
        """The places of the writes that run before their tasks, and whose ranges need not be visible to them."""
        left = np.flatnonzero(~self._before_own_launch(writes, tasks))
        left = left[~self._waited_for(writes[left], tasks[left], addresses[left], ends[left])]
        left = left[~self.graph.ordered(writes[left], tasks[left])]
        left, found = left[self._runs_before.ordered(writes[left], tasks[left])], list[int]()
        for first in range(0, len(left), _PAIRS_AT_ONCE):
            some = left[first : first + _PAIRS_AT_ONCE]
            found += some[~self._before_any_launch(writes[some], tasks[some], addresses[some], ends[some])].tolist()
            if len(found) >= _MOST_UNSEEN:
                break
        return np.array(found, np.int64)

    def weakest_signal(self, write: int, task: int) -> WeakSignal | None:
        """On the way from a write to a task, the signal that it cannot pass and that is nearest to letting it."""
        (updates, waits), positions = self._signals, self._positions
        between = (positions[updates] >= positions[write]) & (positions[waits] <= positions[task])
        updates, waits = updates[between], waits[between]
        writes, tasks = np.full(len(updates), write), np.full(len(updates), task)
        releases = self._releases(writes, updates, waits)
        acquires = _ordered(self._runs_before, self._acquire_points(waits), tasks)
        on_the_way = self.graph.ordered(writes, updates) & self._runs_before.ordered(waits, tasks)
        # A wait sees the data that is its signal, but not the rest of the same write.
        order = np.lexsort((updates != write, ~releases & ~acquires, ~self.graph.ordered(waits, tasks)))
        for best in order[(on_the_way & ~(releases & acquires))[order]][:1].tolist():
            return WeakSignal(int(updates[best]), int(waits[best]), bool(releases[best]), bool(acquires[best]))
        return None
