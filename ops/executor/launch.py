"""Puts executors on a cluster: gives each rank its buffers, and queues each launch between its begin and its end."""

import functools
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Protocol, TypeVar, cast

import numpy as np

from ...checks.provenance.claims import Operation
from ...checks.provenance.values import Parts
from ...devices.elements import divisor_of, reduction_code
from ...scheduler.branches import Branches
from ...scheduler.cluster import Cluster
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.hosts import Host
from ...scheduler.stream import Stream
from ...scheduler.table.entries import Launch
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import Mode
from ...scheduler.table.schedule import FoldedCollective
from ...scheduler.table.sites import Sites
from ...scheduler.table.table import FIRST_EXTRA_STREAM
from ...scheduler.table.template import Template
from ..collectives.shape import Collective, Shape, lay_out
from .average import divide_sums
from .forecast import Forecast
from .member_lists import MemberLists
from .peer import Peer
from .peer import Usage as Usage
from .repeats import KeptLaunch, Repeats, remember
from .resources import Resources

DEFAULT_SCRATCH_BYTES = 200 * 2**20
_MOST_CLAIMS = 1024

#: Fills the input of a rank in a launch.
InputLoader = Callable[[int, int, np.ndarray], None]
#: A member's resources, and its input, output and scratch.
Member = tuple[Resources, tuple[Buffer, Buffer, Buffer]]
State = TypeVar("State")
#: Takes the checks' findings, and returns them with whatever an operator can add.
Judge = Callable[[Execution, list[Finding]], list[Finding]]


class Launchable(Protocol):
    """What a launch needs of an `Executor`."""

    @property
    def repeatable(self) -> bool: ...
    def definition(self, sites: Sites) -> int: ...
    def run_member(self, launch: "CollectiveLaunch", id: int) -> Awaitable[None]: ...
    @property
    def body(self) -> Hashable: ...


class Folding(Protocol):
    """What a launch needs of a `Folder`."""

    follows_values: bool

    def fold_launch(self, launch: "CollectiveLaunch", executor: Launchable) -> FoldedCollective | None: ...
    def queue_values(self, launch: "CollectiveLaunch", stream: Stream, site: int) -> None: ...


