"""Judges a collective, and works out its schedule. The larger it is, the less of it is queued."""

from typing import NamedTuple

from ...scheduler.table.schedule import Schedule
from ...scheduler.table.storage import MAX_TASKS
from .large import SAMPLE_RANKS, Estimate, LargeJob, growing_member, queued_member
from .specimen import BeyondDevice, Job, Progress, Specimen, Unfoldable
from .stand_in import block_size, joining_level

#: Up to so many ranks, any algorithm can be judged in full in a second or two.
FEW_RANKS = 256
#: Past either of these, an algorithm of Rankloom's own is judged on `SAMPLE_RANKS` instead. Following the data takes
#: memory for each pair of ranks.
_MOST_JUDGED_TASKS, _MOST_JUDGED_RANKS = 16_000_000, 2048


class Plan(NamedTuple):
    schedule: Schedule
    #: On how many ranks the algorithm was judged in full.
    judged_ranks: int
    deterministic: bool
    #: The numbers of ranks from which its time is extrapolated, if it is.
    timed_ranks: tuple[int, ...] = ()


def estimate(job: Job) -> Estimate:
    """For one launch in full."""
    may_sample = job.size > FEW_RANKS and job.executor.ranks is None
    member = (may_sample and growing_member(job, only_timed=False)) or queued_member(Specimen(job))
    return Estimate(member.tasks * job.size, member.streams * job.size)


def is_too_large_to_judge(job: Job) -> bool:
    if job.size <= FEW_RANKS or job.executor.ranks is not None:
        return False
    return job.size > _MOST_JUDGED_RANKS or estimate(job).tasks > _MOST_JUDGED_TASKS


def is_slow_to_time(job: Job) -> bool:
    """Whether it is a mesh through NICs, where each of p * p flows that ends changes the rates of p others."""
    if job.size <= FEW_RANKS or job.executor.ranks is not None or block_size(job.topology) is None:
        return False
    return joining_level(job.topology).transport == "RDMA" and estimate(job).streams >= job.size**2


def plan_in_full(job: Job, launches: int) -> Plan:
    """With two `launches`, what one leaves behind for the next is judged too."""
    specimen = Specimen(job)
    rows, *_ = [specimen.queue(range(job.size), number) for number in range(launches)]
    deterministic = specimen.judge()
    return Plan(specimen.schedule(rows), job.size, deterministic)


def plan_from_sample(job: Job, launches: int, on_progress: Progress, *, timed: bool, is_alone: bool) -> Plan:
    """`is_alone` says that nothing else runs on the machine, and that all its ranks arrive together."""
    large = LargeJob(job, on_progress)
    sample = _judged_sample([job, *large.with_few_passes()][-1])
    deterministic = plan_in_full(sample, launches).deterministic
    if not timed:
        return Plan(Schedule.of_delay(0), sample.size, deterministic)
    try:
        if is_alone and (delay := large.delay()):
            return Plan(delay.schedule(), sample.size, deterministic, delay.timed_ranks)
        return Plan(large.stepped(), sample.size, deterministic)
    except Unfoldable:
        if large.tasks <= MAX_TASKS:
            raise
        why = "its time cannot be extrapolated on this network" if is_alone else "it shares the machine with other work"
        raise BeyondDevice(
            f"{job.executor.name} on {job.size:,} ranks of {job.topology.name} has about {large.tasks:,} tasks, "
            f"and {why}; use fewer ranks, or another algorithm"
        ) from None


def _judged_sample(job: Job) -> Job:
    """An algorithm may do otherwise inside one NVLink domain, so the sample reaches past a rack of NVL72."""
    domains = job.topology.domains
    domain = sum(domains[rank] == domains[job.ranks[0]] for rank in job.ranks)
    return job.on_first(2 * domain if SAMPLE_RANKS <= domain <= FEW_RANKS // 2 else SAMPLE_RANKS)
