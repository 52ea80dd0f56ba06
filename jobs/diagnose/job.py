"""diagnose: the ranks at fault in a real job, from its flight-recorder dumps."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable

import trio

from ...checks.rules.hung_job import blame_hang
from ...checks.rules.mismatch.calls import Call
from ...checks.wording import ranks_phrase
from ...devices.errors import UsageError
from ...devices.files import PathLike
from ...scheduler.findings import TaskRef
from ..common.blocking import block_on
from ..common.execute import collector_paused
from ..common.progress import Progress, no_progress
from .call_logs import CallLogs
from .dumps import DumpFile, Unreadable, by_rank, find_dumps, read_dump
from .results import DiagnoseResult, Stop

_GLOO_NOTE = "not covered: gloo records no sends or receives, and not whether a call that ended has failed"


async def diagnose(paths: PathLike | Iterable[PathLike]) -> DiagnoseResult:
    """Name the ranks at fault, from a folder of PyTorch's flight-recorder dumps or from the files themselves."""
    return await diagnose_job(find_dumps([paths] if isinstance(paths, str | os.PathLike) else paths))


def diagnose_sync(paths: PathLike | Iterable[PathLike]) -> DiagnoseResult:
    """`diagnose` for code that is not async."""
    return block_on(lambda: diagnose(paths))


async def diagnose_job(given: Iterable[DumpFile], progress: Progress = no_progress) -> DiagnoseResult:
    files, collected = by_rank(given), CallLogs()
    unusable: dict[str, list[int]] = defaultdict(list)
    with collector_paused():
        for done, (rank, file) in enumerate(files.items()):
            progress(done, len(files))
            await trio.lowlevel.checkpoint()
            try:
                collected.add(rank, read_dump(file))
            except Unreadable as why:
                unusable[str(why)].append(rank)
        size = max(collected.highest_rank, *files, 0) + 1
        logs = collected.finish(size)
        if not logs:
            raise UsageError("no dump can be read: all are empty, cut off or damaged" if files else "no dump is given")
        if not any(log.calls or log.wrapped for log in logs.values()):
            raise UsageError("the dumps hold no calls; run the job with TORCH_FR_BUFFER_SIZE=2000")
        without_dump = [rank for rank in range(size) if rank not in logs]
        diagnosis = blame_hang(logs, without_dump, _locator(files))
    unusable["missing"] = [rank for rank in without_dump if rank not in files]
    notes = [f"not covered: {ranks_phrase(ranks)}, whose dump is {why}" for why, ranks in unusable.items() if ranks]
    return DiagnoseResult(
        findings=diagnosis.findings,
        culprits=diagnosis.culprits,
        ranks=size,
        calls=sum(len(log.calls) for log in logs.values()),
        stops=[_stop(call) for call in diagnosis.stopped_at.values()],
        without_dump=without_dump,
        notes=[*notes, _GLOO_NOTE] if collected.has_gloo else notes,
    )


def _stop(call: Call) -> Stop:
    return Stop(call.rank, call.name, call.group.title, None if call.group.point_to_point else call.sequence + 1)


def _locator(files: dict[int, DumpFile]) -> Callable[[Call], TaskRef]:
    """Stack frames are most of a dump, so they are not kept: the few dumps that findings need are read again."""
    entries = functools.lru_cache(maxsize=4)(lambda rank: read_dump(files[rank]).entries)

    def locate(call: Call) -> TaskRef:
        entry = entries(call.rank)[call.source]
        return TaskRef(call.rank, f"group {entry.process_group[0]}", entry.record_id, call.name, *entry.users_line())

    return locate