class CollectiveLaunch:
    """The ranks of one launch of one operation."""

    def __init__(
        self,
        launcher: "Launcher",
        collective: Collective,
        shape: Shape,
        number: int,
        members: Sequence[Member],
        *,
        borrowed: bool = True,
    ) -> None:
        self.launcher, self.collective, self.shape, self.number = launcher, collective, shape, number
        self.members, self.borrowed = members, borrowed
        #: By member: a caller's input that is copied into the member's own before the launch begins.
        self.staged: dict[int, Buffer] = {}
        ranks = tuple([resources.rank for resources, _ in members])
        # A folded launch has no claim, and a large one costs much to make.
        parts, op = None if launcher.folder else launcher.claim_of(collective, shape), reduction_code(shape.op)
        if collective.judge and collective.judge not in launcher.judges:
            launcher.judges.append(collective.judge)
        self.operation = Operation(collective.name or "executor", ranks, parts, shape.element, op, not shape.in_place)
        self.operation.divisor = divisor_of(shape.op, len(ranks))
        self._table = launcher.cluster.table
        #: The peers of the sub-groups that keep their members' buffers, which all those members can share.
        self.subgroup_peers: dict[tuple[int, ...], Mapping[int, Peer]] = {}
        self.subgroups: dict[Hashable, tuple[tuple[int, ...], str, dict[int, int]]] = {}
        self._kept: KeptLaunch | None = None
        self._folded: FoldedCollective | None = None
        self._has_begun = False

    @functools.cached_property
    def peers(self) -> dict[int, Peer]:
        return {
            id: Peer(id, *member, self.shape.element, self.launcher.usage) for id, member in enumerate(self.members)
        }

    @functools.cached_property
    def member_of(self) -> dict[int, int]:
        """By the cluster's rank."""
        return {rank: member for member, rank in enumerate(self.operation.ranks)}

    async def queue(
        self,
        id: int,
        executor: Launchable,
        load_input: Callable[[np.ndarray], None] | None = None,
        site: int | None = None,
    ) -> None:
        """Queue one member's launch. Its ends are at `site`, or else at the executor's definition."""
        table = self._table
        site = executor.definition(table.sites) if site is None else site
        if not self._has_begun and self.launcher.folder:
            self._folded = self.launcher.folder.fold_launch(self, executor)
        launch = self._begin(id, site, load_input)
        if self._folded:
            return self._queue_folded(self._folded, launch, site)
        if executor.repeatable and not self._kept:
            what = executor.body, self.collective, self.shape.key, self.members[0][1][2].count
            buffers = [buffer for _, buffers in self.members for buffer in buffers]
            self._kept = self.launcher.repeats.find(self.members[0][0], what, buffers)
        if self._kept and (template := self._kept.template(id)):
            self.members[id][0].use_reduction(self.operation.op)
            template.queue(table)
        else:
            waits = len(table.host_waits)
            await self.run(id, executor)
            # What it queues after a wait on the host may depend on what it has learnt there.
            if self._kept and len(table.host_waits) == waits:
                self._kept.keep(id, launch.begin + 1, len(table))
        self._end(launch, site)

    def _queue_folded(self, folded: FoldedCollective, launch: Launch, site: int) -> None:
        main = self.members[launch.member][0].main
        self._touch_as_folded(launch)
        main.queue(site, Kind.FOLDED, ref=folded.first_member + launch.member)
        if self.launcher.folder and self.launcher.folder.follows_values:
            self.launcher.folder.queue_values(self, main, site)
        self.divide_sums(launch.member, site)
        self._end(launch, site)

    def _touch_as_folded(self, launch: Launch) -> None:
        """A folded launch may write at any time from its begin to its end, so those touch its buffers too."""
        if not self._folded or self.borrowed:
            return
        if self.collective.name == "broadcast" and self.shape.in_place and launch.member == self.shape.root:
            self._table.touch(launch.input, Mode.READ)
        else:
            self._table.touch(launch.input, Mode.READ if self.operation.keeps_input else Mode.WRITE)
            self._table.touch(launch.output, Mode.WRITE)

    def replay(self, id: int, template: Template, site: int) -> int:
        """Queue one member's launch from a template that has a segment for each. Returns the task that ends it."""
        launch = self._begin(id, site, None)
        template.queue(self._table, id)
        self._end(launch, site)
        return launch.end

    def run(self, id: int, executor: Launchable) -> Awaitable[None]:
        """Queue one member's tasks, without the ends of a launch."""
        self.members[id][0].use_reduction(self.operation.op)
        if executor.repeatable and self.operation.divisor > 1:
            return self._run_and_divide(id, executor)
        return executor.run_member(self, id)

    async def _run_and_divide(self, id: int, executor: Launchable) -> None:
        await executor.run_member(self, id)
        self.divide_sums(id, executor.definition(self._table.sites))

    def divide_sums(self, id: int, site: int) -> None:
        """Finish an `avg`, after an algorithm that only sums, as the built-in ones do."""
        if self.operation.divisor > 1:
            (resources, (_, output, _)), parts = self.members[id], self.launcher.claim_of(self.collective, self.shape)
            divide_sums(resources.main, site, output, parts, id, self.operation.divisor)

    def _begin(self, id: int, site: int, load_input: Callable[[np.ndarray], None] | None) -> Launch:
        (resources, (input, output, scratch)), table = self.members[id], self._table
        if not self._has_begun and self.launcher.folder and not self._folded:
            self.operation.parts = self.launcher.claim_of(self.collective, self.shape)
        self._has_begun = True
        if id in self.staged:
            resources.main.move(site, Kind.LOCAL_COPY, input, self.staged[id], 0, 0)
        launch = Launch(self.operation, id, self.number, input, output, scratch, self.borrowed, load_input)
        if not self.borrowed:
            table.touch(input, Mode.READ)
        self._touch_as_folded(launch)
        launch.place = len(table.launches)
        launch.begin = resources.main.queue(site, Kind.BEGIN, ref=launch.place)
        table.launches.append(launch)
        return launch

    def _end(self, launch: Launch, site: int) -> None:
        if not self.borrowed:
            self._table.touch(launch.input, Mode.READ)
            self._table.touch(launch.output, Mode.READ)
        self._touch_as_folded(launch)
        launch.end = self.members[launch.member][0].main.queue(site, Kind.END, ref=launch.place)


