"""Judges a collective, and works out its schedule. The larger it is, the less of it is queued."""

import functools
from typing import NamedTuple

import numpy as np

from ...scheduler.table.schedule import Schedule
from ...scheduler.table.table import MAX_TASKS
from .specimen import BeyondDevice, Job, Progress, Specimen, Unfoldable, require_within_device
from .stand_in import MOST_STEPS, Timer
from .steady_state import extrapolated_in_passes, extrapolated_in_ranks
from .symmetry import Symmetric, by_rank_or_server
from .traffic import traffic_of

#: Up to so many ranks, any algorithm can be judged in full in a second or two.
FEW_RANKS = 256
#: Past either of these, an algorithm of Rankloom's own is judged on `_SAMPLE_RANKS` instead. Following the data takes
#: memory for each pair of ranks.
_MOST_JUDGED_TASKS, _MOST_JUDGED_RANKS = 16_000_000, 2048
_SAMPLE_RANKS = 64
#: The most tasks that are queued to make a schedule: in all, and for each member where a few servers stand for all.
_MOST_QUEUED, _MOST_MEMBER_TASKS = 16_000_000, 50_000
_MOST_TRACKS = 2_000_000


class Plan(NamedTuple):
    schedule: Schedule
    #: On how many ranks the algorithm was judged in full.
    judged_ranks: int
    deterministic: bool
    #: The numbers of ranks from which its time is extrapolated, if it is.
    timed_ranks: tuple[int, ...] = ()


class Estimate(NamedTuple):
    tasks: int
    streams: int


def estimate(job: Job) -> Estimate:
    """For one launch in full."""
    may_sample = job.size > FEW_RANKS and job.executor.ranks is None
    member = (may_sample and _growing_member(job, only_timed=False)) or _first_member(Specimen(job))
    return Estimate(member.tasks * job.size, member.streams * job.size)


def _growing_member(job: Job, *, only_timed: bool) -> Estimate | None:
    """One member of a very large ring or mesh is costly to queue, so this goes by small ones. None for other kinds."""
    sizes = _SAMPLE_RANKS, 2 * _SAMPLE_RANKS
    small, large = (_first_member(Specimen(job.on_first(size), only_timed=only_timed)) for size in sizes)
    grows = large.tasks > max(1.5 * small.tasks, 3 * sizes[1])
    # Parameters can ask for levels that begin only among more ranks.
    if large.streams < sizes[1] and (job.shape.params or not grows):
        return None
    further = (job.size - sizes[1]) / _SAMPLE_RANKS
    return Estimate(*(round(late + (late - early) * further) for early, late in zip(small, large, strict=True)))


def _first_member(specimen: Specimen) -> Estimate:
    rows = specimen.queue([0])
    return Estimate(len(rows), len(np.unique(rows["stream"])))


def is_too_large_to_judge(job: Job) -> bool:
    if job.size <= FEW_RANKS or job.executor.ranks is not None:
        return False
    return job.size > _MOST_JUDGED_RANKS or estimate(job).tasks > _MOST_JUDGED_TASKS


def plan_in_full(job: Job, launches: int) -> Plan:
    """With two `launches`, what one leaves behind for the next is judged too."""
    specimen = Specimen(job)
    rows, *_ = [specimen.queue(range(job.size), number) for number in range(launches)]
    deterministic = specimen.judge()
    return Plan(specimen.schedule(rows), job.size, deterministic)


def plan_from_sample(job: Job, launches: int, on_progress: Progress, *, timed: bool, is_alone: bool) -> Plan:
    """`is_alone` says that nothing else runs on the machine, and that all its ranks arrive together."""
    sample = _judged_sample(job)
    deterministic = plan_in_full(sample, launches).deterministic
    large = _LargeJob(job, on_progress)
    if not timed:
        return Plan(Schedule.of_delay(0), sample.size, deterministic)
    try:
        schedule, timed_ranks = large.alone() if is_alone else (large.among_others(), ())
    except Unfoldable:
        if large.tasks <= MAX_TASKS:
            raise
        why = "its time cannot be extrapolated on this network" if is_alone else "it shares the machine with other work"
        raise BeyondDevice(
            f"{job.executor.name} on {job.size:,} ranks of {job.topology.name} has about {large.tasks:,} tasks, "
            f"and {why}; use fewer ranks, or another algorithm"
        ) from None
    return Plan(schedule, sample.size, deterministic, timed_ranks)


def _judged_sample(job: Job) -> Job:
    """An algorithm may do otherwise inside one NVLink domain, so the sample reaches past a rack of NVL72."""
    domains = job.topology.domains
    domain = sum(domains[rank] == domains[job.ranks[0]] for rank in job.ranks)
    return job.on_first(2 * domain if _SAMPLE_RANKS <= domain <= FEW_RANKS // 2 else _SAMPLE_RANKS)


class _LargeJob:
    """The ways to a schedule that queue less than the whole, and then the one that does not."""

    def __init__(self, job: Job, on_progress: Progress) -> None:
        self._job, self._on_progress = job, on_progress
        growing = _growing_member(job, only_timed=True)
        member = growing or _first_member(self._specimen)
        self.tasks, self._streams = member.tasks * job.size, member.streams * job.size
        #: Of the first member, if it has been queued.
        self._member_tasks = None if growing else member.tasks
        require_within_device(job, "streams", member.streams, job.topology.machine.device.max_streams)

    @functools.cached_property
    def _specimen(self) -> Specimen:
        specimen = Specimen(self._job, only_timed=True)
        specimen.cluster.on_progress = self._on_progress
        return specimen

    def among_others(self) -> Schedule:
        """All its transfers run, since they may meet others."""
        if self.tasks > MOST_STEPS:
            raise Unfoldable
        found = self._symmetric()
        return found.largest if found and found.largest is found.smallest else self._of_every_member()

    def alone(self) -> tuple[Schedule, tuple[int, ...]]:
        """Also returns the numbers of ranks from which the time is extrapolated, if it is."""
        job, member_tasks = self._job, self._member_tasks
        timer = Timer(job.topology, self._on_progress)
        if self.tasks > _MOST_QUEUED:
            if member_tasks and (steady := extrapolated_in_passes(job, member_tasks, timer)):
                return steady
            if self.tasks > job.size**2 and (steady := extrapolated_in_ranks(job, member_tasks, self._on_progress)):
                return steady
        if (found := self._symmetric()) and (timing := timer.time_alike(found)):
            schedule = Schedule.of_delay(timing.time_ps, functools.partial(traffic_of, found.mean))
            return schedule, () if timing.is_exact else (timing.ranks,)
        return self._of_every_member(), ()

    def _symmetric(self) -> Symmetric | None:
        if self._streams > _MOST_TRACKS or self.tasks > _MOST_MEMBER_TASKS * self._job.size:
            return None
        return by_rank_or_server(self._job, self._specimen)

    def _of_every_member(self) -> Schedule:
        if self.tasks > _MOST_QUEUED or self._streams > _MOST_TRACKS:
            raise Unfoldable
        return self._specimen.schedule(self._specimen.queue(range(self._job.size)))
