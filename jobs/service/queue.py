"""The service's jobs: admitted, queued, run on warm workers, and kept for a while. It knows nothing of HTTP."""

import contextlib
import io
import secrets
import sqlite3
import sys
import tempfile
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, cast

import msgspec
import trio

from ...devices.units import format_size
from ..common.log import log
from ..workers.pool import cores
from .messages import Command, Product
from .options import ServeOptions
from .pool import Pool, Worker, WorkerLost, WorkFailed
from .store import JobStore, StoredJob, open_store

State = Literal["queued", "running", "done", "failed", "cancelled"]

#: Requests that are large, or prove slow to read, go to a process of their own, so that others need not wait.
_SMALL_REQUEST_BYTES = 2**16
_QUICK_READING_S, _SLOW_READING_S = 2, 30
#: The requests that wait may add up to this many of the largest.
_LARGEST_REQUESTS_QUEUED = 16
_MOST_DEFAULT_WORKERS = 8


class QueueFull(Exception):
    pass


class Job:
    def __init__(self, action: str, body: bytes) -> None:
        self.id, self.action, self.body = secrets.token_hex(16), action, body
        self.state: State = "queued"
        self.progress: dict[str, int] | None = None
        #: As JSON, and as the command line prints it.
        self.result: bytes | None = None
        self.text: str | None = None
        self.error: str | None = None
        #: Compressed, if it was asked for with the job.
        self.report = b""
        self.scope = trio.CancelScope()
        self._changed: trio.Event | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @classmethod
    def restored(cls, stored: StoredJob) -> Self:
        job = cls(stored.action, stored.request)
        job.id, job.state, job.report = stored.id, cast(State, stored.state), stored.report
        job.result, job.text, job.error = stored.result, stored.text, stored.error
        if stored.done is not None and stored.total is not None:
            job.progress = {"done": stored.done, "total": stored.total}
        return job

    def stored(self) -> StoredJob:
        done, total = self.progress.values() if self.progress else (None, None)
        return StoredJob(
            self.id, self.action, self.state, done, total, self.error, self.text, self.result, self.body, self.report
        )

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    def next_change(self) -> trio.Event:
        if self._changed is None:
            self._changed = trio.Event()
        return self._changed

    async def wait(self) -> None:
        while not self.finished:
            await self.next_change().wait()

    def as_json(self) -> bytes:
        fields = {name: getattr(self, name) for name in ("id", "action", "state", "progress", "error", "text")}
        return msgspec.json.encode(fields | {"result": msgspec.Raw(self.result or b"null")})


