"""What streams need of their cluster, besides the table: waiting, activation, queries, and their own states."""

import functools
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, NoReturn, TypeVar, cast

import trio

from ..devices.errors import UsageError
from ..devices.units import format_us
from .effects import Memory
from .engine.commands import Command
from .engine.timeline import Timeline
from .heap import StreamState
from .hosts import Host, Hosts, StreamError, Waiter
from .state import Outcome, Phase
from .stream_tasks import StreamTasks
from .table.entries import HostWait
from .table.handles import Event, OnDemand
from .table.kinds import Kind, Option
from .table.rows import NONE, PS_PER_US
from .table.table import TaskTable
from .table.writer import RowWriter

AnyStream = TypeVar("AnyStream", bound=RowWriter)


class Query(NamedTuple):
    """A host asked whether an event was complete, when the table had `rows` rows."""

    site: int
    event: int
    rows: int
    host: Host | None


class _Closed:
    """Stands in for a closed stream's table, so that open streams pay for no check."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> NoReturn:
        raise UsageError(f"{self._name} has been destroyed")


class Runtime(Generic[AnyStream]):
    """The base of `Cluster`, which adds the streams' objects and moves time."""

    streams: OnDemand[int, AnyStream]

    def __init__(self, nursery: trio.Nursery, timeline: Timeline, *, data: bool) -> None:
        self.timeline = timeline
        self.table = timeline.table
        self.topology = self.table.topology
        self.hosts = Hosts()
        self.stream_tasks = StreamTasks(self.table, nursery)
        self.memory = Memory(self.table) if data else None
        if self.memory:
            timeline.on_load.append(self.memory.require_room)
        self._activated: list[set[AnyStream]] = [set() for _ in range(self.topology.size)]
        #: The ids of sub streams that were made active. They enter their sets, as objects, when someone looks.
        self.made_active: list[Sequence[int]] = []
        self.on_abort: list[Callable[[AnyStream], object]] = []
        #: Sites at which what was queued came to depend on the order of this one run, and how.
        self.order_dependent: list[tuple[int, str]] = []
        self.queries: list[Query] = []
        #: For an aborted stream, the last task that it had then.
        self._aborted_at: dict[int, int] = {}
        self._alarms: list[tuple[int, int, Callable[[], None], Callable[[], bool]]] = []
        self._alarm_numbers = itertools.count()

    @property
    def activated(self) -> list[set[AnyStream]]:
        """Each rank's activated sub streams."""
        while self.made_active:
            for stream in map(self.streams.__getitem__, self.made_active.pop()):
                self._activated[stream.rank].add(stream)
        return self._activated

    async def synchronize(self, stream: AnyStream, site: int, limit_ps: int | None) -> None:
        def watch(waiter: Waiter) -> None:
            if self.state_of(stream) == "failed":
                self.hosts.release(waiter, StreamError(f"{stream} has failed; clear or abort it first"))
            elif limit_ps:
                late = StreamError(f"{stream} was still busy after {format_us(limit_ps / PS_PER_US)}")
                release = functools.partial(self.hosts.release, waiter, late)
                self.call_at(self.timeline.now_ps + limit_ps, release, lambda: waiter in self.hosts.waiters)

        task, host = stream.queue(site, Kind.SYNCHRONIZE, amount=limit_ps or 0), self.hosts.current
        await self.hosts.park(stream.id, task, outsider=True, then=watch)
        if host and host.rank is not None and self.timeline.steps[task]["outcome"] == Outcome.DONE:
            self.table.host_waits.append(
                HostWait(host.rank if host.queuer is None else host.queuer, task, len(self.table))
            )

    def activate(self, main: AnyStream, sub: AnyStream, site: int) -> None:
        if self.table.stream_numbers[sub.id] and sub not in self.activated[sub.rank]:
            if self.state_of(sub) in ("failed", "closed"):
                raise UsageError(f"{sub} cannot be activated: it is {self.state_of(sub)}")
            main.queue(site, Kind.ACTIVATE, ref=sub.id)
            self.activated[sub.rank].add(sub)

    def deactivate(self, sub: AnyStream) -> None:
        """Take a stream out of its rank's activated set. It finishes the task that it is in, and holds the rest."""
        self.activated[sub.rank].discard(sub)
        self.timeline.load()
        self.timeline.streams[sub.id]["active"] = False

    def completion_ps(self, event: Event, site: int | None) -> int | None:
        """When a complete event was last recorded. A `site` is one whose control may depend on the answer."""
        if type(event) is not Event:
            raise UsageError(f"expected an event, not {event!r}")
        self.timeline.load()
        if site is not None:
            self.queries.append(Query(site, event.id, len(self.table), self.hosts.current))
        signal = self.timeline.signals[event.id]
        return int(self.timeline.steps[signal["update"]]["end_ps"]) if signal["value"] else None

    def call_at(self, time_ps: int, function: Callable[[], None], wanted: Callable[[], bool] = lambda: True) -> None:
        """Call `function` at a virtual time, unless it is no longer `wanted`."""
        heapq.heappush(self._alarms, (time_ps, next(self._alarm_numbers), function, wanted))

    # A stream is inactive, active, failed, aborted or closed.

    def _cursor(self, stream: AnyStream) -> StreamState:
        self.timeline.load()
        return self.timeline.streams[stream.id]

    def state_of(self, stream: AnyStream) -> str:
        cursor = self._cursor(stream)
        if stream.table is not self.table:
            return "closed"
        if cursor["phase"] == Phase.STOPPED:
            return "failed"
        if self._aborted_at.get(stream.id) == cursor["last"]:
            return "aborted"
        return "active" if cursor["active"] else "inactive"

    def last_task_id(self, stream: AnyStream) -> int | None:
        last = self._cursor(stream)["last"]
        return None if last == NONE else int(self.timeline.steps[last]["index"])

    def _drop_puts(self, stream: AnyStream) -> None:
        if queue := self.table.put_queues.get(stream.id):
            for lane in queue.lanes:
                self.timeline.command(Command.ABORT, lane)
            for notifies in queue.notifies.values():
                for notify in notifies:
                    self.timeline.command(Command.RESET, notify)
            queue.free_all()

    def clear_stream(self, stream: AnyStream) -> None:
        task, rows = self._cursor(stream)["task"], self.table.rows
        in_quiet = task != NONE and rows[task]["kind"] == Kind.WAIT and rows[task]["options"] & Option.IMPLIED
        self.timeline.command(Command.ABORT if in_quiet else Command.CLEAR, stream.id)
        self._drop_puts(stream)
        for waiter in [waiter for waiter in self.hosts.waiters if waiter.stream == stream.id]:
            if self.timeline.steps[waiter.task]["outcome"] == Outcome.CANCELLED:
                self.hosts.release(waiter)

    def abort_stream(self, stream: AnyStream) -> None:
        self.timeline.command(Command.ABORT, stream.id)
        self._drop_puts(stream)
        self._aborted_at[stream.id] = int(self._cursor(stream)["last"])
        self.hosts.fail(stream.id, f"{stream} was aborted")
        for callback in self.on_abort:
            callback(stream)

    def close_stream(self, stream: AnyStream) -> None:
        if stream.table is self.table:
            self.deactivate(stream)
            self.table.retire_stream(stream.id)
            stream.table = cast(TaskTable, _Closed(repr(stream)))
            self.stream_tasks.end(stream.id)
