"""In a ring or a mesh, each further rank adds the same time. So a few small samples tell the time of a large one."""

import functools
import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from ...devices.topology import Topology
from ...scheduler.table.records import Floats
from ...scheduler.table.rows import Rows
from ...scheduler.table.schedule import Schedule, Traffic
from .delay import Delay, costliest_overheads, figures_of, from_figures
from .specimen import Job, Progress, Specimen, Unfoldable, require_within_device
from .stand_in import Timer, block_size, is_addressed
from .symmetry import symmetric_schedule
from .traffic import grown_traffic, mesh_traffic, traffic_of

#: The samples of a mesh have from so many ranks to so many.
_FEWEST_RANKS, _MOST_RANKS = 48, 512
#: The samples of a ring are so many ranks apart. The next is tried if the times are not yet on a line.
_STRIDES = (4, 16, 64)
#: In the samples of a mesh, a large super pod or leaf has so many servers, and fewer if there are both.
_FEW_SERVERS, _FEWEST_SERVERS = (2, 3), (1, 2)
#: Two super pods or leaves in a mesh have only each other, and their time is off the line that more are on.
_FEWEST_BLOCKS = 3
#: By how much a sample may be off the line, as a share of what the samples differ by.
TOLERANCE = 0.005


class _Sample:
    """The collective on a few ranks."""

    def __init__(self, job: Job) -> None:
        self.job, specimen = job, Specimen(job, only_timed=True)
        self._specimen, table = specimen, specimen.cluster.table
        rows = specimen.queue(range(job.size))
        own = np.asarray(table.stream_ranks)[rows["stream"]] == job.ranks[0]
        self._needs = [float(own.sum()), len(table.stream_ranks) / job.size, len(table.signals) / job.size]
        self.overheads = costliest_overheads(rows)
        self.whole = specimen.schedule(rows)

    def figures(self, time_ps: int) -> list[float]:
        """The first member's tasks, a member's streams and notifies, and then a delay's figures."""
        return [*self._needs, *figures_of(time_ps, self.overheads)]

    def ring(self, period: int) -> Schedule | None:
        """Its rows for a `period`, with peers counted from its first member: ahead, or behind if negative."""
        found = symmetric_schedule(self.job, self._specimen, period)
        if not found:
            return None
        schedule = found.largest
        peers = schedule.rows["ref"]
        peers[is_addressed(schedule.rows) & (peers >= self.job.size - max(period, self.job.size // 3))] -= self.job.size
        return schedule


def extrapolated(job: Job, member_tasks: int | None, on_progress: Progress) -> Delay | None:
    """None if the samples, or the `member_tasks` of a real member, are not on a line."""
    server = len(job.topology.servers[0]) if len(job.topology.servers) > 1 else 1
    ranks = max(6 * server, _FEWEST_RANKS)
    if ranks > min(_MOST_RANKS, job.size):
        return None
    first = _Sample(job.on_first(ranks))
    if len(np.unique(first.whole.rows["ref"][: first.whole.track_starts[first.whole.member_starts[1]]])) >= ranks - 1:
        return _mesh(job, member_tasks, first, on_progress)
    for period in dict.fromkeys((1, server, 2 * server)):
        if not job.size % period and first.ring(period):
            return _ring(job, member_tasks, period, on_progress)
    return None


def _ring(job: Job, member_tasks: int | None, period: int, on_progress: Progress) -> Delay | None:
    """A short ring's rows fit any number of ranks. So they run on the real network, for the first of its steps."""
    timer = Timer(job.topology, on_progress)
    strides = _STRIDES[1:] if timer.is_regular else _STRIDES
    for stride in dict.fromkeys(math.lcm(each, period) for each in strides):
        sizes, figures, sent = (3 * stride, 4 * stride, 5 * stride), [], []
        if sizes[-1] > job.size:
            break
        for size in sizes:
            sample = _Sample(job.on_first(size))
            if not (schedule := sample.ring(period)):
                return None
            schedule.rows["ref"][is_addressed(schedule.rows)] %= job.size
            sent.append(traffic_of(schedule))
            figures.append(sample.figures(timer.time(schedule).time_ps))
        if not (total := grown_traffic(sent[-2], sent[-1], (job.size - size) / stride)):
            return None
        if line := _line_through([[size] for size in sizes], figures):
            traffic = functools.partial(Traffic, *total)
            return _delay(job, member_tasks, line([job.size]), sample.overheads, traffic, sizes)
    return None


def _mesh(job: Job, member_tasks: int | None, first: _Sample, on_progress: Progress) -> Delay | None:
    """Every rank has all for its peers, so the samples run on small machines of the same build."""
    topology, machine, sent = job.topology, job.topology.machine, traffic_of(first.whole)
    is_parallel = first.whole.track_counts[0] >= first.job.size
    if (block := block_size(topology)) is None or (is_parallel and job.size < _FEWEST_BLOCKS * block):
        return None
    server = len(topology.servers[0])
    pod = machine.servers_per_super_pod if topology.places[-1].super_pod else 0
    servers = math.gcd(pod, machine.network.servers_per_leaf)
    is_shrunk = servers > max(_FEW_SERVERS)
    points: list[list[int]] = []
    figures = []
    choices = _FEW_SERVERS if block == servers * server else _FEWEST_SERVERS
    for few in choices if is_shrunk else (servers,):
        for small in _small_machines(topology, few, servers, 2 if points else 3):
            sample = _Sample(job._replace(topology=small).on_first(small.size))
            points.append([small.size, few] if is_shrunk else [small.size])
            figures.append(sample.figures(Timer(small, on_progress).time(sample.whole).time_ps))
    if not (line := _line_through(points, figures)):
        return None
    real = line([job.size, servers] if is_shrunk else [job.size])
    if is_shrunk and pod and machine.network.oversubscription == 1 and (rest := job.size // server % pod):
        # The ranks of a short last pod have the most peers outside it.
        real = np.maximum(real, line([job.size, servers * rest / pod]))
    traffic = functools.partial(mesh_traffic, topology, sent.rows[(sent.rows["stream"] == 0) & (sent.rows["ref"] == 1)])
    return _delay(job, member_tasks, real, sample.overheads, traffic, sorted({point[0] for point in points}))


def _small_machines(topology: Topology, few: int, servers: int, count: int) -> list[Topology]:
    """So many sizes, with `few` servers for every `servers` of a super pod or a leaf."""
    machine, network = topology.machine, topology.machine.network
    if few != servers:
        pod = machine.servers_per_super_pod * few // servers if topology.places[-1].super_pod else 0
        network = msgspec.structs.replace(network, servers_per_leaf=network.servers_per_leaf * few // servers)
        machine = msgspec.structs.replace(machine, network=network, servers_per_super_pod=pod)
        topology = Topology.filled(machine, min(topology.size, _MOST_RANKS))
    block = block_size(topology) or _MOST_RANKS
    stride = -(-_FEWEST_RANKS // block)
    # Uplinks that hold up the real collective must hold up the samples too, though less of their traffic leaves a leaf.
    factor = network.oversubscription
    fewest = max(stride, _FEWEST_BLOCKS, math.ceil(factor / (factor - 1)) if factor > 1 else 0)
    sizes = [(fewest + number * stride) * block for number in range(count)]
    if sizes[-1] > min(_MOST_RANKS, topology.size):
        raise Unfoldable
    return [Topology(topology.name, machine, topology.places[:size]) for size in sizes]


def _line_through(
    points: Sequence[Sequence[int]], figures: Sequence[Sequence[float]]
) -> Callable[[Sequence[float]], Floats] | None:
    """Each figure as a linear function of a point's coordinates. None if some figure is not one."""
    terms, values = np.column_stack((np.ones(len(points)), points)), np.array(figures, float)
    slopes = np.linalg.lstsq(terms, values - values[0], rcond=None)[0]
    if (np.abs(values[0] + terms @ slopes - values) > TOLERANCE / 6 * np.ptp(values, axis=0) + 1e-6).any():
        return None
    return lambda point: values[0] + np.array([1, *point]) @ slopes


def _delay(
    job: Job,
    member_tasks: int | None,
    figures: Floats,
    overheads: Rows,
    traffic: Callable[[], Traffic],
    sizes: Sequence[int],
) -> Delay | None:
    """From `_Sample.figures` at the real size."""
    tasks, _, notifies = figures[:3]
    require_within_device(job, "notifies", round(notifies), job.topology.machine.device.max_notifies)
    if member_tasks and abs(member_tasks - tasks) > TOLERANCE * tasks:
        return None
    return Delay(*from_figures(figures[3:], overheads), traffic, tuple(sizes))