class Launcher:
    """All the ranks of a cluster, or some `ranks`, with their main streams."""

    def __init__(self, cluster: Cluster, ranks: Sequence[int] = ()) -> None:
        self.cluster = cluster
        ranks = ranks or range(cluster.topology.size)
        self.resources = [Resources(cluster, cluster.add_stream(rank, 0, active=True)) for rank in ranks]
        #: None queues every collective in full.
        self.folder: Folding | None = None
        self.usage = Usage()
        #: What `rank.either` answers.
        self.branches: Branches = ()
        #: How many launches are being queued, as far as is known yet.
        self.launches = 0
        #: In a trial, how many launches each one stands for.
        self.stands_for = 1
        #: Whether the caller will start again if it is told that the run is `Lopsided`.
        self.may_cut_short = False
        #: How many targets have been given buffers. An open cluster runs many.
        self.runs = 0
        self.repeats = Repeats(cluster.table)
        self.member_lists = MemberLists(cluster.topology)
        #: For operators: their own judges, and lines for the report.
        self.judges: list[Judge] = []
        self.notes: list[str] = []
        #: What a judge compares with what, where there is no claim.
        self.compared: str | None = None
        self._extra_streams = [0] * cluster.topology.size
        self._states: dict[Hashable, object] = {}
        self._allocated: dict[Hashable, list[list[Member]]] = {}
        self._lent: Sequence[Member] = ()
        self._claims: dict[Hashable, Parts | None] = {}

    def note(self, line: str) -> None:
        """Put a line in the report, once."""
        if line not in self.notes:
            self.notes.append(line)

    def state(self, kind: Callable[["Launcher"], State]) -> State:
        """This launcher's one object of a class, made on first use: for what all the ranks of an operator share."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return cast(State, self._states[kind])

    def claim_of(self, collective: Collective, shape: Shape) -> Parts | None:
        if (key := (collective, shape.key)) not in self._claims:
            remember(self._claims, key, collective.claim(shape), _MOST_CLAIMS)
        return self._claims[key]

    def extra_stream(self, rank: int, name: str | None, *, active: bool) -> Stream:
        """A stream that is neither the main one nor one of an executor's numbered sub streams."""
        number = self._extra_streams[rank]
        self._extra_streams[rank] += 1
        stream = self.cluster.add_stream(rank, FIRST_EXTRA_STREAM + number, active=active)
        self.cluster.table.stream_names[stream.id] = name or f"stream {number}"
        return stream

    def launches_of(
        self, collective: Collective, shapes: Sequence[Shape], scratch_bytes: int
    ) -> Callable[[int], CollectiveLaunch]:
        """Allocate for launches that take `shapes` in turn. Returns a function from a number to that launch."""
        if memory := self.cluster.memory:  # the run before keeps its outputs
            for _, buffers in self._lent:
                memory.release(buffers)
        key = collective, tuple(shape.key for shape in shapes), scratch_bytes
        members = self._allocated.get(key) or remember(
            self._allocated, key, self._allocate(collective, shapes, scratch_bytes)
        )
        self._lent = members[0]
        self.runs += 1

        @functools.cache
        def launch(number: int) -> CollectiveLaunch:
            turn = number % len(shapes)
            return CollectiveLaunch(self, collective, shapes[turn], number, members[turn])

        return launch

    def _allocate(self, collective: Collective, shapes: Sequence[Shape], scratch_bytes: int) -> list[list[Member]]:
        """The members for each shape, in allocations that fit them all."""
        table, element = self.cluster.table, shapes[0].element
        members: list[list[Member]] = [[] for _ in shapes]
        for rank, resources in enumerate(self.resources):
            allocate = functools.partial(table.add_region, resources.rank, element=element)
            operands = lay_out([collective.layout(shape, rank) for shape in shapes], shapes[0].in_place, allocate)
            scratch = allocate("scratch", scratch_bytes // element.size_bytes)
            for of_shape, (input, output) in zip(members, operands, strict=True):
                of_shape.append((resources, (input, output, scratch)))
        return members

    async def perform(
        self,
        executor: Launchable,
        launch: Callable[[int], CollectiveLaunch],
        launches: range,
        hosts: Sequence[Host],
        inputs: InputLoader,
    ) -> None:
        """Run the executor on every rank, for launches back to back. Their tasks may not have run yet."""
        self.launches = launches.stop

        async def queue(rank: int) -> None:
            for number in launches:
                await launch(number).queue(rank, executor, functools.partial(inputs, rank, number))

        forecast = Forecast(
            self.cluster, len(hosts), queue, lambda: 1 if self.usage.counts_launches else self.stands_for
        )
        bodies = [functools.partial(forecast.queue, rank) for rank in range(len(hosts))]
        bodies[0] = functools.partial(forecast.queue, 0, within_share=self.may_cut_short)
        await self.cluster.serve(list(zip(hosts, bodies, strict=True)))

    def dismantle(self) -> None:
        """As `Cluster.dismantle`."""
        self.cluster.dismantle()
        vars(self).clear()
