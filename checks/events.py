"""Events under `check`: which record a wait follows in every interleaving, and whether a reset can strand it.

Each wait is first taken to follow the record that completed its event in this run. Edges that the graph does not
bear out are weakened, and the graph is built again, until all that are left hold.
"""

import itertools

import numpy as np

from ..devices.errors import Undecidable
from ..scheduler.execution import Execution
from ..scheduler.findings import Finding
from ..scheduler.handles import Event
from ..scheduler.rows import NONE, Kind, Records
from ..scheduler.state import Mark, Outcome
from .causes import once_each
from .graph import Graph

_MAX_QUESTIONS = 4_000_000


class EventOrder:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        #: For each event, its records and resets in the order that ran.
        self._updates: dict[int, list[int]] = {}
        #: For each wait: the record that it follows or NONE, and the resets that ran just before and just after it.
        self._follows: dict[int, int] = {}
        self._between: dict[int, list[int]] = {}
        self._weakened: set[int] = set()
        self._stranded: list[tuple[int, int]] = []
        if any(type(signal) is Event for signal in execution.table.signals):
            self._read()

    def _read(self) -> None:
        rows, steps, order = self._execution.rows, self._execution.steps, self._execution.order
        kinds = rows["kind"][order]
        order = order[(kinds >= Kind.EVENT_RECORD) & (kinds <= Kind.EVENT_RESET)]
        order = order[(steps["outcome"][order] == Outcome.DONE) & (steps["marks"][order] & Mark.DROP == 0)]
        completer, last_reset, waits = dict[int, int](), dict[int, int](), dict[int, list[int]]()
        for task, kind, event in zip(
            order.tolist(), rows["kind"][order].tolist(), rows["ref"][order].tolist(), strict=True
        ):
            if kind == Kind.EVENT_WAIT:
                self._follows[task] = completer.get(event, NONE)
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

    @property
    def edges(self) -> Records:
        return np.array([(record, wait) for wait, record in self._follows.items() if record != NONE]).reshape(-1, 2).T

    def confirm(self, graph: Graph) -> bool:
        """Whether every edge holds. If not, some have been weakened."""
        before, self._stranded = dict(self._follows), []
        doubtful = self._doubtful(graph)
        refs = self._execution.rows["ref"]
        if sum(len(self._updates.get(refs[wait], ())) ** 2 for wait in doubtful) > _MAX_QUESTIONS:
            site = self._execution.site(doubtful[0])
            raise Undecidable(f"{site.file}:{site.line}: this event has too many unordered records and resets to check")
        for wait in doubtful:
            self._examine(graph, wait, np.array(self._updates.get(refs[wait], ()), np.int32))
        return before == self._follows

    def _doubtful(self, graph: Graph) -> list[int]:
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

    def _examine(self, graph: Graph, wait: int, updates: Records) -> None:
        updates = updates[~graph.ordered(np.full(len(updates), wait), updates)]
        count, is_reset = len(updates), self._execution.rows["kind"][updates] == Kind.EVENT_RESET
        precedes = graph.ordered(updates.repeat(count), np.tile(updates, count)).reshape(count, count)
        sure_resets = is_reset & graph.ordered_before_start(updates, np.full(count, wait))
        possible = ~is_reset & ~precedes[:, sure_resets].any(axis=1)
        first = updates[possible & precedes[:, possible].all(axis=1)].tolist()
        if self._follows[wait] not in (NONE, *first):
            self._follows[wait] = first[0] if first and wait not in self._weakened else NONE
            self._weakened.add(wait)
        self._stranded += [(wait, int(reset)) for reset in updates[is_reset & ~precedes[:, ~is_reset].any(axis=1)][:1]]

    def stranded(self) -> list[Finding]:
        execution = self._execution

        def describe(case: tuple[int, int]) -> Finding:
            wait, reset = case
            record = int(execution.steps[wait]["cause"])
            return execution.finding(
                "deadlock",
                f"a reset of {execution.signal(wait)} can come between its record and this wait, which then never ends",
                [wait, reset, record],
                holds=[(wait, reset), (reset, record)],
                help="reset the event only after every wait for it has passed, or before it is recorded",
            )

        return once_each(execution, self._stranded, describe)
