"""Turns a program's calls into launches.

Ranks' programs run one after another, so a call cannot know the other members' buffers. It only records an event on
the caller's stream. When the last member has called, the group's stream on each member is given a wait for that event,
the algorithm's launch, and a record of the event that `Work.wait` waits for.
"""

import collections
from collections.abc import Hashable, Sequence
from typing import Protocol

import msgspec

from ...devices.errors import UsageError
from ...scheduler.hosts import Host
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer, Event
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import NONE, pack_row, pack_signal
from ...scheduler.table.schedule import FoldedCollective
from ...scheduler.table.storage import TooManyTasks
from ..executor.executor import Executor
from ..executor.launch import CollectiveLaunch, Launcher
from ..executor.repeats import remember
from ..folding.folder import Folder
from .calls import Call, IssuedCall, Work
from .communicator import CollectiveCall, Communicator, PendingCollective
from .early_folding import EarlyFolding, touches_of
from .preparing import collective_call
from .streams import GroupStreams

#: A call, with where it goes and as which member.
Addressed = tuple[Communicator, int, Call]
_MOST_AGREED = 256
#: About how many tasks a member has in a call, for each member of its group; and at most, since large groups use trees.
_TASKS_PER_PEER, _MOST_TASKS = 8, 200
_EVENT_RECORD, _EVENT_WAIT, _FOLDED = int(Kind.EVENT_RECORD), int(Kind.EVENT_WAIT), int(Kind.FOLDED)


class RepeatedCall(Protocol):
    """One member's call, and each time that it was queued inline: the collective and the task."""

    communicator: Communicator
    member: int
    call: Call

    @property
    def collectives(self) -> Sequence[PendingCollective]: ...
    @property
    def tasks(self) -> Sequence[int]: ...


class Part(msgspec.Struct):
    """One member's share of a launch."""

    launch: tuple[CollectiveLaunch, Executor] | FoldedCollective
    member: int
    issued: IssuedCall


def add_to_order(order: list[PendingCollective], pending: PendingCollective) -> None:
    if order and order[-1].communicator is not pending.communicator:
        order[-1].is_at_turn = pending.is_at_turn = True
    order.append(pending)


