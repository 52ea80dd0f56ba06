"""The tasks of an execution as bars on lanes, in an order that does not depend on who happened to queue first."""

import functools
from typing import Protocol

import numpy as np

from ..scheduler.execution import Execution
from ..scheduler.findings import base_name
from ..scheduler.state import Mark, Outcome, Steps
from ..scheduler.table.handles import spell
from ..scheduler.table.kinds import Kind, has_bytes, has_peer, is_packet_move, is_read, is_signal, is_wait
from ..scheduler.table.records import Bools, Ints
from ..scheduler.table.rows import NONE, PS_PER_US, Rows
from ..scheduler.table.sites import Site
from .folded import sent_bytes
from .logical import logical_steps


def among(kinds: Ints, wanted: tuple[Kind, ...]) -> Bools:
    """Which of `kinds` are wanted."""
    return np.isin(np.arange(len(Kind)), wanted)[kinds]


def reads(kinds: Ints) -> Bools:
    """Which of `kinds` take something from their peer, instead of sending it there."""
    return is_read(kinds) | is_wait(kinds)


def renumbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, which are small and not negative, in order of first use; and each key's place among them."""
    first_use = np.full(int(keys.max(initial=NONE)) + 1, len(keys))
    np.minimum.at(first_use, keys, np.arange(len(keys)))
    distinct = keys[np.sort(first_use[first_use < len(keys)])]
    first_use[distinct] = np.arange(len(distinct))
    return distinct, first_use[keys]


def source_lines(execution: Execution, tasks: Ints) -> tuple[list[Site], Ints]:
    """The distinct source lines of tasks, in order of first use, and each task's place among them."""
    numbers, places = renumbered(execution.rows["site"][tasks])
    lines: dict[Site, int] = {}
    merged = [lines.setdefault(execution.table.sites[number], len(lines)) for number in numbers.tolist()]
    return list(lines), np.array(merged, np.int32)[places]


class Located(Protocol):
    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...


def place_of(source: Located) -> str:
    return f"{base_name(source.file)}:{source.line}"


def _times(execution: Execution, steps: Steps) -> tuple[Bools, Ints, Ints]:
    """Whether each task started, and its start and end. One that did not start stands where its stream gave up."""
    started, start_ps, end_ps = steps["position"] != NONE, steps["start_ps"].copy(), steps["end_ps"].copy()
    rest = np.flatnonzero(~started)
    previous, ranks = steps["previous"][rest], execution.stream_ranks[execution.rows["stream"][rest]]
    free_ps = np.maximum(np.where(previous == NONE, 0, end_ps[previous]), execution.started_ps)
    # A task that is dropped or killed keeps a start of 0 if it had not started, which is too early to be true.
    earliest_ps = np.maximum(free_ps, execution.timeline.state.start_ps[ranks])
    started[rest] = (steps["outcome"][rest] != Outcome.QUEUED) & (start_ps[rest] >= earliest_ps)
    start_ps[rest] = np.where(started[rest], start_ps[rest], np.maximum(free_ps, end_ps[rest]))
    return started, start_ps, np.maximum(start_ps, end_ps)


