"""A folded call that is waited for at once is one task on the caller's main stream, with no events and no other stream.

Whether it will be is not known when it is made. So its task is queued on trust, and is turned into the usual record
of an event if anything but `wait()` comes next. A training step spends its Python time here.
"""

import array

from ...scheduler.stream import Stream
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import pack_row
from ..folding.restrictions import StartOver
from .calls import Call, Work
from .communicator import Communicator, PendingCollective
from .dispatch import Dispatcher, add_to_order
from .early_folding import touches_of

_FOLDED = int(Kind.FOLDED)


class InlineCall:
    """One member's call, which it makes again and again."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        communicator: Communicator,
        member: int,
        call: Call,
        main: Stream,
        works: list[Work],
    ) -> None:
        self.dispatcher, self.communicator, self.member, self.call = dispatcher, communicator, member, call
        self.main, self.works, self.streams = main, works, communicator.streams[member]
        #: The same object for all calls that have these terms and this buffer, on whichever member.
        self.signature = dispatcher.signature(communicator, member, call)
        self.touches = touches_of(call, main.rank)
        self.order = dispatcher.orders[main.rank]
        #: Each time that it has been queued inline: the collective, and the task.
        self.collectives: list[PendingCollective] = []
        self.tasks = array.array("i")
        dispatcher.inline_calls.append(self)

    def issue(self, site: int) -> Work | None:
        """None if it must go the usual way."""
        if (pending := self._queue(site)) is None:
            return None
        work = InlineWork(self, pending, site, len(self.main.table))
        self.dispatcher.unsettled = self.streams.last_work = work
        return work

    def queue_awaited(self, site: int) -> bool:
        """`issue` and `wait` in one, for a caller that uses the call's buffers for nothing else."""
        if (pending := self._queue(site)) is None:
            return False
        self.enter(pending, len(self.main.table) - 1)
        return True

    def enter(self, pending: PendingCollective, task: int) -> None:
        """The call stays inline, as this task."""
        add_to_order(self.order, pending)
        self.collectives.append(pending)
        self.tasks.append(task)
        pending.absent -= 1
        if not pending.absent:
            self.dispatcher.start_if_due(pending)

    def _queue(self, site: int) -> PendingCollective | None:
        dispatcher, communicator, main = self.dispatcher, self.communicator, self.main
        if dispatcher.unsettled:
            dispatcher.settle()
        if not self.streams.last_work.is_joined:
            return None
        pending = communicator.next_collective(self.member)
        if pending.signature is not self.signature and not self._adopts(pending):
            communicator.take_back(self.member)
            return None
        assert pending.folded
        lead_ps, trail_ps = dispatcher.inline_costs_ps
        tail = main.table.tail
        tail += pack_row(
            _FOLDED, 0, 0, 0, main.id, site, pending.folded.first_member + self.member, 0, trail_ps, lead_ps
        )
        return pending

    def _adopts(self, pending: PendingCollective) -> bool:
        assert self.dispatcher.early
        if pending.signature is not None or not self.dispatcher.early.fold_of(pending, self.member, self.call):
            return False
        pending.signature = self.signature
        return True


class InlineWork(Work):
    __slots__ = ("_call", "_pending", "_site", "_tasks")

    def __init__(self, call: InlineCall, pending: PendingCollective, site: int, tasks: int) -> None:
        self._main, self._events, self.is_joined = call.main, (), False
        self._call, self._pending, self._site, self._tasks = call, pending, site, tasks

    def wait(self, stream: Stream | None = None) -> None:
        call, table, pending = self._call, self._main.table, self._pending
        if stream is not None or call.dispatcher.unsettled is not self or len(table) != self._tasks:
            return self.join(table.here(), self._main if stream is None else stream)
        call.dispatcher.unsettled, self.is_joined = None, True
        table.add_touches(call.touches)
        call.enter(pending, self._tasks - 1)

    def join(self, site: int, stream: Stream) -> None:
        self._call.dispatcher.settle()
        if stream is not self._main:
            self.require_events()
        super().join(site, stream)

    def require_events(self) -> None:
        if not self._events:
            assert self._call.dispatcher.folder
            self._call.dispatcher.folder.restrictions.inline = False
            raise StartOver

    def settle(self) -> None:
        """Something else has come before its `wait`."""
        call, main = self._call, self._main
        issued = call.dispatcher.new_issued(self._pending, call.call, main.rank, self._site, self._tasks - 1)
        record = pack_row(Kind.EVENT_RECORD, 0, 0, 0, main.id, self._site, issued.may_start.id, 0, 0, 0)
        main.table.replace_row(issued.task, record)
        call.dispatcher.enter(self._pending, call.member, issued)
        self._events = (issued.done,)
        call.works.append(self)
