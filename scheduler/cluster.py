"""The scheduler: a table, its timeline, and the Trio task that moves time when every host is waiting."""

import collections
import contextlib
import functools
import heapq
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import trio

from ..devices.errors import Undecidable, UsageError
from ..devices.topology import Topology
from .effects import Effects
from .engine.commands import Command
from .engine.timeline import DEFAULT_TIMEOUT_S, Timeline
from .hosts import Host, StreamError, sole
from .known_values import KnownValues
from .runtime import Runtime
from .state import Mark, Outcome, Pause, Phase
from .stream import Stream
from .stream_tasks import Job
from .table.handles import Buffer, OnDemand, Signal
from .table.kinds import Kind, Option
from .table.rows import NEVER_PS, NONE, PS_PER_US
from .table.table import TaskTable

Body = Callable[[], Awaitable[object]]
_HOSTS_PER_TURN = 16
_HOW_IT_STOPPED: dict[int, str] = {
    Outcome.FAILED: "failed",
    Outcome.TIMED_OUT: "timed out",
    Outcome.KILLED: "died with its rank",
}


class NeedsData(Undecidable):
    """Control depends on values that only a run with data has."""

    @property
    def where(self) -> str:
        return str(self).partition(": control")[0]


class TaskFailure(NamedTuple):
    """What a failure callback is given."""

    rank: int
    stream: str
    task_id: int
    error: Exception


