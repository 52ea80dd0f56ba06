"""Executes a case on a cluster of its own. `run` and `check` differ only in how, and in what they then ask."""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ...checks.causes import with_notes
from ...checks.provenance.prepare import expects
from ...devices.memory import require_memory
from ...ops.executor.forecast import Lopsided
from ...ops.executor.launch import InputLoader, Judge, Launcher, Usage
from ...ops.executor.python_state import PythonState
from ...ops.folding.folder import Folder
from ...ops.folding.restrictions import Restrictions, StartOver
from ...ops.folding.summary import Folded
from ...ops.groups.program import Program
from ...scheduler.cluster import Cluster, NeedsData
from ...scheduler.engine.timeline import DEFAULT_TIMEOUT_S
from ...scheduler.execution import Execution
from ...scheduler.faults.inject import Injection
from ...scheduler.faults.replay import Holds
from ...scheduler.faults.specs import parse_fault
from ...scheduler.findings import Finding, Replay
from ...scheduler.hosts import Host
from ...scheduler.table.storage import MAX_TASKS, TooManyTasks, too_many_tasks
from .branches import branches_taken
from .cases import Case
from .detail import attach_folder, why_in_full
from .inputs import generated
from .log import log
from .progress import watcher

#: From so many launches of each shape, and of all ranks together, a trial costs little and can save much.
_MANY_ROUNDS, _MANY_LAUNCHES = 32, 2**14
#: One rank's folded launch takes the memory of so many tasks.
_FOLDED_LAUNCH_TASKS = 12


class Performance(NamedTuple):
    execution: Execution
    #: Each rank's output after the last launch, in a run with data.
    outputs: list[np.ndarray] | None
    judges: Sequence[Judge]
    notes: list[str]
    usage: Usage
    compared: str | None
    folded: list[Folded]
    #: Whether each folded collective gives the same bits in every interleaving.
    folds_deterministically: bool

    @property
    def claim(self) -> str | None:
        """The collectives, and the claims of its own, that results are held to."""
        operations = (launch.operation for launch in self.execution.launches)
        names = dict.fromkeys(each.name for each in operations if each.parts is not None)
        names |= dict.fromkeys(each.collective for each in self.folded)
        return ", ".join([*names, "rank.expect"] if len(expects(self.execution)) else names) or None

    def amended(self, case: Case, findings: list[Finding]) -> list[Finding]:
        """The checks' findings, with what operators have to add, and the commands that replay them."""
        for judge in self.judges:
            findings = judge(self.execution, findings)
        if findings and (taken := branches_taken(self.execution.replay.branches, self.usage.asked)):
            findings = [with_notes(each, *taken) for each in findings]
        return [msgspec.structs.replace(each, command=each.replay and case.command(each.replay)) for each in findings]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A mesh makes millions of handles and no garbage, and the collector would take half its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


async def perform(
    case: Case,
    replay: Replay,
    *,
    data: bool,
    timed: bool,
    inputs: InputLoader | None = None,
    if_remembers: int = 0,
    max_tasks: int = MAX_TASKS,
    restore: Callable[[], None] | None = None,
) -> Performance:
    """Run `replay.launches` launches; or `if_remembers`, if that is more and one launch can differ from the next.

    Where folding turns out to have left out too much, the target runs again, after a call of `restore`. Unless
    that is given, a program's Python state is put back.
    """
    if restore is None:
        may_start_over = isinstance(case.executor, Program)
        restore = PythonState(case.executor, case.shapes[0].params.values()).restore if may_start_over else lambda: None
    attempt = functools.partial(_attempt, replay, data, timed, inputs, if_remembers, max_tasks)
    performance = await _until_sound(functools.partial(attempt, case), restore)
    if why := why_in_full(performance.execution):
        restore()
        try:
            performance = await attempt(dataclasses.replace(case, detail="full"), Restrictions(cut_short=False))
        except TooManyTasks as error:
            raise TooManyTasks(f"{error} (nothing can be folded, since {why})") from None
        performance.notes.append(f"nothing is folded, since {why}")
    return performance


async def _until_sound(
    attempt: Callable[[Restrictions], Awaitable[Performance]], restore: Callable[[], None]
) -> Performance:
    restrictions = Restrictions()
    while True:
        try:
            performance = await attempt(restrictions)
        except StartOver:
            restore()
        except Lopsided:
            restrictions.cut_short = False
            restore()
        except TooManyTasks as error:
            error.args = ("; ".join([str(error), *restrictions.notes]),)
            raise
        else:
            performance.notes.extend(restrictions.notes)
            return performance


