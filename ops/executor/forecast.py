"""Refuses a run that cannot fit from what its first ranks queue, instead of after minutes of queueing."""

from collections.abc import Awaitable, Callable

from ...devices.errors import UsageError
from ...devices.memory import free_bytes
from ...scheduler.cluster import Cluster
from ...scheduler.table.addresses import MAX_REGIONS
from ...scheduler.table.storage import MAX_TASKS, TooManyTasks, too_many_tasks

_RANKS_BEFORE_ESTIMATE = 4
_RANKS_BEFORE_TREND = 128
#: A rank that queues fewer is soon done, so that there is no need to cut it short.
_SLOW_RANK_TASKS = 50_000
#: What the table and the timeline keep of any task. The checks and the programs' own objects come on top.
_TASK_BYTES = 80
_ALWAYS_FIT_TASKS = 2_000_000


class Lopsided(UsageError):
    """The first rank was cut short for having more than its share of tasks, but others have fewer. Start again."""


class Forecast:
    """`queue` runs the executor on one rank. `weight` says how many launches each that it queues stands for."""

    def __init__(
        self, cluster: Cluster, ranks: int, queue: Callable[[int], Awaitable[None]], weight: Callable[[], int]
    ) -> None:
        self._cluster, self._table = cluster, cluster.table
        self._ranks, self._queue, self._weight = ranks, queue, weight
        #: The table's length as each rank began; and the tasks and the new buffers of the first few.
        self._starts: list[int] = []
        self._tasks: list[int] = []
        self._buffers: list[int] = []

    async def queue(self, rank: int, *, within_share: bool = False) -> None:
        table = self._table
        first, regions, waits = len(table), len(table.regions), len(table.host_waits)
        self._starts.append(first)
        self._require_room_for_rest()
        await (self._queue_within_share(rank) if within_share else self._queue(rank))
        if len(self._tasks) == _RANKS_BEFORE_ESTIMATE:
            table.stow(min(self._tasks) * self._ranks)
        elif len(table.host_waits) == waits:
            self._tasks.append(len(table) - first)
            self._buffers.append(len(table.regions) - regions)
            if len(self._tasks) == _RANKS_BEFORE_ESTIMATE:
                _require_room(min(self._tasks) * self._ranks * self._weight(), min(self._buffers) * self._ranks)

    async def _queue_within_share(self, rank: int) -> None:
        """One rank alone may take minutes. So it is stopped at its share of the table, and a few others are tried."""
        share = max(MAX_TASKS // self._ranks, _SLOW_RANK_TASKS)
        if not await self._outgrows(rank, share, lambda: self._table.limit_tasks(MAX_TASKS)):
            return
        for other in sorted({self._ranks // 2, self._ranks - 1} - {rank}):
            if not await self._outgrows(other, share, _give_up):
                _give_up()
        raise TooManyTasks(
            f"more than {share:,} tasks on each of {self._ranks:,} ranks, and the limit is {MAX_TASKS:,} in all; "
            "use fewer ranks, launches or steps"
        )

    async def _outgrows(self, rank: int, share: int, before_waiting: Callable[[], None]) -> bool:
        """Once it waits on the host, other ranks queue their tasks too."""
        table, hooks, waits = self._table, self._cluster.hosts.before_parking, len(self._table.host_waits)
        table.limit_tasks(len(table) + share)
        hooks.append(before_waiting)
        try:
            await self._queue(rank)
        except TooManyTasks:
            if len(table.host_waits) > waits:
                raise
            return True
        finally:
            hooks.remove(before_waiting)
            table.limit_tasks(MAX_TASKS)
        return False

    def _require_room_for_rest(self) -> None:
        """A program's groups queue most of its tasks, so this goes by how the whole table has grown.

        Groups queue in bursts, and some ranks have more to do than others, so the rest are taken to be like the quieter
        of the last two quarters.
        """
        starts = self._starts
        done, queued = len(starts) - 1, starts[-1] - starts[0]
        if done >= _RANKS_BEFORE_TREND and queued > MAX_TASKS // 16:
            quarter = done // 4
            early, middle, late = starts[done - 2 * quarter :: quarter]
            expected = queued + min(middle - early, late - middle) * (self._ranks - done) // quarter
            if expected > 1.5 * MAX_TASKS:
                raise too_many_tasks(int(float(f"{expected:.1g}")))


def _give_up() -> None:
    raise Lopsided


def _require_room(tasks: int, buffers: int) -> None:
    if tasks > MAX_TASKS:
        raise too_many_tasks(tasks)
    if buffers > MAX_REGIONS:
        raise UsageError(f"about {buffers:,} buffers, and the limit is {MAX_REGIONS:,}; reuse some")
    if tasks > _ALWAYS_FIT_TASKS and tasks * _TASK_BYTES > (free := free_bytes()):
        raise TooManyTasks(
            f"about {tasks:,} tasks, which need over {tasks * _TASK_BYTES / 2**30:.1f} GiB, "
            f"and {free / 2**30:.1f} GiB are free; use fewer ranks, launches or steps"
        )
