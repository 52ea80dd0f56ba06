"""Measured calls, each queued once, and then timed under any figures by the timeline itself."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...devices.errors import Unsupported
from ...devices.machine import Machine
from ...devices.topology import Topology
from ...scheduler.engine.timeline import Timeline
from ...scheduler.findings import Replay
from ...scheduler.network.fabric import wire
from ...scheduler.network.state import Fabric
from ...scheduler.state import Pause
from ...scheduler.table.kinds import Option
from ...scheduler.table.records import Floats
from ...scheduler.table.rows import NEVER_PS, PS_PER_US
from ...scheduler.table.table import TaskTable
from ..common.cases import Case, make_case
from ..common.execute import perform
from ..common.options import ShapeOptions
from ..common.targets import find_target

_SLOW_TASKS = 4_000


class Trial(NamedTuple):
    collective: str
    size_bytes: int
    measured_us: float
    dtype: str | None
    algorithm: str
    table: TaskTable

    @property
    def sweep(self) -> tuple[int, str, int]:
        """Its ranks, its collective, and the ranks of a server."""
        return self.table.topology.size, self.collective, len(self.table.topology.servers[0])

    @property
    def is_slow(self) -> bool:
        return len(self.table) > _SLOW_TASKS

    def is_priced_by(self, owner: str) -> bool:
        """False if the figures of this protocol or link cannot change its time."""
        topology = self.table.topology
        protocols = {protocol.name: protocol.like for protocol in topology.machine.protocols}
        if owner in protocols:
            own: str | None = self.algorithm.partition(" (")[2].removesuffix(")")
            while own and own != owner:
                own = protocols[own]
            return own == owner
        links = [level for level in topology.machine.levels if level.link == owner]
        return not links or any(topology.domains) or any(level.transport != "RDMA" for level in links)


async def queue_trial(
    topology: Topology, collective: str, size_bytes: int, measured_us: float, dtype: str | None = None
) -> Trial:
    """The bare collective's tasks. With no `dtype` the elements are bytes, so that any size can be met."""
    case = _case(topology, collective, size_bytes, dtype)
    table = (await perform(case, Replay(1), data=False, timed=False)).execution.table
    if table.host_waits or (table.rows["options"] & Option.CALLS_HOST).any():
        raise Unsupported(f"{case.executor.name} waits on the host, so it cannot be calibrated")
    return Trial(collective, size_bytes, measured_us, dtype, _algorithm(case), table)


async def under_rules(trials: Sequence[Trial], machine: Machine) -> list[Trial]:
    """The same trials, with those queued again for which `machine` chooses another algorithm."""
    topologies, chosen = _moved(trials, machine), []
    for trial in trials:
        call = topologies[trial.table.topology], trial.collective, trial.size_bytes
        same = _algorithm(_case(*call, trial.dtype)) == trial.algorithm
        chosen.append(trial if same else await queue_trial(*call, trial.measured_us, trial.dtype))
    return chosen


def _case(topology: Topology, collective: str, size_bytes: int, dtype: str | None) -> Case:
    options = ShapeOptions(topology=topology, size=size_bytes, dtype=dtype or "int8")
    return make_case(collective, find_target(collective, options)[0], options)


def _algorithm(case: Case) -> str:
    return case.executor.name.partition("/")[2]


def _moved(trials: Sequence[Trial], machine: Machine) -> dict[Topology, Topology]:
    """For each of the trials' topologies, the same ranks on `machine`."""
    return {each: Topology(each.name, machine, each.places) for each in {trial.table.topology for trial in trials}}


def times_us(trials: Sequence[Trial], machine: Machine, threads: int = 1) -> Floats:
    """What `run` would give on `machine`, which differs from the trials' own in its figures alone."""
    fabrics = {old: wire(new).fabric for old, new in _moved(trials, machine).items()}

    def time_us(trial: Trial) -> float:
        return _time_us(trial.table, fabrics[trial.table.topology])

    is_slow = np.array([trial.is_slow and threads > 1 for trial in trials], bool)
    times = np.zeros(len(trials))
    # The timeline's loop releases the GIL, but a quick trial is mostly Python, which would hold up the others.
    times[~is_slow] = [time_us(trial) for trial in itertools.compress(trials, ~is_slow)]
    with ThreadPoolExecutor(threads) as pool:
        times[is_slow] = list(pool.map(time_us, itertools.compress(trials, is_slow)))
    return times


def _time_us(table: TaskTable, fabric: Fabric) -> float:
    timeline = Timeline(table, timed=True, seed=0, timeout_s=0)
    timeline.state = timeline.state._replace(fabric=fabric)
    while timeline.advance(NEVER_PS)[0] != Pause.QUIET:
        pass
    assert len(timeline.order) == len(table)
    return timeline.now_ps / PS_PER_US
