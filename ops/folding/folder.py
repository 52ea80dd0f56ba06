"""Decides which collectives of a run are folded, and keeps what it has learnt of each shape."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable, Sequence, Set

import msgspec
import numpy as np

from ...devices.errors import UsageError
from ...devices.topology import renumbered
from ...scheduler.effects import Store
from ...scheduler.findings import Replay
from ...scheduler.stream import Stream
from ...scheduler.table.entries import Action
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind, Option
from ...scheduler.table.schedule import FoldedCollective, Schedule
from ...scheduler.table.storage import MAX_TASKS
from ..executor.executor import Executor
from ..executor.launch import CollectiveLaunch, Launchable, Launcher
from .own_launches import OwnLaunches
from .plans import FEW_RANKS, Plan, estimate, is_slow_to_time, is_too_large_to_judge, plan_from_sample, plan_in_full
from .restrictions import Restrictions, StartOver
from .specimen import BeyondDevice, Job, Unfoldable
from .summary import Folded
from .values import deliver

#: In full too, no member of these ends before all have begun: each needs data from all, or leave to write.
FOLDABLE = frozenset(("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"))
#: A member of these may end before all have begun, so its output cannot be worked out when it ends.
_ROOTED = frozenset(("broadcast", "reduce", "scatter", "gather"))
#: From about so many tasks, `auto` takes a run in full to be slow.
SLOW_TASKS = 2_000_000
#: With fewer launches, judging a target's one shape apart saves too little.
_MANY_LAUNCHES = 8


class Folder:
    """`unfolded` are the ranks whose collectives stay in full. Unless `always`, it folds only in a run that is slow."""

    def __init__(
        self, launcher: Launcher, replay: Replay, *, always: bool, unfolded: Set[int], restrictions: Restrictions
    ) -> None:
        self._launcher, self._table, self.restrictions = launcher, launcher.cluster.table, restrictions
        self._launches_judged, self._unfolded, self._seeded = 2 if replay.thorough else 1, unfolded, bool(replay.seed)
        self.is_on = always or restrictions.from_start
        restrictions.are_broken = False
        #: Whether the run is to be judged for every interleaving.
        self.is_thorough = replay.thorough
        #: Whether folded collectives give their outputs values.
        self.follows_values = launcher.cluster.memory is not None or restrictions.follows_values
        launcher.cluster.before_reading = self._require_values
        #: Whether a program's folded calls need no launches, since they move no data; and no events either.
        self.folds_early = not self.follows_values
        is_only_timed = not replay.thorough and launcher.cluster.timeline.timed
        self.folds_inline = self.folds_early and is_only_timed and restrictions.inline
        self._plans: dict[Hashable, tuple[Job, Plan] | None] = {}
        self._folded: dict[Hashable, FoldedCollective | None] = {}
        #: Of each rooted shape that has been launched: its tasks in full, once it has come again.
        self._rooted: dict[Hashable, int | None] = {}
        self._schedules: set[Schedule] = set()
        self._rooted_tasks = self._kept_rows = 0
        self._delivered: set[CollectiveLaunch] = set()
        self.own = OwnLaunches(restrictions, launcher.note, from_start=self.is_on)

    def expect(self, tasks: int) -> None:
        """The run would have at least about so many tasks in full."""
        self.is_on |= tasks * self._launcher.stands_for > SLOW_TASKS

    def fold_launch(self, launch: CollectiveLaunch, executor: Launchable) -> FoldedCollective | None:
        assert isinstance(executor, Executor)
        if launch.borrowed and not executor.repeatable:  # the target itself is what the user wants to see judged
            return None
        (first, (_, _, scratch)), ranks = launch.members[0], launch.operation.ranks
        job = Job(executor, launch.collective, launch.shape, scratch.size_bytes, self._table.topology, ranks)
        if launch.collective.name in _ROOTED:
            may_fold = not launch.borrowed and self._may_fold_rooted(job)
        else:
            may_fold = launch.collective.name in FOLDABLE and (self.is_on or launch.borrowed or job.size > FEW_RANKS)
        folded = None
        if may_fold and all(self.is_aligned(buffers[:2]) for _, buffers in launch.members):
            folded = self.fold(job, first.main.id, is_target=launch.borrowed)
        if not folded and not executor.repeatable:
            self.own.note_in_full(executor.name, first.main.id)
        return folded

    def _may_fold_rooted(self, job: Job) -> bool:
        """Only from a shape's second launch: each root is a shape of its own, so many never come again."""
        if self.follows_values or not job.executor.repeatable or job.size > FEW_RANKS:
            return False
        if (key := (job.executor.body, job.shape.key)) not in self._rooted:
            self._rooted[key] = None
            return False
        if not self.is_on:
            self._rooted[key] = tasks = self._rooted[key] or estimate(job).tasks
            self._rooted_tasks += tasks
            self.expect(self._rooted_tasks)
        return self.is_on

    def is_aligned(self, buffers: Sequence[Buffer]) -> bool:
        """Whether a member's buffers cost what a specimen's do. In place, the smaller lies in the larger."""
        alignment = self._table.topology.machine.device.align_bytes
        if not alignment:
            return True
        smaller, larger = min(buffers, key=len), max(reversed(buffers), key=len)
        lies_within = larger.address <= smaller.address < larger.address + larger.size_bytes
        return not any(whole.address % alignment for whole in ([larger] if lies_within else buffers))

    def fold(self, job: Job, communicator: int, *, is_target: bool = False) -> FoldedCollective | None:
        """`communicator` is a number that only collectives which run one after another on the same ranks share."""
        is_pair = job.size == 2 and job.ranks[0] != job.ranks[1] and "to" not in job.shape.params
        if job.size == 1 or not job.shape.count:
            return None
        if job.collective.name == "send_recv" and not is_pair:
            return None
        if not job.executor.repeatable and not self._may_fold_own(job, communicator):
            return None
        if job.shape.op == "avg":  # its division takes no time, and follows the folded task
            job = job._replace(shape=dataclasses.replace(job.shape, op="sum"))
        what = job.executor.body, job.collective.name, job.shape.key, job.scratch_bytes
        if (key := (communicator, what, self.is_on)) not in self._folded:
            plan = self._plan(job, (what, self.is_on), is_target) if self._unfolded.isdisjoint(job.ranks) else None
            self._folded[key] = None
            if plan:
                folded = self._table.add_folded(plan.schedule, job.ranks, communicator, job.executor.name)
                self._folded[key] = folded
                if not job.executor.repeatable:
                    self.own.note_folded(job.executor.name, communicator)
        return self._folded[key]

    def _may_fold_own(self, job: Job, communicator: int) -> bool:
        return self.is_on and self._unfolded.isdisjoint(job.ranks) and self.own.may_fold(job, communicator)

    def _plan(self, job: Job, what: Hashable, is_target: bool) -> Plan | None:
        if (key := (what, _placement(job) if job.executor.repeatable else job.ranks)) not in self._plans:
            if self._kept_rows > MAX_TASKS:
                raise BeyondDevice(
                    f"the first {len(self._plans):,} shapes of collectives have {self._kept_rows:,} tasks when folded, "
                    f"and the limit is {MAX_TASKS:,}; use fewer ranks, or fewer different sizes"
                )
            try:
                plan = self._new_plan(job, is_target)
            except BeyondDevice:
                raise
            except (Unfoldable, UsageError):
                plan = None
            if plan and job.collective.name in _ROOTED:
                plan = plan._replace(schedule=dataclasses.replace(plan.schedule, is_rooted=True))
            if plan and plan.schedule not in self._schedules:
                self._schedules.add(plan.schedule)
                self._kept_rows += len(plan.schedule.rows)
            self._plans[key] = plan and (job, plan)
        known = self._plans[key]
        return known[1] if known else None

    def _new_plan(self, job: Job, is_target: bool) -> Plan | None:
        if not job.executor.repeatable:
            return self.own.plan(job)
        cluster, is_alone = self._launcher.cluster, is_target and not self._seeded
        timed = cluster.timeline.timed
        if is_too_large_to_judge(job) or (timed and is_alone and is_slow_to_time(job)):
            return plan_from_sample(job, self._launches_judged, cluster.on_progress, timed=timed, is_alone=is_alone)
        launches = self._launcher.launches * self._launcher.stands_for
        is_slow = is_target and launches >= _MANY_LAUNCHES and launches * estimate(job).tasks > SLOW_TASKS
        return plan_in_full(job, self._launches_judged) if self.is_on or is_slow else None

    def require_sound(self) -> None:
        """Raise `StartOver` if it has folded something that it should not have."""
        self.own.watch_state(surely=True)
        if self.restrictions.are_broken:
            raise StartOver

    def _require_values(self) -> None:
        if self._table.folded and not self.follows_values:
            self.restrictions.follows_values = True
            raise StartOver

    def queue_values(self, launch: CollectiveLaunch, stream: Stream, site: int) -> None:
        """The first member to be done gives all members their outputs."""
        give = functools.partial(self._deliver, launch)
        if memory := self._launcher.cluster.memory:
            action = Action("folded values", function=functools.partial(give, memory))
            stream.queue_action(site, Kind.COMPUTE, action, options=Option.CALLS_HOST)
        else:
            stream.queue_action(site, Kind.COMPUTE, Action("folded values", derive=give))

    def _deliver(self, launch: CollectiveLaunch, store: Store) -> None:
        if launch not in self._delivered:
            self._delivered.add(launch)
            parts = self._launcher.claim_of(launch.collective, launch.shape)
            assert parts is not None
            inputs, outputs = ([buffers[side] for _, buffers in launch.members] for side in (0, 1))
            deliver(store, parts, launch.operation.op, inputs, outputs)

    @property
    def deterministic(self) -> bool:
        return all(known[1].deterministic for known in self._plans.values() if known)

    def summary(self) -> list[Folded]:
        if not self._table.folded:
            return []
        rows = self._table.rows
        tasks = np.bincount(rows["ref"][rows["kind"] == Kind.FOLDED], minlength=self._table.folded_members)
        plans = {known[1].schedule: known for known in self._plans.values() if known}
        launches = Counter[Folded]()
        for folded in self._table.folded:
            job, plan = plans[folded.schedule]
            judged = plan.judged_ranks, plan.timed_ranks, self.own.is_assumed_repeatable(job.executor)
            shape = Folded(str(job.collective.name), folded.name, job.size, job.shape.count, 0, *judged)
            launches[shape] += int(tasks[folded.first_member])
        return [msgspec.structs.replace(shape, launches=count) for shape, count in launches.items()]


def _placement(job: Job) -> Hashable:
    """All that an algorithm can learn of where its ranks are: who shares what with whom."""
    topology = job.topology
    places = [topology.places[rank] for rank in job.ranks]
    homes = (
        [place.server for place in places],
        [place.super_pod for place in places],
        [place.super_pod // 2 for place in places],
        [topology.domains[rank] for rank in job.ranks],
    )
    return tuple(tuple(renumbered(each)) for each in homes)
