"""Python's side of the timeline: it keeps the arrays large enough, and shows what has happened."""

import copy
import random
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...devices.errors import Unsupported, UsageError
from ..heap import CLOCK, HEAP_ENTRY, STREAM, EventHeap, StreamState
from ..network.fabric import wire
from ..network.room import new_network, with_room
from ..network.state import SLOW_PAIR
from ..state import OVERWRITE, SIGNAL, STEP, Pause, SignalState, State, Steps
from ..table.records import Ints
from ..table.rows import NEVER_PS, NONE, PS_PER_S, PS_PER_US
from ..table.storage import grown
from ..table.table import TaskTable
from .commands import Command, add_streams, add_tasks, command
from .flags import FlagLoader, Reader
from .fold_loader import FoldLoader, no_folds
from .loop import advance
from .mailboxes import load_mail, no_mail, without_tasks

DEFAULT_TIMEOUT_S = 1836
MAX_TIMEOUT_S = 1_000_000
_MAX_SKEW_PS = 20 * PS_PER_US


def timeout_ps(timeout_s: float) -> int:
    if not isinstance(timeout_s, int | float | np.number) or not 0 <= timeout_s <= MAX_TIMEOUT_S:
        raise UsageError(f"a timeout is from 0 (never) to {MAX_TIMEOUT_S:,} seconds, not {timeout_s!r}")
    return max(round(float(timeout_s) * PS_PER_S), 1) if timeout_s else 0


def limit_ps(timeout_s: float | None) -> int:
    """As a row holds it."""
    return NONE if timeout_s is None else timeout_ps(timeout_s)