async def _attempt(
    replay: Replay,
    data: bool,
    timed: bool,
    inputs: InputLoader | None,
    if_remembers: int,
    max_tasks: int,
    case: Case,
    restrictions: Restrictions,
) -> Performance:
    timeout_s = DEFAULT_TIMEOUT_S if replay.timeout_s is None else replay.timeout_s
    many = replay.launches >= _MANY_ROUNDS * len(case.shapes) and replay.launches * case.topology.size >= _MANY_LAUNCHES
    if many and max_tasks == MAX_TASKS:
        await _require_room(case, replay.launches)
    with collector_paused():
        async with Cluster.open(
            case.topology, data=data, timed=timed, seed=replay.seed, timeout_s=timeout_s
        ) as cluster:
            cluster.table.limit_tasks(max_tasks)
            launcher = Launcher(cluster)
            is_whole_program = isinstance(case.executor, Program) and max_tasks == MAX_TASKS
            launcher.may_cut_short = is_whole_program and restrictions.cut_short
            attach_folder(launcher, case, replay, restrictions)
            performance = await perform_on(launcher, case, replay, inputs, if_remembers)
        launcher.dismantle()
    return performance


async def _require_room(case: Case, launches: int) -> None:
    """Try one launch of each shape, so that too many are refused at once instead of after a minute of queueing."""
    with collector_paused(), contextlib.suppress(NeedsData, StartOver):
        async with Cluster.open(case.topology, data=False, timed=False) as cluster:
            launcher = Launcher(cluster)
            launcher.stands_for = launches // len(case.shapes)
            if launches * case.topology.size * _FOLDED_LAUNCH_TASKS <= MAX_TASKS:
                attach_folder(launcher, case, Replay(), Restrictions(inline=False))
            await perform_on(launcher, case, Replay(len(case.shapes)), None)
            tasks = len(cluster.table) * (1 if launcher.usage.counts_launches else launcher.stands_for)
        launcher.dismantle()
        if tasks > MAX_TASKS:
            raise too_many_tasks(tasks)


async def perform_on(
    launcher: Launcher, case: Case, replay: Replay, inputs: InputLoader | None, if_remembers: int = 0
) -> Performance:
    """As `perform`, after whatever the launcher's cluster has done so far."""
    cluster, first_task, started_ps = launcher.cluster, len(launcher.cluster.table), launcher.cluster.timeline.now_ps
    launcher.judges, launcher.notes, launcher.compared, cluster.on_progress = [], [], None, watcher.get()
    launcher.branches, launcher.usage.asked = replay.branches, {}
    injection, holds = Injection(cluster, map(parse_fault, replay.faults)), Holds(cluster, replay)
    hosts, inputs = [Host(rank) for rank in range(case.topology.size)], inputs or generated(case.shapes[0].element)
    launch = launcher.launches_of(case.executor.collective, case.shapes, case.scratch_bytes)
    if cluster.memory:
        require_memory(case.data_bytes)
    log("queueing", target=case.title, launches=replay.launches)
    await launcher.perform(case.executor, launch, range(replay.launches), hosts, inputs)
    if launcher.usage.remembers and if_remembers > replay.launches and not any(host.error for host in hosts):
        await launcher.perform(case.executor, launch, range(replay.launches, if_remembers), hosts, inputs)
        replay = msgspec.structs.replace(replay, launches=if_remembers)
    folder = launcher.folder if isinstance(launcher.folder, Folder) else None
    log("running", tasks=len(cluster.table) - first_task)
    if folder:
        folder.require_sound()
    await cluster.settle()
    if folder:  # groups may have been queueing still
        folder.require_sound()
    cluster.on_progress("judging", 0, 0)
    log("judging", time_us=cluster.now_us)
    injection.finish(complete=not any(host.error for host in hosts))
    if not any(host.error for host in hosts):
        holds.require_all_found()
    memory, last = cluster.memory, launch(replay.launches - 1)
    outputs = [memory.array(output) for _, (_, output, _) in last.members] if memory else None
    execution = Execution(cluster, hosts, replay, first_task, started_ps)
    folds = (folder.summary(), folder.deterministic) if folder else ([], True)
    return Performance(execution, outputs, launcher.judges, launcher.notes, launcher.usage, launcher.compared, *folds)
