"""The tasks of an execution as bars on lanes, in an order that does not depend on who happened to queue first."""

import functools
from typing import Protocol

import numpy as np

from ..scheduler.execution import Execution
from ..scheduler.findings import base_name
from ..scheduler.handles import spell
from ..scheduler.rows import LAST_MOVE, NONE, PS_PER_US, WAITS, Kind, Records
from ..scheduler.sites import Site
from ..scheduler.state import Mark, Outcome
from .logical import logical_steps

#: The kinds whose `amount` is bytes.
SIZED = (*(kind for kind in Kind if kind <= LAST_MOVE), Kind.MEMSET, Kind.FILL)


def among(kinds: Records, wanted: tuple[Kind, ...]) -> Records:
    """Which of `kinds` are wanted."""
    return np.isin(np.arange(len(Kind)), wanted)[kinds]


def reads(kinds: Records) -> Records:
    """Which of `kinds` take something from their peer, instead of sending it there."""
    return among(kinds, (Kind.READ, Kind.READ_REDUCE, *WAITS))


def renumbered(keys: Records) -> tuple[Records, Records]:
    """The distinct keys, which are small and not negative, in order of first use; and each key's place among them."""
    first_use = np.full(int(keys.max(initial=NONE)) + 1, len(keys))
    np.minimum.at(first_use, keys, np.arange(len(keys)))
    distinct = keys[np.sort(first_use[first_use < len(keys)])]
    first_use[distinct] = np.arange(len(distinct))
    return distinct, first_use[keys]


def source_lines(execution: Execution, tasks: Records) -> tuple[list[Site], Records]:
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