class Cluster(Runtime[Stream]):
    """Make one with `Cluster.open`."""

    def __init__(
        self, nursery: trio.Nursery, topology: Topology, *, data: bool, timed: bool, seed: int, timeout_s: float
    ) -> None:
        super().__init__(nursery, Timeline(TaskTable(topology), timed=timed, seed=seed, timeout_s=timeout_s), data=data)
        #: By id. A stream gets its object when it is first looked up.
        self.streams = OnDemand[int, Stream](functools.partial(Stream, self))
        self.on_failure: list[Callable[[TaskFailure], object]] = []
        #: Told now and then, in long work, what is being done, how much is done and how much there is.
        self.on_progress: Callable[[str, int, int], None] = lambda what, done, total: None
        #: Called before a fetch, a switch or a flag takes a value from memory.
        self.before_reading: Callable[[], None] = lambda: None
        #: What to do when a task marked WATCH completes.
        self.on_completion: dict[int, list[Callable[[], None]]] = {}
        #: What a task's function raised.
        self.errors: dict[int, Exception] = {}
        #: When each rank that was killed died, in ps.
        self.deaths: dict[int, int] = {}
        self._nursery = nursery
        self._may_know_values = self._carrying_out = False
        self._effects = Effects(self.timeline, self.memory or KnownValues(self.table))
        self.timeline.read_memory = self._values

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls,
        topology: Topology,
        *,
        data: bool = True,
        timed: bool = True,
        seed: int = 0,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> AsyncIterator[Self]:
        """Leaving the block ends every Trio task of the cluster. Tasks that nobody has waited for never run."""
        if not trio.lowlevel.in_trio_task():
            raise UsageError("this must be awaited under Trio; elsewhere, use run_sync, check_sync and their likes")
        try:
            async with trio.open_nursery() as nursery:
                cluster = cls(nursery, topology, data=data, timed=timed, seed=seed, timeout_s=timeout_s)
                nursery.start_soon(cluster._drive, name="timeline")
                yield cluster
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            if (error := sole(group)) is group:
                raise
            raise error from error.__cause__

    def dismantle(self) -> None:
        """Break the cycles of a closed cluster, so that its arrays go with their last reader, not at a collection."""
        self.timeline.on_load.clear()
        self.timeline.read_memory = None
        vars(self).clear()

    @property
    def now_us(self) -> float:
        return self.timeline.now_ps / PS_PER_US

    def add_stream(self, rank: int, number: int, *, active: bool) -> Stream:
        return self.streams[self.table.add_streams(rank, [number], active)[0]]

    # What hosts call

    async def serve(self, jobs: Sequence[tuple[Host, Body]]) -> None:
        """Run bodies as hosts, started in order, to their ends. A UsageError is raised; others stay on their host."""
        waiting, refusals = collections.deque(jobs), list[UsageError]()

        async def serve_next() -> None:
            # Trio starts these tasks in any order, so each takes its job only when it runs.
            if not nursery.cancel_scope.cancel_called:
                host, body = waiting.popleft()
                if host.rank is not None:
                    trio.lowlevel.current_task().name = f"rank {host.rank}'s executor"
                await self.hosts.serve(host, body, delegation)
                if isinstance(host.error, UsageError):
                    refusals.append(host.error)
                    nursery.cancel_scope.cancel()

        with self.hosts.delegating(len(jobs)) as delegation:
            async with trio.open_nursery() as nursery:
                for started in range(len(jobs)):
                    # Executors seldom await, so this is where other tasks, and cancellation, get their turn.
                    if started and started % _HOSTS_PER_TURN == 0:
                        self.on_progress("queueing", started, len(jobs))
                        await trio.lowlevel.checkpoint()
                    nursery.start_soon(serve_next)
        if refusals:
            raise refusals[0]

    def spawn(self, function: Body) -> None:
        """Start a function that calls `hosts.serve` once. Time stands still until that host waits or ends."""
        self.hosts.expect(1)
        self._nursery.start_soon(function)

    async def settle(self) -> None:
        """Run until nothing more can happen."""
        await self.hosts.park(NONE, NONE, outsider=False, then=None)

    def reset_signals(self, signals: Iterable[Signal]) -> None:
        for signal in signals:
            self.timeline.command(Command.RESET, signal.id)

    def reset_flags(self) -> None:
        self._catch_up()
        self.timeline.flags_since = len(self.timeline.order)
        for flag in self.table.flags.values():
            self.timeline.command(Command.RESET, flag.id)
            self._effects.store.put(flag.buffer, np.zeros(1, flag.buffer.element.numpy))

    @property
    def is_idle(self) -> bool:
        """Whether no stream has a task, no effect is under way, and no host runs or waits."""
        self.timeline.load()
        return self.hosts.are_gone and not self._carrying_out and bool((self.timeline.streams["task"] == NONE).all())

    def compact(self) -> Timeline:
        """As `Timeline.compact`. Nobody may hold the number of a task."""
        self._may_know_values |= bool(self.table.actions) or any(region.zeroed for region in self.table.regions)
        if self._may_know_values:
            self._catch_up()
        aborted = [stream for stream, last in self._aborted_at.items() if last == self.timeline.streams[stream]["last"]]
        past = self.timeline.compact()
        self._aborted_at = {stream: int(self.timeline.streams[stream]["last"]) for stream in aborted}
        self._effects = Effects(self.timeline, self._effects.store)
        self.errors, self.queries, self.order_dependent, self.on_completion = {}, [], [], {}
        return past

    def kill(self, rank: int) -> None:
        self.deaths[rank] = self.timeline.now_ps
        for stream, its_rank in enumerate(self.table.stream_ranks):
            if its_rank == rank:
                self.timeline.command(Command.KILL, stream)

    # Moving time

    async def _drive(self) -> None:
        while True:
            await self.hosts.until_time_may_move()
            while self._alarms and not self._alarms[0][3]():
                heapq.heappop(self._alarms)
            self.timeline.clock["tells_failures"] = bool(self.on_failure) or self.hosts.wait_for_tasks
            pause, news = self.timeline.advance(self._alarms[0][0] if self._alarms else NEVER_PS)
            jobs: list[Job] = []
            if self.memory:
                jobs = [(effect[2][4], self._effects.apply, effect) for effect in self._effects.take()]
            for task in news:
                self._handle_news(task, jobs)
            self._carrying_out = True
            await self.stream_tasks.carry_out(jobs)
            self._carrying_out = False
            if pause == Pause.BUDGET:
                self.on_progress("running", len(self.timeline.order), len(self.table))
                await trio.lowlevel.checkpoint()
            elif pause == Pause.REACHED:
                heapq.heappop(self._alarms)[2]()
            elif pause == Pause.HOLDING:
                self.timeline.command(Command.RELEASE, int((self.timeline.streams["phase"] == Phase.HELD).argmax()))
            elif pause == Pause.QUIET:
                self._release_stuck_hosts()

    def _handle_news(self, task: int, jobs: list[Job]) -> None:
        outcome, stream = self.timeline.steps[task]["outcome"], int(self.timeline.state.rows[task]["stream"])
        if outcome == Outcome.STARTED:
            jobs.append((stream, self._call_host, task))
        elif outcome in _HOW_IT_STOPPED:
            jobs.append((stream, self._report_failure, task))
        else:
            if outcome == Outcome.DONE and self.timeline.steps[task]["marks"] & Mark.NEEDS_VALUES:
                jobs.append((stream, self.timeline.read_overwrites, task))
            if waiter := self.hosts.by_task.get(task):
                self.hosts.release(waiter)
            for function in self.on_completion.pop(task, ()):
                function()

    def _release_stuck_hosts(self) -> None:
        """Nothing can happen any more: fail the first host that waits for a task, or else wake those that settle."""
        if stuck := next((waiter for waiter in self.hosts.waiters if waiter.task != NONE), None):
            name = f"rank {self.table.stream_ranks[stuck.stream]}'s {self.table.stream_name(stuck.stream)}"
            why = "is stuck for good" if self.timeline.streams[stuck.stream]["active"] else "was never activated"
            self.hosts.release(stuck, StreamError(f"{name} {why}"))
        else:
            for waiter in list(self.hosts.waiters):
                self.hosts.release(waiter)

    def _report_failure(self, task: int) -> None:
        row, step = self.timeline.state.rows[task], self.timeline.steps[task]
        stream, site = int(row["stream"]), self.table.sites[int(row["site"])]
        rank, name = self.table.stream_ranks[stream], self.table.stream_name(stream)
        what = f"{Kind(row['kind']).word} at {site.file}:{site.line} {_HOW_IT_STOPPED[step['outcome']]}"
        why = f"rank {rank}'s {name} has stopped: its {what}"
        self.hosts.fail(stream, why)
        for callback in self.on_failure:
            callback(TaskFailure(rank, name, int(step["index"]), self.errors.get(task) or StreamError(why)))

    # Tasks that call the host. Each runs in its stream's Trio task.

    def _call_host(self, task: int) -> None:
        row = self.timeline.state.rows[task]
        action, stream = self.table.actions[row["ref"]], int(row["stream"])
        if row["kind"] == Kind.CALLBACK:
            return self.spawn(functools.partial(self._call_back, task))
        if row["kind"] == Kind.FETCH:
            action.values = self._values(action.reads[0], task)
        elif row["kind"] == Kind.SWITCH:
            left, right = (self._values(buffer, task)[0] for buffer in action.reads)
            taken = action.values = bool(left == right) == bool(row["options"] & Option.EQUAL)
            self.timeline.streams["disabled"][[row["dst"], stream]] = not taken, taken
        else:
            assert self.memory and action.function
            arrays = [self.memory.array(buffer) for buffer in action.reads + action.writes]
            for array in arrays[: len(action.reads)]:
                array.flags.writeable = False
            try:
                action.function(*arrays)
            except Exception as error:
                return self._end(task, error)
        self._end(task, None)

    async def _call_back(self, task: int) -> None:
        row, tasks, host = self.timeline.state.rows[task].copy(), len(self.table), Host()
        function, blocking = self.table.actions[row["ref"]].function, row["options"] & Option.BLOCKING

        async def body() -> None:
            assert function
            try:
                if inspect.isawaitable(result := function()):
                    if not blocking:
                        self._end(task, None)
                    await result
            except Exception as error:
                return self._end(task, error)
            finally:
                if len(self.table) != tasks:
                    self.order_dependent.append((int(row["site"]), "this callback queues tasks"))
            self._end(task, None)

        await self.hosts.serve(host, body)
        if host.error:
            raise host.error

    def _end(self, task: int, error: Exception | None) -> None:
        if isinstance(error, UsageError):
            raise error
        if error:
            self.errors[task] = error
        if self.timeline.steps[task]["outcome"] == Outcome.STARTED:
            self.timeline.command(Command.FAIL if error else Command.RESUME, self.timeline.state.rows[task]["stream"])

    def _catch_up(self) -> None:
        """Without data, effects are applied only when someone needs a value."""
        for effect in self._effects.take():
            self._effects.apply(effect)

    def _values(self, buffer: Buffer, task: int) -> Any:
        self.before_reading()
        self._catch_up()
        values = self._effects.store.get(buffer)
        if values is None:
            site = self.table.sites[int(self.timeline.state.rows[task]["site"])]
            raise NeedsData(f"{site.file}:{site.line}: control depends on {buffer}, which only a run with data knows")
        return values
