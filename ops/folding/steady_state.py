"""In a ring or a mesh, each further rank adds the same time. So a few small samples tell the time of a large one."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ...devices.topology import Topology
from ...scheduler.table.kinds import Kind, is_overhead
from ...scheduler.table.records import Floats
from ...scheduler.table.rows import NEVER_PS, ROW, Rows
from ...scheduler.table.schedule import Schedule, Traffic
from .specimen import Job, Progress, Specimen, Unfoldable, require_within_device
from .stand_in import Timer, block_size, is_addressed, joining_level, traffic_of
from .symmetry import symmetric_schedule

#: The samples of a mesh have from so many ranks to so many.
_FEWEST_RANKS, _MOST_RANKS = 48, 512
#: The samples of a ring are so many ranks apart. The next is tried if the times are not yet on a line.
_STRIDES = (4, 16, 64)
#: In the samples of a mesh, a large super pod or leaf has so many servers.
_FEW_SERVERS = (2, 3)
#: By how much a sample may be off the line, as a share of what the samples differ by.
_TOLERANCE = 0.005
_OPERANDS = ("dst", "src", "amount")


class Extrapolated(NamedTuple):
    schedule: Schedule
    #: The samples' numbers of ranks.
    sizes: tuple[int, ...]


class _Sample:
    """The collective on a few ranks. A protocol's overheads are kept apart, since they do not grow in a line."""

    def __init__(self, job: Job) -> None:
        self.job, specimen = job, Specimen(job, only_timed=True)
        self._specimen, table = specimen, specimen.cluster.table
        rows = specimen.queue(range(job.size))
        own = np.asarray(table.stream_ranks)[rows["stream"]] == job.ranks[0]
        self._needs = [float(own.sum()), len(table.stream_ranks) / job.size, len(table.signals) / job.size]
        #: The START_UP and the AWAIT_HOST with the most to do, or none.
        self.overheads = _costliest(rows[is_overhead(rows["kind"])])
        self.whole = specimen.schedule(rows)

    def figures(self, time_ps: int) -> list[float]:
        """The time; one member's tasks, streams and notifies; and the overheads' operands."""
        return [time_ps, *self._needs, *(int(row[operand]) for row in self.overheads for operand in _OPERANDS)]

    def ring(self, period: int) -> Schedule | None:
        """Its rows for a `period`, with peers counted from its first member: ahead, or behind if negative."""
        found = symmetric_schedule(self.job, self._specimen, period)
        if not found:
            return None
        schedule = _without_overheads(found.largest)
        peers = schedule.rows["ref"]
        peers[is_addressed(schedule.rows) & (peers >= self.job.size - max(period, self.job.size // 3))] -= self.job.size
        return schedule


def extrapolated_schedule(job: Job, member_tasks: int | None, on_progress: Progress) -> Extrapolated | None:
    """One delay for each member. None if the samples, or the `member_tasks` of a real member, are not on a line."""
    server = len(job.topology.servers[0]) if len(job.topology.servers) > 1 else 1
    ranks = max(6 * server, _FEWEST_RANKS)
    if ranks > min(_MOST_RANKS, job.size):
        return None
    first = _Sample(job.on_first(ranks))
    if len(np.unique(first.whole.rows["ref"][: first.whole.track_starts[first.whole.member_starts[1]]])) >= ranks - 1:
        return _mesh(job, member_tasks, traffic_of(first.whole), on_progress)
    for period in dict.fromkeys((1, server, 2 * server)):
        if not job.size % period and first.ring(period):
            return _ring(job, member_tasks, period, on_progress)
    return None


def _ring(job: Job, member_tasks: int | None, period: int, on_progress: Progress) -> Extrapolated | None:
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
            sent.append(traffic_of(schedule).rows)
            if not np.array_equal(sent[0]["ref"], sent[-1]["ref"]):
                return None
            schedule.rows["ref"][is_addressed(schedule.rows)] %= job.size
            figures.append(sample.figures(timer.time(schedule).time_ps))
        if line := _line_through([[size] for size in sizes], figures):
            rows = sent[-1]
            rows["amount"] += np.round((rows["amount"] - sent[-2]["amount"]) * ((job.size - size) / stride)).astype(int)
            rows["ref"] %= job.size
            traffic = functools.partial(Traffic, rows, period)
            return _delay(job, member_tasks, line([job.size]), sample.overheads, traffic, sizes)
    return None


def _mesh(job: Job, member_tasks: int | None, sent: Traffic, on_progress: Progress) -> Extrapolated | None:
    """Every rank has all for its peers, so the samples run on small machines of the same build."""
    topology, machine = job.topology, job.topology.machine
    if block_size(topology) is None:
        return None
    server = len(topology.servers[0])
    pod = machine.servers_per_super_pod if topology.places[-1].super_pod else 0
    servers = math.gcd(pod, machine.network.servers_per_leaf)
    is_shrunk = servers > max(_FEW_SERVERS)
    points: list[list[int]] = []
    figures = []
    for few in _FEW_SERVERS if is_shrunk else (servers,):
        for small in _small_machines(topology, few, servers)[:: 2 if points else 1]:
            sample = _Sample(job._replace(topology=small).on_first(small.size))
            points.append([small.size, few] if is_shrunk else [small.size])
            figures.append(sample.figures(Timer(small, on_progress).time(_without_overheads(sample.whole)).time_ps))
    if not (line := _line_through(points, figures)):
        return None
    real = line([job.size, servers] if is_shrunk else [job.size])
    if is_shrunk and pod and machine.network.oversubscription == 1 and (rest := job.size // server % pod):
        # The ranks of a short last pod have the most peers outside it.
        real = np.maximum(real, line([job.size, servers * rest / pod]))
    traffic = functools.partial(
        _mesh_traffic, topology, sent.rows[(sent.rows["stream"] == 0) & (sent.rows["ref"] == 1)]
    )
    return _delay(job, member_tasks, real, sample.overheads, traffic, sorted({point[0] for point in points}))


def _small_machines(topology: Topology, few: int, servers: int) -> list[Topology]:
    """Three sizes, with `few` servers for every `servers` of a super pod or a leaf."""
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
    fewest = max(stride, 2, math.ceil(factor / (factor - 1)) if factor > 1 else 0)
    sizes = [(fewest + number * stride) * block for number in range(3)]
    if sizes[-1] > min(_MOST_RANKS, topology.size):
        raise Unfoldable
    return [Topology(topology.name, machine, topology.places[:size]) for size in sizes]


def _mesh_traffic(topology: Topology, to_one: Rows) -> Traffic:
    """Links carry the same if one server gets what a rank sends to all that are equally far.

    Where each pair of the machine has a link, that is too many to list, and only the one to the next rank is loaded.
    """
    machine, ranks = topology.machine, np.arange(topology.size)
    server = len(topology.servers[0]) if len(topology.servers) > 1 else 1
    widths = {1, machine.servers_per_super_pod, machine.network.servers_per_leaf} - {0}
    nested = [*sorted(width * server for width in widths if width * server < topology.size), topology.size]
    peers, shares = [], []
    for turn in range(1, server):
        peers.append(ranks - ranks % server + (ranks + turn) % server)
        shares.append(np.ones(topology.size))
    for inner, outer in itertools.pairwise(nested):
        first = ranks - ranks % outer
        group, own = np.minimum(topology.size - first, outer), np.minimum(topology.size - ranks + ranks % inner, inner)
        far = first + (ranks - first + inner) % group
        for turn in range(server):
            peers.append(far - far % server + (far + turn) % server)
            shares.append((group - own) / server if joining_level(topology).sharing == "port" else np.ones(len(far)))
    rows = np.tile(to_one, (len(peers) * topology.size, 1))
    rows["stream"], rows["ref"] = np.tile(ranks, len(peers))[:, None], np.concatenate(peers)[:, None]
    rows["amount"] = np.round(rows["amount"] * np.concatenate(shares)[:, None])
    return Traffic(rows[rows["amount"] > 0], topology.size)


def _line_through(
    points: Sequence[Sequence[int]], figures: Sequence[Sequence[float]]
) -> Callable[[Sequence[float]], Floats] | None:
    """Each figure as a linear function of a point's coordinates. None if some figure is not one."""
    terms, values = np.column_stack((np.ones(len(points)), points)), np.array(figures, float)
    slopes = np.linalg.lstsq(terms, values - values[0], rcond=None)[0]
    if (np.abs(values[0] + terms @ slopes - values) > _TOLERANCE / 6 * np.ptp(values, axis=0) + 1e-6).any():
        return None
    return lambda point: values[0] + np.array([1, *point]) @ slopes


def _delay(
    job: Job,
    member_tasks: int | None,
    figures: Floats,
    overheads: Rows,
    traffic: Callable[[], Traffic],
    sizes: Sequence[int],
) -> Extrapolated | None:
    """From `_Sample.figures` at the real size."""
    time_ps, tasks, _, notifies, *operands = figures
    require_within_device(job, "notifies", round(notifies), job.topology.machine.device.max_notifies)
    # An algorithm may take more passes at its real size.
    if time_ps > NEVER_PS / 2 or (member_tasks and abs(member_tasks - tasks) > _TOLERANCE * tasks):
        return None
    for operand, values in zip(_OPERANDS, np.reshape(operands, (-1, len(_OPERANDS))).T, strict=True):
        overheads[operand] = values.round()
    return Extrapolated(Schedule.of_delay(round(time_ps), traffic, overheads), tuple(sizes))


def _costliest(overheads: Rows) -> Rows:
    rows = np.zeros(0, ROW)
    for kind in (Kind.START_UP, Kind.AWAIT_HOST):
        if len(alike := overheads[overheads["kind"] == kind]):
            rows = np.append(rows, alike[:1])
            for operand in _OPERANDS:
                rows[operand][-1] = alike[operand].max()
    return rows


def _without_overheads(schedule: Schedule) -> Schedule:
    rows = schedule.rows.copy()
    overheads = is_overhead(rows["kind"])
    rows["kind"][overheads], rows["amount"][overheads] = Kind.SLEEP, 0
    return dataclasses.replace(schedule, rows=rows)
