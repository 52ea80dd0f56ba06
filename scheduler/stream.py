"""A stream, as its users see it. Every call but `synchronize` and `fetch` only appends a row to the table."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..devices.elements import reduction_code
from ..devices.errors import UsageError
from .engine.timeline import limit_ps, timeout_ps
from .gpu_calls import GpuCalls
from .runtime import Runtime
from .table.entries import Action
from .table.handles import Buffer, Event, Notify
from .table.host_memory import HostBuffer, host_side
from .table.kinds import Kind, Option
from .table.operands import check_local, check_move, compute_ps, delay_ps, operand_touches, typed_values
from .table.puts import note_switch
from .table.rows import PS_PER_US, Mode, pack_row

# Looking a member up on an enum costs as much as packing the row.
_LOCAL_COPY, _LOCAL_REDUCE, _WRITE, _WRITE_REDUCE, _READ, _READ_REDUCE = map(
    int, (Kind.LOCAL_COPY, Kind.LOCAL_REDUCE, Kind.WRITE, Kind.WRITE_REDUCE, Kind.READ, Kind.READ_REDUCE)
)
_COMPUTE = int(Kind.COMPUTE)


class Stream(GpuCalls):
    """Runs its tasks one after another, on one rank. Get one from `cluster.add_stream` or `cluster.streams`."""

    __slots__ = ("cluster",)

    def __init__(self, cluster: Runtime["Stream"], id: int) -> None:
        self.cluster, self.table, self.id = cluster, cluster.table, int(id)
        self.rank = self.table.stream_ranks[id]
        self.op = 0

    def __repr__(self) -> str:
        return f"rank {self.rank}'s {self.cluster.table.stream_name(self.id)}"

    # Moves

    def local_copy(self, dst: Buffer, src: Buffer) -> None:
        self.move(self.table.here(), _LOCAL_COPY, dst, src, self.op, 0)

    def write(self, dst: Buffer, src: Buffer) -> None:
        """Copy from this rank's memory to a peer's."""
        self.move(self.table.here(), _WRITE, dst, src, self.op, 0)

    def read(self, dst: Buffer, src: Buffer) -> None:
        """Copy from a peer's memory to this rank's."""
        self.move(self.table.here(), _READ, dst, src, self.op, 0)

    def write_reduce(self, dst: Buffer, src: Buffer, op: str | None = None, atomic: bool = False) -> None:
        self.move(self.table.here(), _WRITE_REDUCE, dst, src, reduction_code(op) if op else self.op, bool(atomic))

    def read_reduce(self, dst: Buffer, src: Buffer, op: str | None = None, atomic: bool = False) -> None:
        self.move(self.table.here(), _READ_REDUCE, dst, src, reduction_code(op) if op else self.op, bool(atomic))

    def local_reduce(
        self, dst: Buffer, src: Buffer, other: Buffer | None = None, op: str | None = None, atomic: bool = False
    ) -> None:
        """dst = dst ⊕ src, or with two sources, dst = src ⊕ other."""
        code = reduction_code(op) if op else self.op
        if other is None:
            self.move(self.table.here(), _LOCAL_REDUCE, dst, src, code, bool(atomic))
        elif atomic:
            raise UsageError("a reduce of two sources overwrites its destination, so it cannot be atomic")
        else:
            self.reduce_two(self.table.here(), dst, src, other, code)

    def reduce_two(self, site: int, dst: Buffer, first: Buffer, second: Buffer, op: int) -> None:
        for src in (first, second):
            check_move(Kind.LOCAL_REDUCE, self.rank, dst, src)
        self.table.touch(first, Mode.READ)
        self.move(site, _LOCAL_REDUCE, dst, second, op, Option.TWO_SOURCES)

    def divide(self, buffer: Buffer, divisor: int) -> None:
        """Divide every element in place, as `avg` does after its sum. Integers are cut towards zero."""
        self.queue_divide(self.table.here(), buffer, divisor, 0)

    def queue_divide(self, site: int, buffer: Buffer, divisor: int, options: int) -> None:
        check_local(Kind.DIVIDE, self.rank, (buffer,))
        if isinstance(divisor, bool) or not isinstance(divisor, int | np.integer) or not 1 <= divisor < 2**31:
            _refuse("divide", "a whole number from 1 to 2**31 - 1", divisor)
        action, fields = Action("divide", writes=(buffer,)), {"dst": buffer.address, "amount": buffer.size_bytes}
        self.queue_action(site, Kind.DIVIDE, action, src=int(divisor), options=options, **fields)

    def copy_to_host(self, dst: HostBuffer, src: Buffer) -> None:
        """Copy over PCIe, to this rank's host memory."""
        self._host_copy(Kind.COPY_TO_HOST, host_side("copy_to_host", "destination", dst), src)

    def copy_to_device(self, dst: Buffer, src: HostBuffer) -> None:
        """Copy over PCIe, from this rank's host memory."""
        self._host_copy(Kind.COPY_TO_DEVICE, dst, host_side("copy_to_device", "source", src))

    def _host_copy(self, kind: Kind, dst: Buffer, src: Buffer) -> None:
        check_move(kind, self.rank, dst, src)
        self.move(self.table.here(3), kind, dst, src, self.op, 0)

    def queue_action(self, site: int, kind: Kind, action: Action, **fields: int) -> int:
        touches, _ = operand_touches(kind, self.rank, action.reads, action.writes)
        task = self.queue(site, kind, ref=self.table.add_action(action), **fields)
        self.table.add_touches(touches)
        return task

    # Notifies and events

    def _record_otherwise(self, signal: Notify | Event, blocking: bool, timeout_s: float | None) -> None:
        if type(signal) is Notify:
            amount = limit_ps(timeout_s)
            self.queue(self.table.here(3), Kind.RECORD, ref=signal.id, amount=amount, options=Option.BLOCKING)
        elif type(signal) is Event and not blocking:
            self.queue(self.table.here(3), Kind.EVENT_RECORD, ref=signal.id)
        else:
            _refuse("record", "a notify, or an event if it is not blocking", signal)

    def _wait_otherwise(self, signal: Notify | Event, timeout_s: float | None) -> None:
        if type(signal) is not Event and (type(signal) is not Notify or signal.rank != self.rank):
            _refuse(f"wait on rank {self.rank}", "one of that rank's own notifies, or an event", signal)
        kind = Kind.WAIT if type(signal) is Notify else Kind.EVENT_WAIT
        self.queue(self.table.here(3), kind, ref=signal.id, amount=limit_ps(timeout_s))

    def reset(self, event: Event) -> None:
        if type(event) is not Event:
            _refuse("reset", "an event", event)
        self.queue(self.table.here(), Kind.EVENT_RESET, ref=event.id)

    def query(self, event: Event) -> bool:
        """Whether an event is complete now. This and `elapsed_us` are the host's: they queue nothing."""
        return self.cluster.completion_ps(event, self.table.here()) is not None

    def elapsed_us(self, start: Event, end: Event) -> float:
        """The time between the last records of two complete events."""
        first_ps, last_ps = (self.cluster.completion_ps(event, None) for event in (start, end))
        if first_ps is None or last_ps is None:
            raise UsageError(f"{start if first_ps is None else end} is not complete; synchronize first")
        return (last_ps - first_ps) / PS_PER_US

    # Values

    def memset(self, buffer: Buffer, value: float = 0) -> None:
        """Set every element to `value`."""
        self._set(Kind.MEMSET, buffer, value)

    def fill(self, buffer: Buffer, values: ArrayLike) -> None:
        """Put host values in memory. They and their copies stay known under `check` and without data."""
        self._set(Kind.FILL, buffer, values)

    def _set(self, kind: Kind, buffer: Buffer, values: ArrayLike) -> None:
        check_local(kind, self.rank, (buffer,))
        action = Action(kind.word, writes=(buffer,), values=typed_values(kind, buffer, values))
        self.queue_action(self.table.here(3), kind, action, dst=buffer.address, amount=buffer.size_bytes)

    async def fetch(self, buffer: Buffer) -> np.ndarray:
        """Wait for the stream, as `synchronize` does, and return a copy of what `buffer` held at its end."""
        site, action = self.table.here(), Action("fetch", reads=(buffer,))
        self.queue_action(site, Kind.FETCH, action, options=Option.CALLS_HOST)
        await self.cluster.synchronize(self, site, None)
        return np.asarray(action.values)

    def compute(
        self,
        function: Callable[..., Any] | None = None,
        *,
        reads: Sequence[Buffer] = (),
        writes: Sequence[Buffer] = (),
        flops: float = 0,
        size_bytes: float | None = None,
        cores: int | None = None,
        name: str | None = None,
    ) -> None:
        """Work on the device's cores (all, unless given), costing max(flops / rate, size_bytes / memory bandwidth).

        With data, `function` is called with one NumPy array for each of `reads`, then each of `writes`.
        `size_bytes` is the size of those buffers unless given.
        """
        table = self.table
        reads = (reads,) if isinstance(reads, Buffer) else tuple(reads)
        writes = (writes,) if isinstance(writes, Buffer) else tuple(writes)
        touches, touched_bytes = operand_touches(_COMPUTE, self.rank, reads, writes)
        size_bytes = touched_bytes if size_bytes is None else size_bytes
        cores = table.device.cores if cores is None else cores
        try:
            work_ps = table.compute_ps(flops, size_bytes, cores)
        except TypeError:  # something is not even a number
            work_ps = compute_ps(table.device, flops, size_bytes, cores)
        site, name = table.here(), str(name or getattr(function, "__name__", "compute"))
        options = Option.CALLS_HOST if function and self.cluster.memory else 0
        if table.folded and not function:  # only an export would need its reads, and that never folds
            action = table.shared_action(name, writes)
        else:
            action = table.add_action(Action(sys.intern(name), reads, writes, function))
        table.tail += pack_row(_COMPUTE, options, 0, 0, self.id, site, action, cores, 0, work_ps)
        table.add_touches(touches)

    # Control

    def sleep(self, us: float) -> None:
        self.queue(self.table.here(), Kind.SLEEP, amount=delay_ps(us))

    def callback(self, function: Callable[[], Any], *, blocking: bool = True) -> None:
        """Call `function`, plain or async, when the stream gets here. If `blocking`, the stream waits for it."""
        if not callable(function):
            _refuse("callback", "a function", function)
        action = Action(getattr(function, "__name__", "callback"), function=function)
        options = Option.CALLS_HOST | (Option.BLOCKING if blocking else 0)
        self.queue_action(self.table.here(), Kind.CALLBACK, action, options=options)

    def switch(self, left: Buffer, right: Buffer, target: "Stream", *, equal: bool = True) -> None:
        """Compare two values in memory. If they are as asked, enable `target` and disable this stream; else reverse."""
        self._check_neighbour("switch", target)
        check_local(Kind.SWITCH, self.rank, (left, right))
        if any(len(value) != 1 or value.dtype not in ("int32", "int64") for value in (left, right)):
            raise UsageError("switch compares two single int32 or int64 elements")
        for stream in (self, target):
            note_switch(self.table, stream.id)
        options = Option.CALLS_HOST | (Option.EQUAL if equal else 0)
        self.queue_action(
            self.table.here(), Kind.SWITCH, Action("switch", (left, right)), dst=target.id, options=options
        )

    def activate(self, sub: "Stream") -> None:
        """Let a sub stream run from this point on. Does nothing if it is in the rank's activated set already."""
        self._check_neighbour("activate", sub)
        self.cluster.activate(self, sub, self.table.here())

    def _check_neighbour(self, call: str, other: "Stream") -> None:
        if not isinstance(other, Stream) or other.rank != self.rank or other.cluster is not self.cluster:
            _refuse(f"{call} on rank {self.rank}", "a stream of that rank", other)

    async def synchronize(self, timeout_s: float | None = None) -> None:
        """Wait for all that is queued. Raises `StreamError` if the stream fails, is aborted, or takes too long."""
        await self.cluster.synchronize(self, self.table.here(), timeout_ps(timeout_s) if timeout_s else None)

    # Life

    @property
    def state(self) -> str:
        """`inactive`, `active`, `failed`, `aborted` or `closed`."""
        return self.cluster.state_of(self)

    @property
    def last_task_id(self) -> int | None:
        """The id of the task queued last: its index on this stream, as findings and failure callbacks give it."""
        return self.cluster.last_task_id(self)

    def clear(self) -> None:
        """Drop the tasks that have not started, and the puts in flight. A failed stream can run again afterwards."""
        self.cluster.order_dependent.append((self.table.here(), "a clear drops whatever has not started"))
        self.cluster.clear_stream(self)

    def abort(self) -> None:
        """Clear, end the running task, fail whoever is in `synchronize`, and call the abort callbacks."""
        self.cluster.order_dependent.append((self.table.here(), "an abort ends whatever has not completed"))
        self.cluster.abort_stream(self)

    async def destroy(self, *, force: bool = False) -> None:
        """Close the stream for good: after its queue, or at once if forced."""
        if force:
            self.abort()
        else:
            await self.cluster.synchronize(self, self.table.here(), None)
        self.cluster.close_stream(self)


def _refuse(call: str, wanted: str, given: object) -> NoReturn:
    raise UsageError(f"{call} takes {wanted}, not {given!r}")
