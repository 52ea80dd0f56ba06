"""The schedule of a collective that is too large to judge, from as little of it as will do."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...scheduler.table.schedule import Schedule
from ..executor.split import aligned_down
from .delay import Delay, costliest_overheads, figures_of, from_figures
from .specimen import Job, Progress, Specimen, Unfoldable, require_within_device
from .stand_in import MOST_STEPS, Timer
from .steady_state import TOLERANCE, extrapolated
from .symmetry import Symmetric, by_rank_or_server
from .traffic import scaled_traffic, traffic_of

SAMPLE_RANKS = 64
#: The most tasks that are queued to make a schedule: in all, and for each member where a few servers stand for all.
_MOST_QUEUED, _MOST_MEMBER_TASKS = 16_000_000, 50_000
_MOST_TRACKS = 2_000_000
#: Up to so many passes through scratch, two samples with fewer would save nothing.
_FEW_PASSES = 6


class Estimate(NamedTuple):
    tasks: int
    streams: int


def queued_member(specimen: Specimen, member: int = 0) -> Estimate:
    rows = specimen.queue([member])
    return Estimate(len(rows), len(np.unique(rows["stream"])))


def growing_member(job: Job, *, only_timed: bool) -> Estimate | None:
    """One member of a very large ring or mesh is costly to queue, so this goes by small ones. None for other kinds."""
    sizes = SAMPLE_RANKS, 2 * SAMPLE_RANKS
    small, large = (queued_member(Specimen(job.on_first(size), only_timed=only_timed)) for size in sizes)
    grows = large.tasks > max(1.5 * small.tasks, 3 * sizes[1])
    # Parameters can ask for levels that begin only among more ranks.
    if large.streams < sizes[1] and (job.shape.params or not grows):
        return None
    further = (job.size - sizes[1]) / SAMPLE_RANKS
    return Estimate(*(round(late + (late - early) * further) for early, late in zip(small, large, strict=True)))


class LargeJob:
    def __init__(self, job: Job, on_progress: Progress) -> None:
        self._job, self._on_progress = job, on_progress
        #: The tasks of the first member, if it has been queued.
        self._first_tasks: int | None = None
        if not (member := growing_member(job, only_timed=True)):
            # The root of a tree has more to do than most, and its leaves have less.
            few = [queued_member(self._specimen, each) for each in (0, 1, job.size // 2 + 2)]
            self._first_tasks, member = few[0].tasks, sorted(few)[1]
        self.tasks, self._streams = member.tasks * job.size, member.streams * job.size
        self._is_mesh = member.streams >= job.size
        require_within_device(job, "streams", member.streams, job.topology.machine.device.max_streams)

    @functools.cached_property
    def _specimen(self) -> Specimen:
        specimen = Specimen(self._job, only_timed=True)
        specimen.cluster.on_progress = self._on_progress
        return specimen

    def with_few_passes(self) -> list[Job]:
        """If it takes many passes through scratch: the same with the last two of them, and with the last three."""
        job, shape, item_bytes = self._job, self._job.shape, self._job.shape.element.size_bytes
        room = aligned_down(job.scratch_bytes // item_bytes // job.size, item_bytes)
        stride = room * job.size // job.collective.size_factor(job.size)
        if self.tasks <= _MOST_QUEUED or not 0 < _FEW_PASSES * stride < shape.count:
            return []
        counts = (passes * stride + (shape.count % stride or stride) for passes in (1, 2))
        few = [job._replace(shape=dataclasses.replace(shape, count=count)) for count in counts]
        early, late = (queued_member(Specimen(each.on_first(SAMPLE_RANKS))).tasks for each in few)
        return few if late > early else []

    def stepped(self) -> Schedule:
        """One whose transfers all run in the timeline, where they may meet others."""
        if self.tasks > MOST_STEPS:
            raise Unfoldable
        if (found := self._symmetric) and found.largest is found.smallest:
            return found.largest
        if self.tasks > _MOST_QUEUED or self._streams > _MOST_TRACKS:
            raise Unfoldable
        return self._specimen.schedule(self._specimen.queue(range(self._job.size)))

    def delay(self) -> Delay | None:
        """For a launch that has the machine to itself. None if that takes all of its transfers."""
        job = self._job
        if (few := self.with_few_passes()) and (delay := self._from_few_passes(*few)):
            return delay
        is_long = self._is_mesh or self.tasks > max(_MOST_QUEUED, job.size**2)
        if is_long and (delay := extrapolated(job, self._first_tasks, self._on_progress)):
            return delay
        if (found := self._symmetric) and (timing := Timer(job.topology, self._on_progress).time_alike(found)):
            traffic, timed_ranks = functools.partial(traffic_of, found.mean), () if timing.is_exact else (timing.ranks,)
            return Delay(timing.time_ps, costliest_overheads(found.largest.rows), traffic, timed_ranks)
        return None

    def _from_few_passes(self, fewer: Job, more: Job) -> Delay | None:
        """Each further pass adds the same time."""
        count, tasks, delays = self._job.shape.count, [], []
        further = (count - more.shape.count) / (more.shape.count - fewer.shape.count)
        for job in (fewer, more):
            sample = LargeJob(job, self._on_progress)
            if not (delay := sample.delay()):
                return None
            tasks.append(sample.tasks)
            delays.append(delay)
        if abs(tasks[1] + (tasks[1] - tasks[0]) * further - self.tasks) > TOLERANCE * self.tasks:
            return None
        early, late = (figures_of(each.time_ps, each.overheads) for each in delays)
        time_ps, overheads = from_figures(late + (late - early) * further, delays[1].overheads)
        traffic = functools.partial(scaled_traffic, delays[1].traffic, count / more.shape.count)
        return Delay(time_ps, overheads, traffic, delays[1].timed_ranks or (self._job.size,))

    @functools.cached_property
    def _symmetric(self) -> Symmetric | None:
        if self._streams > _MOST_TRACKS or self.tasks > _MOST_MEMBER_TASKS * self._job.size:
            return None
        return by_rank_or_server(self._job, self._specimen)