class Spans:
    """One span for each task that started, and for each at which a stream stopped.

    A lane is a stream. Lanes are sorted by rank and stream number, and spans by lane and index. Each array here has
    one entry for each span, unless its name says lanes. An untimed execution is given logical times.
    """

    def __init__(self, execution: Execution, ranks: Ints | None = None) -> None:
        self.execution = execution
        steps = execution.steps if execution.timeline.timed else logical_steps(execution)
        stuck = np.zeros(len(steps), bool)
        stuck[execution.stuck_tasks] = True
        started, start_ps, end_ps = _times(execution, steps)
        shown = stuck | started
        if execution.table.lanes:  # a lane is idle until it is given a put
            idle = (execution.rows["kind"] == Kind.WAIT) & np.isin(
                execution.rows["stream"], list(execution.table.lanes)
            )
            shown &= ~(idle & stuck)
            start_ps[idle] = end_ps[idle]
        shown[: execution.first_task] = False
        # What never ended is drawn up to a horizon. So is a wait of half an hour, which would dwarf all else.
        endless = stuck & (steps["outcome"] <= Outcome.STARTED)
        last_ps = int(
            np.where(endless | (stuck & (steps["outcome"] == Outcome.TIMED_OUT)), start_ps, end_ps)[shown].max(
                initial=0
            )
        )
        horizon_ps = last_ps + max((last_ps - execution.started_ps) // 8, PS_PER_US)
        if ranks is not None:
            shown &= np.isin(execution.stream_ranks, ranks)[execution.rows["stream"]]
        self._arrange(np.flatnonzero(shown))
        self.steps: Steps = steps.take(self.tasks)
        self.stuck: Ints = stuck[self.tasks]
        self.start_ps: Ints = start_ps[self.tasks]
        self.end_ps: Ints = np.where(endless, horizon_ps, np.minimum(end_ps, horizon_ps))[self.tasks]

    def _arrange(self, tasks: Ints) -> None:
        execution = self.execution
        streams = execution.rows["stream"][tasks]
        used = np.flatnonzero(np.bincount(streams))
        self.lane_streams: Ints = used[np.argsort(execution.timeline.streams["tie"][used])]
        self.lane_ranks: Ints = execution.stream_ranks[self.lane_streams]
        lane_of = np.zeros(len(execution.stream_ranks), np.int32)
        lane_of[self.lane_streams] = np.arange(len(used))
        order = np.argsort(lane_of[streams], kind="stable")
        self.tasks: Ints = tasks[order]
        self.lanes: Ints = lane_of[streams[order]]
        #: Each lane's first span, and then the number of spans.
        self.lane_firsts: Ints = np.searchsorted(self.lanes, np.arange(len(used) + 1))
        self.rows: Rows = execution.rows.take(self.tasks)
        self.kinds: Ints = self.rows["kind"].copy()
        self.rows["amount"][is_packet_move(self.kinds)] *= 2
        self.ranks: Ints = self.lane_ranks[self.lanes]
        #: Each task's span, or NONE. The extra entry at the end maps NONE to NONE.
        self.of_task: Ints = np.full(len(execution.rows) + 1, NONE, np.int32)
        self.of_task[self.tasks] = np.arange(len(tasks))

    def __len__(self) -> int:
        return len(self.tasks)

    @functools.cached_property
    def lane_names(self) -> list[str]:
        return [self.execution.table.stream_name(stream) for stream in self.lane_streams.tolist()]

    @functools.cached_property
    def sites(self) -> tuple[list[Site], Ints]:
        """The distinct source lines, and each span's."""
        return source_lines(self.execution, self.tasks)

    @functools.cached_property
    def on_signal(self) -> Bools:
        return is_signal(self.kinds)

    @functools.cached_property
    def signals(self) -> tuple[Ints, Ints]:
        """The distinct notifies, events and flags, and each span's, or NONE."""
        places = np.full(len(self), NONE, np.int32)
        distinct, places[self.on_signal] = renumbered(self.rows["ref"][self.on_signal])
        return distinct, places

    @functools.cached_property
    def labels(self) -> tuple[list[str], Ints]:
        """The distinct names of signals, computations, callbacks and overheads, and each span's, or NONE."""
        table, (signals, places) = self.execution.table, self.signals
        names: dict[object, int] = {}
        numbers = [names.setdefault(table.signals[signal].name, len(names)) for signal in signals.tolist()]
        labels = np.array([*numbers, NONE], np.int32)[places]
        named = among(self.kinds, (Kind.COMPUTE, Kind.CALLBACK))
        labels[named] = [
            names.setdefault(table.actions[ref].name, len(names)) for ref in self.rows["ref"][named].tolist()
        ]
        folded = self.kinds == Kind.FOLDED
        members, of_span = np.unique(self.rows["ref"][folded], return_inverse=True)
        numbers = [names.setdefault(table.folded_of(member).name, len(names)) for member in members.tolist()]
        labels[folded] = np.array(numbers, np.int32)[of_span]
        for kind, name in _OVERHEADS.items():
            if (overheads := self.kinds == kind).any():
                labels[overheads] = names.setdefault(name, len(names))
        return [name if isinstance(name, str) else spell(name) for name in names], labels

    @functools.cached_property
    def sizes(self) -> Ints:
        """In bytes. That of a folded collective is what its member sends."""
        sizes: Ints = self.rows["amount"] * has_bytes(self.kinds)
        if (folded := self.kinds == Kind.FOLDED).any():
            sizes[folded] = sent_bytes(self.execution)[self.rows["ref"][folded]]
        return sizes

    @functools.cached_property
    def peers(self) -> Ints:
        """The rank at the other end: of a move, of a signal that is sent, or of the signal that released a wait."""
        execution, refs, causes = self.execution, self.rows["ref"], self.steps["cause"]
        peers = np.where(has_peer(self.kinds), refs, self.ranks)
        peers[self.on_signal] = execution.timeline.signals["rank"][refs[self.on_signal]]
        waits = is_wait(self.kinds)
        senders = execution.stream_ranks[execution.rows["stream"][causes[waits]]]
        peers[waits] = np.where(causes[waits] == NONE, NONE, senders)
        return peers

    @functools.cached_property
    def arrows(self) -> tuple[Ints, Ints]:
        """Pairs of spans: a record, store or add, and the wait on another stream that it released."""
        waits = np.flatnonzero(is_wait(self.kinds))
        causes = self.of_task[self.steps["cause"][waits]]
        drawn = (causes != NONE) & (self.lanes[causes] != self.lanes[waits])
        return causes[drawn], waits[drawn]

    @functools.cached_property
    def remarks(self) -> dict[int, str]:
        """For each span that did not simply complete, what became of it."""
        outcomes, marks = self.steps["outcome"], self.steps["marks"]
        odd = np.flatnonzero((outcomes != Outcome.DONE) | (marks & sum(_MARKS) != 0))
        return {span: self._remark(span) for span in odd.tolist()}

    def _remark(self, span: int) -> str:
        outcome, marks = Outcome(self.steps["outcome"][span]), int(self.steps["marks"][span])
        if outcome == Outcome.DONE:
            return ", ".join(words for mark, words in _MARKS.items() if marks & mark)
        return _OUTCOMES.get(outcome) or outcome.name.lower().replace("_", " ")


_OVERHEADS = {Kind.START_UP: "library start-up", Kind.AWAIT_HOST: "waiting for the host"}
_OUTCOMES = {Outcome.QUEUED: "never started", Outcome.STARTED: "never completed"}
_MARKS = {Mark.DROP: "dropped", Mark.DUPLICATE: "arrived twice", Mark.CORRUPT: "corrupted", Mark.LOST: "lost"}