class JobQueue:
    def __init__(self, options: ServeOptions, store: JobStore, nursery: trio.Nursery) -> None:
        self.options, self._store, self._nursery = options, store, nursery
        self._at_store = trio.CapacityLimiter(1)
        self._limits = options.limits()
        self._runners = Pool("runner", options.workers or min(cores(), _MOST_DEFAULT_WORKERS))
        self._quick_reader, self._slow_reader = Pool("reader", 1), Pool("reader", 1, lazy=True)
        #: Those that are not in the store yet.
        self._jobs: dict[str, Job] = {}
        self._unstored: Job | None = None
        self._finished = self._waiting = self._waiting_bytes = self._running = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, options: ServeOptions) -> AsyncIterator[Self]:
        """When the block ends, jobs are cancelled and every worker is gone."""
        with open_store(options) as store:
            async with trio.open_nursery() as nursery:
                queue = cls(options, store, nursery)
                for pool in (queue._quick_reader, queue._runners, queue._slow_reader):
                    nursery.start_soon(pool.run)
                yield queue
                nursery.cancel_scope.cancel()

    async def names(self) -> bytes:
        """The built-in targets and topologies, as JSON. A worker lists them, to keep NumPy out of this process."""
        await self._quick_reader.warm.wait()
        return self._quick_reader.greeting

    def status(self) -> dict[str, Any]:
        warm = self._quick_reader.warm.is_set() and self._runners.warm.is_set()
        return {
            "status": "ok" if warm else "starting",
            "workers": self._runners.size,
            "ready": self._runners.ready,
            "queued": self._waiting,
            "running": self._running,
            "finished": self._finished,
            "kept": self._store.count,
            "limits": self._limits,
        }

    async def find(self, id: str) -> Job | None:
        if id in self._jobs or self._nursery.cancel_scope.cancel_called:
            return self._jobs.get(id)
        stored = await trio.to_thread.run_sync(self._store.get, id, limiter=self._at_store)
        return Job.restored(stored) if stored else None

    async def submit(self, request: AsyncIterable[bytes], *, with_report: bool = False) -> Job:
        """Queue a request, given as JSON in pieces. Raises QueueFull, or WorkFailed if it is refused."""
        with contextlib.ExitStack() as place:
            place.enter_context(self._place())
            body = await self._gathered(request, place)
            job = Job(await self._admitted(body), body)
            if self._nursery.cancel_scope.cancel_called:
                raise WorkFailed("the service is stopping", "service")
            self._jobs[job.id] = job
            self._nursery.start_soon(self._perform, job, place.pop_all(), with_report)
        log("job queued", id=job.id, action=job.action)
        return job

    async def cancel(self, job: Job) -> None:
        """A finished job stays as it is."""
        job.scope.cancel()
        await job.wait()

    async def produce(self, job: Job, product: Product) -> BinaryIO:
        """A job's trace or report, as an open file. If it was not kept, the job, being deterministic, runs again."""
        if product == "report" and job.report:
            return io.BytesIO(await trio.to_thread.run_sync(zlib.decompress, job.report))
        with contextlib.ExitStack() as place, tempfile.TemporaryDirectory(prefix="rankloom-") as folder:
            place.enter_context(self._place())
            path = Path(folder, product)
            async with self._turn(place) as runner:
                await runner.execute(
                    Command("perform", self._limits, product, str(path)), job.body, self.options.max_time_s
                )
            return path.open("rb")  # noqa: ASYNC230 - it was written just now

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """A place in the queue, which is held from a request's first byte until a worker takes it."""
        if self._waiting >= self.options.max_queued:
            raise QueueFull(f"the queue is full, with {self._waiting:,} waiting; try again shortly")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def _gathered(self, request: AsyncIterable[bytes], place: contextlib.ExitStack) -> bytes:
        body, limit_bytes = bytearray(), self.options.max_body
        try:
            async for piece in request:
                if len(body) + len(piece) > limit_bytes:
                    raise WorkFailed(f"the request is larger than the limit of {format_size(limit_bytes)}", "limit")
                if self._waiting_bytes + len(piece) > limit_bytes * _LARGEST_REQUESTS_QUEUED:
                    raise QueueFull(f"the queue is full, with {format_size(self._waiting_bytes)}; try again shortly")
                body += piece
                self._waiting_bytes += len(piece)
        finally:
            place.callback(self._release, len(body))
        return bytes(body)

    async def _admitted(self, body: bytes) -> str:
        """The request's action."""
        command = Command("admit", self._limits)
        if len(body) <= _SMALL_REQUEST_BYTES:
            with contextlib.suppress(WorkerLost):
                async with self._quick_reader.borrowed() as reader:
                    return (await reader.execute(command, body, _QUICK_READING_S))[0].action
        try:
            async with self._slow_reader.borrowed() as reader:
                return (await reader.execute(command, body, _SLOW_READING_S))[0].action
        except WorkerLost as lost:
            raise WorkFailed(f"cannot read the request: {lost}", lost.cause) from None

    def _release(self, size_bytes: int) -> None:
        self._waiting_bytes -= size_bytes

    @contextlib.asynccontextmanager
    async def _turn(self, place: contextlib.ExitStack) -> AsyncIterator[Worker]:
        async with self._runners.borrowed() as runner:
            place.close()
            self._running += 1
            try:
                yield runner
            finally:
                self._running -= 1

    async def _perform(self, job: Job, place: contextlib.ExitStack, with_report: bool) -> None:
        def progress(done: int, total: int) -> None:
            job.update(progress={"done": done, "total": total})

        ending: dict[str, Any] = {"state": "cancelled"}
        try:
            with place, job.scope:
                async with self._turn(place) as runner:
                    job.update(state="running")
                    command = Command("perform", self._limits, with_report=with_report)
                    head, result = await runner.execute(command, job.body, self.options.max_time_s, progress)
                if job.progress:
                    progress(job.progress["total"], job.progress["total"])
                ending = {"state": "done", "result": result, "text": head.text, "report": head.report}
        except WorkFailed as failure:
            ending = {"state": "failed", "error": str(failure)}
        finally:
            if ending["state"] == "cancelled" and not job.scope.cancel_called:
                ending["error"] = "the service was stopped"
            # The request is kept only for a trace or a report.
            job.update(**ending, body=job.body if ending["state"] == "done" else b"")
            self._finished += 1
            log("job ended", id=job.id, state=job.state)
            with trio.CancelScope(shield=True):
                await self._keep(job)

    async def _keep(self, job: Job) -> None:
        """If the disk fails, the newest job stays in memory, so that it can be fetched."""
        try:
            await trio.to_thread.run_sync(self._store.add, job.stored(), limiter=self._at_store)
            del self._jobs[job.id]
        except sqlite3.Error as error:
            print(f"rankloom: cannot store a finished job: {error}", file=sys.stderr)
            if self._unstored:
                del self._jobs[self._unstored.id]
            self._unstored = job
