"""Starts a built-in executor on one rank, because its first lines are where it refuses a parameter or a machine."""

import trio

from ...devices.errors import UsageError
from ...ops.executor.launch import Launcher
from ...scheduler.cluster import Cluster
from ...scheduler.table.storage import TooManyTasks
from ..common.cases import Case

_FIRST_TASKS = 8


def dry_run(case: Case) -> None:
    """Raises the UsageError that rank 0 raises before its first few tasks are queued. No task runs."""
    is_imported = case.executor.ranks is not None  # and so has been read whole
    if not is_imported and (refusal := trio.run(_refusal, case)):
        raise refusal


async def _refusal(case: Case) -> UsageError | None:
    refusal = None
    # Cancelled from the start, so that the executor ends at its first await, and the timeline never moves.
    with trio.CancelScope() as scope:
        scope.cancel()
        async with Cluster.open(case.topology, data=False, timed=False) as cluster:
            launch = Launcher(cluster).launches_of(case.executor.collective, case.shapes, case.scratch_bytes)(0)
            cluster.table.limit_tasks(_FIRST_TASKS)
            try:
                await launch.run(0, case.executor)
            except TooManyTasks:
                pass
            except UsageError as error:
                refusal = error
    return refusal
