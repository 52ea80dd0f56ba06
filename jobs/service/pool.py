"""Warm worker processes, each held to limits on time and memory, and replaced when it dies."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Literal

import msgspec
import psutil
import trio

from ...devices.errors import UsageError
from ...devices.units import format_size
from ..common.log import log
from ..common.progress import Progress, no_progress
from .messages import PREFIX, Command, Finished, Progressed, Refused, Reply, framed

#: A reader only admits requests, so it skips the first run that makes a runner warm.
Role = Literal["reader", "runner"]
_MEMORY_POLL_S = 0.02
_RETRY_S = 1
#: A worker that holds on to this much after a job is replaced.
_MAX_LEFTOVER_BYTES = 256 * 2**20
_replies = msgspec.msgpack.Decoder[Reply](Reply)


class WorkFailed(Exception):
    """A command gave no result. `cause` is as in `Refused`."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


class WorkerLost(WorkFailed):
    """The worker died, or was killed for passing a limit."""


class Worker:
    def __init__(self, process: trio.Process, channel: trio.SocketStream) -> None:
        self.process, self._channel = process, channel
        self._usage = psutil.Process(process.pid)
        self._received = bytearray()
        self._killed = False
        self._warm_bytes = 0

    @property
    def alive(self) -> bool:
        return not self._killed and self.process.poll() is None

    def kill(self) -> None:
        self._killed = True
        self.process.kill()

    async def wait_until_warm(self) -> bytes:
        """Returns the worker's greeting."""
        _, greeting = await self._receive()
        self._warm_bytes = self._resident_bytes()
        return greeting

    async def execute(
        self,
        command: Command,
        body: bytes,
        limit_s: float,
        progress: Progress = no_progress,
    ) -> tuple[Finished, bytes]:
        """Raises WorkFailed. A worker that is stopped midway, by a limit or by cancellation, is killed."""
        outcome: list[tuple[Reply, bytes] | WorkFailed] = []

        async def converse() -> None:
            try:
                with contextlib.suppress(trio.BrokenResourceError):  # receiving then says how it died
                    await self._channel.send_all(framed(command, body))
                while isinstance((reply := await self._receive())[0], Progressed):
                    progress(reply[0].done, reply[0].total)
                outcome.append(reply)
            except WorkFailed as failure:
                outcome.append(failure)
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                before_bytes = self._resident_bytes()
                nursery.start_soon(converse)
                outcome.append(await self._limit_passed(limit_s, before_bytes, int(command.limits["max_memory"])))
                nursery.cancel_scope.cancel()
        finally:
            answered = bool(outcome) and isinstance(outcome[0], tuple)
            if not answered or self._resident_bytes() > self._warm_bytes + _MAX_LEFTOVER_BYTES:
                self.kill()
        if isinstance(outcome[0], WorkFailed):
            raise outcome[0]
        head, payload = outcome[0]
        if isinstance(head, Refused):
            raise WorkFailed(head.message, head.cause)
        assert isinstance(head, Finished)
        return head, payload

    async def _limit_passed(self, limit_s: float, before_bytes: int, limit_bytes: int) -> WorkerLost:
        """Wait for a limit to be passed. An rlimit would count scratch, which is mapped whole and hardly touched."""
        with trio.move_on_after(limit_s):
            while True:
                await trio.sleep(_MEMORY_POLL_S)
                if self._resident_bytes() - before_bytes > limit_bytes:
                    return WorkerLost(f"it passed the memory limit of {format_size(limit_bytes)}", "limit")
        return WorkerLost(f"it passed the time limit of {limit_s:g} s", "limit")

    def _resident_bytes(self) -> int:
        try:
            return int(self._usage.memory_info().rss)
        except psutil.Error:
            return 0

    async def _receive(self) -> tuple[Reply, bytes]:
        head_bytes, payload_bytes = PREFIX.unpack(await self._take(PREFIX.size))
        return _replies.decode(await self._take(head_bytes)), await self._take(payload_bytes)

    async def _take(self, size_bytes: int) -> bytes:
        while len(self._received) < size_bytes:
            try:
                more = await self._channel.receive_some(2**18)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                more = b""
            if not more:
                raise WorkerLost(f"its worker process died ({_ending(await self.process.wait())})", "service")
            self._received += more
        taken = bytes(self._received[:size_bytes])
        del self._received[:size_bytes]
        return taken


def _ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"signal {-status}: {signal.strsignal(-status)}"


@contextlib.asynccontextmanager
async def _spawned(role: Role, number: int) -> AsyncIterator[Worker]:
    ours, theirs = socket.socketpair()
    with ours, theirs, trio.CancelScope(shield=True):
        process = await trio.lowlevel.open_process(
            # -P keeps the current folder's files from being imported.
            [sys.executable, "-P", "-m", f"{__package__}.worker", role, str(number), str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env={name: value for name, value in os.environ.items() if name != "RANKLOOM_TOKEN"},
            start_new_session=True,  # Ctrl-C is for the service, which then stops its workers
        )
        channel = trio.SocketStream(trio.socket.from_stdlib_socket(ours.dup()))
    try:
        yield Worker(process, channel)
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await channel.aclose()
            assert process.stdin is not None
            await process.stdin.aclose()


class Pool:
    """Lends workers, first come, first served. A lazy pool starts its workers when the first is asked for."""

    def __init__(self, role: Role, size: int, *, lazy: bool = False) -> None:
        self.role, self.size, self._lazy = role, size, lazy
        #: Set once every worker has been warm.
        self.warm = trio.Event()
        self.greeting = b""
        self._wanted = trio.Event()
        self._give, self._idle = trio.open_memory_channel[Worker](math.inf)
        self._workers: set[Worker] = set()

    @property
    def ready(self) -> int:
        """How many workers are warm now, busy or not."""
        return len(self._workers)

    async def run(self) -> None:
        """Keep the workers going until cancelled, and then kill them."""
        if self._lazy:
            await self._wanted.wait()
        async with trio.open_nursery() as nursery:
            for number in range(self.size):
                nursery.start_soon(self._keep_one, number)

    async def _keep_one(self, number: int) -> None:
        while True:
            try:
                async with _spawned(self.role, number) as worker:
                    self.greeting = await worker.wait_until_warm()
                    await self._offer(worker)
            except (WorkFailed, OSError, psutil.Error) as error:
                if not self._lazy and not self.warm.is_set():
                    raise UsageError(f"the service cannot start: {error}") from None
                print(f"rankloom: cannot start a worker, and will try again: {error}", file=sys.stderr)
                await trio.sleep(_RETRY_S)

    async def _offer(self, worker: Worker) -> None:
        """Lend it for as long as it lives."""
        log("worker ready", role=self.role, pid=worker.process.pid)
        self._workers.add(worker)
        if self.ready == self.size:
            self.warm.set()
        self._give.send_nowait(worker)
        try:
            log("worker gone", pid=worker.process.pid, status=await worker.process.wait())
        finally:
            self._workers.remove(worker)

    @contextlib.asynccontextmanager
    async def borrowed(self) -> AsyncIterator[Worker]:
        self._wanted.set()
        while not (worker := await self._idle.receive()).alive:
            pass
        try:
            yield worker
        finally:
            if worker.alive:
                self._give.send_nowait(worker)
