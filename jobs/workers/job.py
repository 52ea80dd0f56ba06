"""Does many independent runs, here and in workers, with the outcomes of doing them here one by one.

The caller takes the runs in order, and does each that no worker has done. So a worker that fails costs only time,
and an error is always the first run's to raise one, raised in the caller with its own traceback.
"""

import logging
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

import trio

from ...devices.errors import UsageError
from ...devices.files import one_line
from ..common.progress import Progress, no_progress
from .options import ParallelOptions
from .results import Cause
from .work_queue import Done, State, WorkQueue

_POLL_S = 0.05
#: A process's first run also loads the compiled code, which says nothing of the runs to come.
_WARM_UP_S = 1.0


class HasCauses(Protocol):
    @property
    def causes(self) -> tuple[Cause, ...]: ...


Outcome = TypeVar("Outcome", bound=HasCauses)


async def run_all(
    work: Callable[[int], Awaitable[Outcome]],
    count: int,
    options: ParallelOptions,
    progress: Progress = no_progress,
    *,
    run_bytes: int = 0,
) -> list[Outcome]:
    """`work(0)` to `work(count - 1)`. Outcomes are plain data. `run_bytes` is the most data that one run holds."""
    job = _ParallelJob(work, count, progress)
    await (job.on_cluster(options.scheduler) if options.scheduler else job.on_cores(options.workers, run_bytes))
    return [job.runs.done[index].outcome for index in range(count)]


class _ParallelJob(Generic[Outcome]):
    def __init__(self, work: Callable[[int], Awaitable[Outcome]], count: int, progress: Progress) -> None:
        self.runs = WorkQueue(count)
        self._work, self._count, self._progress = work, count, progress
        self._own_runs = 0

    async def on_cores(self, workers: int | None, run_bytes: int) -> None:
        from .pool import LocalWorkers

        local, spent_s, finished = LocalWorkers(self._work, self.runs, workers, run_bytes), 0.0, False
        try:
            for index in range(self._count):
                local.grow(spent_s / max(self._own_runs, 1) * (self._count - len(self.runs.done)))
                started_s = time.monotonic()
                await self._finish_run(index, lambda: True)
                spent_s += max(time.monotonic() - started_s - _WARM_UP_S * (index == 0), 0)
            finished = True
        finally:
            self.runs.closed.set()
            local.release(finished=finished)

    async def on_cluster(self, address: str) -> None:
        from .dask import DaskWorkers

        remote = DaskWorkers(self._work, self.runs, address)

        def on_our_own() -> bool:
            if remote.failure and not self.runs.done:
                raise UsageError(remote.failure)
            if remote.failure and not self.runs.closed.is_set():
                self.runs.closed.set()
                _warn(f"{remote.failure}; doing the rest here")
            return bool(remote.failure)

        try:
            for index in range(self._count):
                await self._finish_run(index, on_our_own)
        finally:
            self.runs.closed.set()
            remote.close()
        if self._own_runs and not remote.failure:
            _warn(f"{self._own_runs:,} of {self._count:,} runs raised an exception on a worker, and were done here")

    async def _finish_run(self, index: int, may_take: Callable[[], bool]) -> None:
        """Return once a run is done, by whoever."""
        while (state := self.runs.claim(index, take_pending=may_take())) in (State.PENDING, State.IN_WORKER):
            # In a thread, because Trio's clock may not be a real one.
            await trio.to_thread.run_sync(self.runs.changed.wait, _POLL_S)
            self.runs.changed.clear()
            self._report()
        if state == State.IN_CALLER:
            await trio.lowlevel.checkpoint()
            self.runs.done[index] = Done(await self._work(index), "")
            self._own_runs += 1
        if printed := self.runs.done[index].printed:
            sys.stdout.write(printed)
        if state == State.IN_CALLER or index == self._count - 1:
            self._report()

    def _report(self) -> None:
        self._progress(len(self.runs.done), self._count)


def _warn(message: str) -> None:
    """Not a note of the result, which is the same wherever it ran."""
    logging.getLogger("rankloom").warning("rankloom: %s", one_line(message))