class Spans:
    """One span for each task that started, and for each at which a stream stopped.

    A lane is a stream. Lanes are sorted by rank and stream number, and spans by lane and index. Each array here has
    one entry for each span, unless its name says lanes. An untimed execution is given logical times.
    """

    def __init__(self, execution: Execution, ranks: Records | None = None) -> None:
        self.execution = execution
        steps = self._all_steps = execution.steps if execution.timeline.timed else logical_steps(execution)
        stuck = np.zeros(len(execution.rows), bool)
        stuck[execution.stuck_tasks] = True
        ready_ps = self._ready_ps()
        # A task that was dropped or killed before it started has no start time.
        started = (steps["outcome"] != Outcome.QUEUED) & (steps["start_ps"] >= ready_ps)
        shown = stuck | started | (steps["position"] != NONE)
        shown[: execution.first_task] = False
        self._horizon_ps = self._find_horizon_ps(shown, stuck)
        if ranks is not None:
            shown &= np.isin(execution.stream_ranks, ranks)[execution.rows["stream"]]
        self._arrange(np.flatnonzero(shown))
        self.stuck: Records = stuck[self.tasks]
        self.start_ps: Records = np.maximum(self.steps["start_ps"], ready_ps[self.tasks])
        self.end_ps: Records = self._ends_ps(started[self.tasks])

    def _ready_ps(self) -> Records:
        """When each task's stream was free for it, at the earliest."""
        steps = self._all_steps
        return np.where(steps["previous"] == NONE, 0, steps["end_ps"][steps["previous"]])

    def _find_horizon_ps(self, shown: Records, stuck: Records) -> int:
        """A little after the last thing that happened, other than a timeout."""
        steps = self._all_steps
        times_ps = np.where(stuck & (steps["outcome"] == Outcome.TIMED_OUT), 0, steps["end_ps"])
        times_ps = np.maximum(times_ps, steps["start_ps"])[shown]
        last_ps = int(times_ps.max(initial=0))
        return last_ps + max((last_ps - int(times_ps.min(initial=last_ps))) // 8, PS_PER_US)

    def _arrange(self, tasks: Records) -> None:
        execution = self.execution
        streams = execution.rows["stream"][tasks]
        used = np.flatnonzero(np.bincount(streams))
        self.lane_streams: Records = used[np.argsort(execution.timeline.streams["tie"][used])]
        self.lane_ranks: Records = execution.stream_ranks[self.lane_streams]
        lane_of = np.zeros(len(execution.stream_ranks), np.int32)
        lane_of[self.lane_streams] = np.arange(len(used))
        order = np.argsort(lane_of[streams], kind="stable")
        self.tasks: Records = tasks[order]
        self.lanes: Records = lane_of[streams[order]]
        #: Each lane's first span, and then the number of spans.
        self.lane_firsts: Records = np.searchsorted(self.lanes, np.arange(len(used) + 1))
        self.rows: Records = execution.rows.take(self.tasks)
        self.steps: Records = self._all_steps.take(self.tasks)
        self.kinds: Records = self.rows["kind"].copy()
        self.ranks: Records = self.lane_ranks[self.lanes]
        #: Each task's span, or NONE. The extra entry at the end maps NONE to NONE.
        self.of_task: Records = np.full(len(execution.rows) + 1, NONE, np.int32)
        self.of_task[self.tasks] = np.arange(len(tasks))

    def _ends_ps(self, started: Records) -> Records:
        """What never ended is drawn up to the horizon. So is a wait of half an hour, which would dwarf all else."""
        outcomes, end_ps = self.steps["outcome"], self.steps["end_ps"]
        end_ps = np.where(outcomes <= Outcome.STARTED, self._horizon_ps, np.minimum(end_ps, self._horizon_ps))
        self.start_ps = np.where(
            started | (outcomes == Outcome.QUEUED), self.start_ps, np.maximum(self.start_ps, end_ps)
        )
        return np.maximum(self.start_ps, end_ps)

    def __len__(self) -> int:
        return len(self.tasks)

    @functools.cached_property
    def lane_names(self) -> list[str]:
        return [self.execution.table.stream_name(stream) for stream in self.lane_streams.tolist()]

    @functools.cached_property
    def sites(self) -> tuple[list[Site], Records]:
        """The distinct source lines, and each span's."""
        return source_lines(self.execution, self.tasks)

    @functools.cached_property
    def on_signal(self) -> Records:
        return (self.kinds >= Kind.RECORD) & (self.kinds <= Kind.WAIT_FLAG)

    @functools.cached_property
    def signals(self) -> tuple[Records, Records]:
        """The distinct notifies, events and flags, and each span's, or NONE."""
        places = np.full(len(self), NONE, np.int32)
        distinct, places[self.on_signal] = renumbered(self.rows["ref"][self.on_signal])
        return distinct, places

    @functools.cached_property
    def labels(self) -> tuple[list[str], Records]:
        """The distinct names of signals, computations and callbacks, and each span's, or NONE."""
        table, (signals, places) = self.execution.table, self.signals
        names: dict[object, int] = {}
        numbers = [names.setdefault(table.signals[signal].name, len(names)) for signal in signals.tolist()]
        labels = np.array([*numbers, NONE], np.int32)[places]
        named = among(self.kinds, (Kind.COMPUTE, Kind.CALLBACK))
        labels[named] = [
            names.setdefault(table.actions[ref].name, len(names)) for ref in self.rows["ref"][named].tolist()
        ]
        return [name if isinstance(name, str) else spell(name) for name in names], labels

    @functools.cached_property
    def peers(self) -> Records:
        """The rank at the other end: of a move, of a signal that is sent, or of the signal that released a wait."""
        execution, refs, causes = self.execution, self.rows["ref"], self.steps["cause"]
        peers = np.where(self.kinds <= LAST_MOVE, refs, self.ranks)
        peers[self.on_signal] = execution.timeline.signals["rank"][refs[self.on_signal]]
        waits = among(self.kinds, WAITS)
        senders = execution.stream_ranks[execution.rows["stream"][causes[waits]]]
        peers[waits] = np.where(causes[waits] == NONE, NONE, senders)
        return peers

    @functools.cached_property
    def arrows(self) -> tuple[Records, Records]:
        """Pairs of spans: a record, store or add, and the wait on another stream that it released."""
        waits = np.flatnonzero(among(self.kinds, WAITS))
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


_OUTCOMES = {Outcome.QUEUED: "never started", Outcome.STARTED: "never completed"}
_MARKS = {Mark.DROP: "dropped", Mark.DUPLICATE: "arrived twice", Mark.CORRUPT: "corrupted", Mark.LOST: "lost"}