class Timeline:
    """Runs a table's tasks. Unless `timed`, every task is free and no wait times out: the result is just an order."""

    def __init__(self, table: TaskTable, *, timed: bool, seed: int, timeout_s: float) -> None:
        self.table = table
        self.timed = timed
        self.wiring = wire(table.topology)
        #: Called with the first new task, after new tasks are known to the timeline and before any of them runs.
        self.on_load: list[Callable[[int], None]] = []
        #: The place in `order` at which the flags were last all zero.
        self.flags_since = 0
        self.flags = FlagLoader(table)
        self.folds = FoldLoader(table)
        #: Looks in memory for a flag that a task has written over. Whoever keeps the memory sets it.
        self.read_memory: Reader | None = None
        self._tasks = self._streams = self._signals = 0
        clock, start_ps = np.zeros(1, CLOCK), np.zeros(table.topology.size, np.int64)
        self.clock = clock[0]
        self.clock["timed"], self.clock["timeout_ps"] = timed, timeout_ps(timeout_s)
        if seed:
            chance = random.Random(seed)
            self.clock["seed"], self.clock["jitter_ps"] = chance.getrandbits(62) | 1, PS_PER_US
            start_ps[:] = [int(chance.random() ** 2 * _MAX_SKEW_PS) for _ in start_ps]
        numbers = np.zeros(0, np.int32)
        self.state = State(
            heap=EventHeap(clock, np.zeros(1, HEAP_ENTRY), np.zeros(0, STREAM)),
            rows=table.rows,
            steps=np.zeros(0, STEP),
            signals=np.zeros(0, SIGNAL),
            order=numbers,
            values=np.zeros(0, np.int64),
            read_updates=numbers,
            overwrites=np.zeros(0, OVERWRITE),
            mail=no_mail(),
            news=numbers,
            start_ps=start_ps,
            network=new_network(self.wiring, timed),
            fabric=self.wiring.fabric,
            folds=no_folds(),
        )

    @property
    def now_ps(self) -> int:
        return int(self.clock["now_ps"])

    @property
    def steps(self) -> Steps:
        return self.state.steps[: self._tasks]

    @property
    def streams(self) -> NDArray[StreamState]:
        return self.state.heap.streams[: self._streams]

    @property
    def signals(self) -> NDArray[SignalState]:
        return self.state.signals[: self._signals]

    @property
    def order(self) -> Ints:
        return self.state.order[: self.clock["completed"]]

    def load(self) -> None:
        """Take in all that has been queued since the last call. No time passes."""
        table, first, first_signal = self.table, self._tasks, self._signals
        sizes = len(table), len(table.stream_ranks), len(table.signals)
        if sizes == (self._tasks, self._streams, self._signals):
            return
        self._make_room(*sizes)
        if sizes[1] > self._streams:
            columns = table.stream_ranks, table.stream_numbers, table.stream_starts_active
            add_streams(self.state, self._streams, *(np.asarray(column[self._streams :]) for column in columns))
        if sizes[2] > self._signals:
            new = self.state.signals[self._signals : sizes[2]]
            new["rank"], new["update"], new["first_waiter"] = table.signal_ranks[self._signals :], NONE, NONE
        self._tasks, self._streams, self._signals = sizes
        if (stranger := add_tasks(self.state, first, self._tasks, self._signals)) != NONE:
            raise UsageError(f"{self._where(stranger)}: this notify or event is from another run")
        self._hold_to_task_limit()
        if table.flags:
            assert self.read_memory
            self.state = self.flags.load(self.state, first, self.read_memory)
        if table.mailboxes:
            self.state = self.state._replace(mail=load_mail(table, self.state, first, first_signal))
        if table.folded:
            self.state = self.folds.load(self.state)
        for listener in self.on_load:
            listener(first)

    def _make_room(self, tasks: int, streams: int, signals: int) -> None:
        old = self.state
        self.state = State(
            EventHeap(old.heap.clock, grown(old.heap.entries, streams), grown(old.heap.streams, streams)),
            self.table.rows,
            grown(old.steps, tasks),
            grown(old.signals, signals),
            grown(old.order, tasks),
            grown(old.values, tasks if self.table.flags else 0),
            grown(old.read_updates, tasks if self.table.flags else 0),
            old.overwrites,
            old.mail,
            grown(old.news, 2 * streams),
            old.start_ps,
            with_room(old.network, self.wiring, tasks + self.table.folded_transfers, streams)
            if self.timed
            else old.network,
            old.fabric,
            old.folds,
        )

    def compact(self) -> "Timeline":
        """With every stream idle, drop all tasks but each stream's last and each signal's last update.

        Those are numbered anew, and later tasks run as they would have. Returns a copy that still shows all the old.
        """
        self.load()
        past, old = copy.copy(self), self.state
        streams, signals = self.streams, self.signals
        heap = EventHeap(old.heap.clock.copy(), old.heap.entries, streams.copy())
        past.state, past.clock, past.on_load = old._replace(heap=heap, signals=signals.copy()), heap.clock[0], []
        references = streams["last"], signals["update"]
        wanted = np.zeros(self._tasks + 1, bool)  # the last is for NONE
        wanted[np.concatenate(references)] = True
        kept = np.flatnonzero(wanted[:-1])
        numbers = np.full(len(wanted), NONE, np.int32)
        numbers[kept] = np.arange(len(kept))
        for column in references:
            column[:] = numbers[column]
        streams["jittered"] = NONE
        steps = old.steps.take(kept)
        steps["next"] = steps["previous"] = steps["cause"] = NONE
        completed = np.flatnonzero(steps["position"] != NONE)
        order = np.zeros(len(kept), np.int32)
        order[: len(completed)] = completed[steps["position"][completed].argsort()]
        self.flags_since = int(np.count_nonzero(steps["position"][completed] < self.flags_since))
        steps["position"][order[: len(completed)]] = np.arange(len(completed))
        self.clock["completed"], self._tasks = len(completed), len(kept)
        past.table = self.table.keep_only(kept)
        values = grown(old.values, len(past.table))[kept] if self.table.flags else old.values
        overwrites = old.overwrites[wanted[old.overwrites["task"]]]
        overwrites["task"], self.flags.has_dropped_tasks = numbers[overwrites["task"]], True
        self.state = old._replace(rows=self.table.rows, steps=steps, order=order, values=values, overwrites=overwrites)
        self.state = self.state._replace(mail=without_tasks(old.mail))
        return past

    def _hold_to_task_limit(self) -> None:
        if limit := self.table.topology.machine.device.max_tasks_per_stream:
            busy, index = self.streams[self.streams["task"] != NONE], self.steps["index"]
            for last in busy["last"][index[busy["last"]] - index[busy["task"]] >= limit][:1]:
                raise Unsupported(f"{self._where(last)}: more than the {limit:,} tasks that a stream can hold at once")

    def _where(self, task: int) -> str:
        site = self.table.sites[int(self.state.rows[task]["site"])]
        return f"{site.file}:{site.line}"

    def advance(self, until_ps: int) -> tuple[Pause, list[int]]:
        """Run until Python is needed. Returns why, and the tasks that are news."""
        self.load()
        pause = Pause(advance(self.state, until_ps))
        if pause == Pause.BUDGET:  # or the network is out of room
            self._make_room(self._tasks, self._streams, self._signals)
        if self.now_ps >= NEVER_PS:
            raise UsageError("virtual time has passed its limit of 53 days; check the sizes, rates and delays")
        news, self.clock["news"] = self.state.news[: self.clock["news"]].tolist(), 0
        return pause, news

    def command(self, what: Command, subject: int) -> None:
        self.load()
        self.clock["tells_failures"] = True
        command(self.state, int(what), int(subject))

    def read_overwrites(self, task: int) -> None:
        """A task marked NEEDS_VALUES has taken effect in memory. Its flags now follow."""
        assert self.read_memory
        self.flags.read_values(self.state, task, self.read_memory)
        self.command(Command.OVERWRITE, task)

    def slow_down(self, src: int, dst: int, factor: float) -> None:
        """Divide the rate of transfers from `src` to `dst`."""
        fabric = self.state.fabric
        pairs = np.append(fabric.slow_pairs, np.array([(src, dst, factor)], SLOW_PAIR))
        self.state = self.state._replace(fabric=fabric._replace(slow_pairs=pairs))

    def restore_links(self) -> None:
        self.state.fabric.slow_pairs["factor"] = 1
