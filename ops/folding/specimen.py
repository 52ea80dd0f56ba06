"""A specimen: one collective in full, on a cluster of its own, to be judged and turned into a schedule."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
import trio

from ...checks.verdict import judge_all
from ...devices.errors import Unsupported
from ...devices.topology import Topology
from ...scheduler.cluster import Cluster
from ...scheduler.engine.timeline import DEFAULT_TIMEOUT_S
from ...scheduler.execution import Execution
from ...scheduler.findings import Replay
from ...scheduler.state import Pause
from ...scheduler.table.kinds import PROTOCOL_SHIFT, Kind, has_peer, is_move, is_on_notify
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NEVER_PS, Rows
from ...scheduler.table.schedule import Schedule, can_schedule
from ..algorithms.staging import Staging
from ..collectives.shape import Collective, Shape
from ..executor.executor import Executor
from ..executor.launch import Launcher
from ..executor.split import ALIGN_BYTES, split

_MEMBERS_PER_REPORT = 64

Progress = Callable[[str, int, int], None]


class Job(NamedTuple):
    """All that decides a collective's tasks."""

    executor: Executor
    collective: Collective
    shape: Shape
    scratch_bytes: int
    topology: Topology
    ranks: Sequence[int]

    @property
    def size(self) -> int:
        return len(self.ranks)

    def on_first(self, size: int) -> "Job":
        """The same among its first ranks alone. Each part is as large as its largest, and has as much scratch."""
        shape, count, scratch_bytes = self.shape, self.shape.count, self.scratch_bytes * size // self.size
        scratch_bytes += -scratch_bytes % (2 * ALIGN_BYTES)  # so that its second half is aligned too
        if self.collective.size_factor(self.size) == 1:
            count = size * split(count, self.size, shape.element)[0].stop
        elif self.collective.name == "all_to_all" and not shape.in_place:  # only one part at a time is in scratch
            scratch_bytes = self.scratch_bytes
        shape = dataclasses.replace(shape, ranks=size, count=count)
        return self._replace(shape=shape, scratch_bytes=scratch_bytes, ranks=self.ranks[:size])


class Unfoldable(Exception):
    """The collective must be queued in full. Its findings or its refusal, if it has any, then show as they are."""


class BeyondDevice(Unsupported):
    """In full, the collective would be refused too, but only after a long time."""


def require_within_device(job: Job, what: str, needed: int, limit: int) -> None:
    if 0 < limit < needed:
        raise BeyondDevice(
            f"{job.executor.name} on {job.size:,} ranks needs {needed:,} {what} on each, "
            f"and a device of {job.topology.name} has {limit:,}"
        )


def new_cluster(topology: Topology, *, timed: bool) -> Cluster:
    """It needs no Trio, since a repeatable executor that waits on the host is not folded."""
    return Cluster(cast(trio.Nursery, None), topology, data=False, timed=timed, seed=0, timeout_s=DEFAULT_TIMEOUT_S)


def run_to_end(cluster: Cluster) -> None:
    while cluster.timeline.advance(NEVER_PS)[0] != Pause.QUIET:
        cluster.on_progress("timing", 0, 0)


class Specimen:
    """One that is `only_timed` may queue other tasks than the algorithm's own, if they cost the same."""

    def __init__(self, job: Job, *, only_timed: bool = False) -> None:
        self.cluster = new_cluster(job.topology, timed=False)
        self.launcher = Launcher(self.cluster, job.ranks)
        self.launcher.state(Staging).only_costs = self._only_timed = only_timed
        self._launches = 0
        #: By rank.
        self._members = np.zeros(job.topology.size, np.int32)
        self._members[list(job.ranks)] = np.arange(job.size)
        self.go_on_with(job)

    def go_on_with(self, job: Job) -> None:
        """Later launches are of this job, which has the same ranks."""
        self._job, self._launch = job, self.launcher.launches_of(job.collective, [job.shape], job.scratch_bytes)

    def queue(self, members: Iterable[int], number: int = 0) -> Rows:
        """Queue these members' parts of a launch. Returns their rows, without the launch's ends."""
        table, launch = self.cluster.table, self._launch(number)
        first, self._launches = len(table), number + 1
        for member in members:
            if not member % _MEMBERS_PER_REPORT:
                self.cluster.on_progress("folding", member, self._job.size)
            queueing = launch.queue(member, self._job.executor)
            with contextlib.closing(queueing), contextlib.suppress(StopIteration):
                queueing.send(None)
                raise Unfoldable("it waits on the host")
        rows = table.rows[first:]
        rows = rows.compress((rows["kind"] != Kind.BEGIN) & (rows["kind"] != Kind.END))
        if self._only_timed:  # under a protocol local copies are free, and so is the delay that stands for many
            rows["amount"][(rows["kind"] == Kind.SLEEP) & (rows["options"] >> PROTOCOL_SHIFT != 0)] = 0
        if self.launcher.usage.remembers:
            raise Unfoldable("it asks for a window or for the number of the launch")
        if not can_schedule(rows):
            raise Unfoldable("it has other tasks than moves, notifies and sleeps")
        return rows

    def execute(self) -> Execution:
        run_to_end(self.cluster)
        return Execution(self.cluster, [], Replay(self._launches, thorough=True))

    def judge(self) -> bool:
        """Require that no interleaving goes wrong. Returns whether all give the same bits."""
        verdict = judge_all(self.execute())
        if verdict.findings:
            first = verdict.findings[0]
            raise Unfoldable(f"it has a finding of its own ({first.kind}: {first.message})")
        return verdict.deterministic

    def writes_to_input(self, rows: Rows) -> bool:
        """Whether the first launch's rows write to a member's input where that is not its output too."""
        moves = rows.compress(is_move(rows["kind"]) & (rows["amount"] > 0))
        buffers = [buffers[:2] for _, buffers in self._launch(0).members]
        bounds = np.array([[(each.address, each.address + each.size_bytes) for each in pair] for pair in buffers])
        starts, ends = moves["dst"], moves["dst"] + moves["amount"]
        # The members' buffers lie in the order of the members.
        nearest = bounds[np.maximum(bounds[:, 0, 0].searchsorted(ends) - 1, 0)]
        (input_starts, input_ends), (output_starts, output_ends) = nearest.transpose(1, 2, 0)
        in_input = (starts < input_ends) & (ends > input_starts)
        return bool((in_input & ((starts < output_starts) | (ends > output_ends))).any())

    def by_member(self, rows: Rows) -> tuple[Ints, Ints]:
        """Make each `ref` a member, and put each notify in `dst`. Returns each row's member and stream number."""
        table, members = self.cluster.table, self._members
        signals, moves = is_on_notify(rows["kind"]), has_peer(rows["kind"])
        rows["dst"][signals] = rows["ref"][signals]
        rows["ref"][signals] = members[np.asarray(table.signal_ranks)[rows["ref"][signals]]]
        rows["ref"][moves] = members[rows["ref"][moves]]
        streams = rows["stream"]
        return members[np.asarray(table.stream_ranks)[streams]], np.asarray(table.stream_numbers)[streams]

    def schedule(self, rows: Rows) -> Schedule:
        """Of the rows of all members."""
        return Schedule.of(rows, *self.by_member(rows), period=self._job.size)