class Dispatcher:
    """The groups of one launcher. They outlive a run; the calls do not."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._cluster = launcher, launcher.cluster
        self.communicators: dict[Hashable, Communicator] = {}
        self.run = NONE
        self.folder: Folder | None = None
        #: An inline call that may yet have to become a usual one.
        self.unsettled: Work | None = None
        self._cluster.hosts.before_parking.append(self.pause)
        costs = self._cluster.timeline.state.fabric.device[0]
        self._launch_ps, event_ps = int(costs["launch_ps"]), int(costs["record_ps"] + costs["wait_ps"])
        #: What an inline call pays before and after its collective, for the events and the launch that it leaves out.
        self.inline_costs_ps = event_ps + self._launch_ps, event_ps

    def start_run(self, scratch_bytes: int) -> None:
        self.run = self._launcher.runs
        for communicator in self.communicators.values():
            communicator.forget()
        #: For each queuer, the calls whose tasks it has queued.
        self.queued = collections.defaultdict[int, list[IssuedCall]](list)
        #: The hosts of the groups' streams whose algorithm raised.
        self.failures: dict[GroupStreams, Host] = {}
        #: What tells a program's allocation from the others on its rank, and is the same on every rank; by region.
        self.origins: dict[int, Hashable] = {}
        self.allocated_bytes = 0
        self._scratch_bytes = scratch_bytes
        #: What the members' very calls have come to before.
        self._agreed: dict[Hashable, CollectiveCall] = {}
        self._backlogs: dict[GroupStreams, collections.deque[Part]] = {}
        self._due = collections.deque[GroupStreams]()
        folder = self._launcher.folder
        self.folder = folder if isinstance(folder, Folder) else None
        is_early = self.folder and self.folder.folds_early
        self.early = EarlyFolding(self.folder, self._cluster.table, scratch_bytes) if self.folder and is_early else None
        self.inline_calls: list[RepeatedCall] = []
        #: Each rank's collectives, in the order in which it issued them.
        self.orders = collections.defaultdict[int, list[PendingCollective]](list)
        #: The one copy of each origin and signature.
        self._copies: dict[Hashable, tuple[Hashable, ...]] = {}
        self._expected_tasks = collections.Counter[int]()

    def origin(self, input: Buffer | None, output: Buffer | None) -> Hashable:
        """By where the larger buffer starts: the smaller may be a slice that differs from rank to rank."""
        whole = input if output is None or (input is not None and input.count >= output.count) else output
        if whole is None:
            return None
        return self.origins.get(whole.region.id, whole.region.name), whole.address - whole.region.start

    def note_origin(self, region: int, origin: tuple[Hashable, ...]) -> None:
        self.origins[region] = self._copies.setdefault(origin, origin)

    def signature(self, communicator: Communicator, member: int, call: Call) -> tuple[Hashable, ...]:
        """For a call without parameters. Its last entry is the call's origin."""
        arrangement = self.early and self.early.arrangement(communicator, member, call)
        signature = *msgspec.structs.astuple(call.terms)[:-1], arrangement, self.origin(call.input, call.output)
        return self._copies.setdefault(signature, signature)

    def settle(self) -> None:
        if work := self.unsettled:
            self.unsettled = None
            work.settle()

    def pause(self) -> None:
        """A program has ended, or is about to wait."""
        self.settle()
        if self.folder:
            self.folder.own.watch_state()

    def communicator(self, key: Hashable, ranks: tuple[int, ...], title: str, *, pair: bool) -> Communicator:
        if key not in self.communicators:
            self.communicators[key] = Communicator(self._launcher, ranks, title, pair=pair)
        return self.communicators[key]

    def issue(self, site: int, main: Stream, stream: Stream | None, batch: Sequence[Addressed]) -> Work:
        """Start calls after what `stream` holds, and hold it until they end. Without one, after what `main` holds."""
        self.settle()
        if stream and stream is not main:
            for communicator, member, _ in batch:
                communicator.streams[member].last_work.require_events()
        work = Work(main, tuple([self._arrive(site, stream or main, *each).done for each in batch]))
        if stream:
            work.join(site, stream)
        if stream and stream is not main:
            # Whoever waits for the work thereby joins the stream that it has held.
            passed = self._event(main.rank, f"{self._cluster.table.stream_name(stream.id)} is past its operation")
            stream.queue(site, Kind.EVENT_RECORD, ref=passed.id)
            work = Work(main, [passed])
        for communicator, member, _ in batch:
            communicator.streams[member].last_work = work
        return work

    def _event(self, rank: int, name: str) -> Event:
        return self._cluster.table.add_signal(Event, rank, name)

    def _arrive(self, site: int, stream: Stream, communicator: Communicator, member: int, call: Call) -> IssuedCall:
        pending = communicator.next_collective(member)
        issued = self.new_issued(pending, call, stream.rank, site, len(stream.table))
        stream.queue(site, Kind.EVENT_RECORD, ref=issued.may_start.id)
        if self.folder and not self.folder.is_on:
            self._expected_tasks[stream.rank] += min(_TASKS_PER_PEER * len(communicator.ranks), _MOST_TASKS)
            self.folder.expect(self._expected_tasks[stream.rank] * self._cluster.topology.size)
        self.enter(pending, member, issued)
        return issued

    def new_issued(self, pending: PendingCollective, call: Call, rank: int, site: int, task: int) -> IssuedCall:
        if pending.event_names is None or pending.event_names[0] != call.name:
            what = f"{call.name}, {pending.title}"
            pending.event_names = call.name, f"{what}, may start", f"{what}, is done"
        may_start, done = self._event(rank, pending.event_names[1]), self._event(rank, pending.event_names[2])
        return IssuedCall(call, rank, site, task, may_start, done)

    def enter(self, pending: PendingCollective, member: int, issued: IssuedCall) -> None:
        """A member has recorded that its call may start."""
        streams, pending.issued[member] = pending.communicator.streams[member], issued
        add_to_order(self.orders[issued.rank], pending)
        if self.early and (folded := self.early.fold_of(pending, member, issued.call)) and not streams.unqueued:
            self._queue_folded(streams, folded, member, issued)
            issued.is_early = True
        else:
            streams.unqueued += 1
        pending.absent -= 1
        self.start_if_due(pending)

    def start_if_due(self, pending: PendingCollective) -> None:
        if not pending.communicator.is_due(pending):
            return
        if not pending.folded:
            self._launch(pending)
        elif not pending.issued or pending.agreed:
            for member, issued in pending.issued.items():
                if not issued.is_early:
                    self._hand(pending.communicator.streams[member], Part(pending.folded, member, issued))
            pending.started = True

    def _note_queued(self, streams: GroupStreams, issued: IssuedCall) -> None:
        """The call's rows come next in the table."""
        issued.first_task = len(self._cluster.table)
        self.queued[streams.queuer].append(issued)

    def _queue_folded(self, streams: GroupStreams, folded: FoldedCollective, member: int, issued: IssuedCall) -> None:
        table, stream, site = self._cluster.table, streams.main.id, issued.site
        self._note_queued(streams, issued)
        # The happens-before graph orders a folded call by the tasks at its two ends, so for a check those touch.
        touches = touches_of(issued.call, issued.rank)
        at_ends, within = (touches, ()) if self.folder and self.folder.is_thorough else ((), touches)
        table.tail += pack_signal(_EVENT_WAIT, stream, site, issued.may_start.id, NONE)
        table.add_touches(at_ends)
        table.tail += pack_row(_FOLDED, 0, 0, 0, stream, site, folded.first_member + member, 0, 0, self._launch_ps)
        table.add_touches(within)
        table.tail += pack_signal(_EVENT_RECORD, stream, site, issued.done.id, 0)
        table.add_touches(at_ends)

    def _launch(self, pending: PendingCollective) -> None:
        communicator, calls = pending.communicator, pending.calls
        if (whole := self._agreed.get(calls)) is None:
            if not pending.agreed:
                return
            whole = collective_call(pending, self._cluster.topology, self._scratch_bytes)
            remember(self._agreed, calls, whole, _MOST_AGREED)
        is_own = not whole.algorithm.repeatable
        if is_own and self.folder and self.folder.is_on and len({call.terms.algorithm for call in calls}) > 1:
            self.folder.own.keep_in_full(whole.algorithm.name, "each rank defines it anew")
        launch = communicator.launch(whole)
        for member, streams in enumerate(communicator.streams):
            algorithm = calls[member].terms.algorithm or whole.algorithm
            self._hand(streams, Part((launch, algorithm), member, pending.issued[member]))
        pending.started = True

    def _hand(self, streams: GroupStreams, part: Part) -> None:
        if streams not in self._backlogs:
            self._backlogs[streams] = collections.deque()
            self._due.append(streams)
            self._cluster.spawn(self._serve_next)
        self._backlogs[streams].append(part)

    async def _serve_next(self) -> None:
        """Each has a host of its own, so that an algorithm which waits on the host holds up nothing else."""
        streams = self._due.popleft()  # Trio starts tasks in any order, so each chooses only when it runs
        host = Host(streams.rank, queuer=streams.queuer)
        await self._cluster.hosts.serve(host, lambda: self._work_off(streams))
        if host.error:
            self.failures[streams] = host
            if isinstance(host.error, TooManyTasks) and len(self.failures) == 1:  # so as not to run them all first
                raise host.error
        else:
            del self._backlogs[streams]

    async def _work_off(self, streams: GroupStreams) -> None:
        backlog = self._backlogs[streams]
        while backlog:
            part = backlog.popleft()
            if isinstance(part.launch, FoldedCollective):
                self._queue_folded(streams, part.launch, part.member, part.issued)
            else:
                await self._queue(streams, *part.launch, part.member, part.issued)
            streams.unqueued -= 1

    async def _queue(
        self, streams: GroupStreams, launch: CollectiveLaunch, algorithm: Executor, member: int, issued: IssuedCall
    ) -> None:
        main, table = streams.main, self._cluster.table
        self._note_queued(streams, issued)
        main.queue(issued.site, Kind.EVENT_WAIT, ref=issued.may_start.id, amount=NONE)
        try:
            await launch.queue(member, algorithm, site=issued.site)
        except UsageError as error:
            where = table.sites[issued.site]
            error.args = (f"{error} (in the {issued.call.name} at {where.file}:{where.line})",)
            raise
        main.queue(issued.site, Kind.EVENT_RECORD, ref=issued.done.id)
