"""A group's communicator: it pairs the members' calls by their order, and launches every collective of the group."""

import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import msgspec

from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer
from ...scheduler.table.schedule import FoldedCollective
from ..collectives.shape import Collective, Shape, lay_out
from ..executor.executor import Executor
from ..executor.launch import CollectiveLaunch, Launcher, Member
from .buffers import overlap
from .calls import Call, IssuedCall, Terms, identity
from .streams import GroupStreams

#: A member's input, output and scratch. The communicator supplies each that is None.
Buffers = tuple[Buffer | None, Buffer | None, Buffer | None]


class CollectiveCall(NamedTuple):
    """One collective, as all the members have called it."""

    collective: Collective
    shape: Shape
    algorithm: Executor
    scratch_bytes: int = 0
    #: By member. None leaves all of them to the communicator.
    buffers: Sequence[Buffers] | None = None


class PendingCollective(msgspec.Struct, eq=False):
    communicator: "Communicator"
    #: Its place among the communicator's operations, from 0.
    index: int
    #: By member, in the order of arrival. Calls that were queued inline are not here.
    issued: dict[int, IssuedCall]
    #: How many members have yet to call.
    absent: int
    #: Whether it has been launched.
    started: bool = False
    #: If a member has folded it without waiting for the others: as what, and with which terms.
    folded: FoldedCollective | None = None
    terms: Terms | None = None
    #: How the buffers of the first member to call lie, and its very algorithm.
    manner: Hashable = None
    #: That of all the calls that were queued inline.
    signature: tuple[Hashable, ...] | None = None
    #: Whether some member's call just before or after it is on another communicator.
    is_at_turn: bool = False
    #: A call's name, and the names of its two events, for the members to share.
    event_names: tuple[str, str, str] | None = None

    @property
    def title(self) -> str:
        return f"operation {self.index + 1} of {self.communicator.title}"

    @property
    def calls(self) -> tuple[Call, ...]:
        """By member, once all have come."""
        return tuple([self.issued[member].call for member in range(len(self.issued))])

    @property
    def agreed(self) -> bool:
        others = [issued.call.terms for issued in self.issued.values() if not issued.is_early]
        return all(terms.agree(self.terms or others[0]) for terms in others)


class Communicator:
    """A group's collectives; or, as a `pair`, the sends from one rank to another under one tag, sender first.

    They run on streams of its own, unless it is lent a main stream for each member.
    """

    def __init__(
        self,
        launcher: Launcher,
        ranks: tuple[int, ...],
        title: str,
        *,
        pair: bool = False,
        mains: Sequence[Stream] = (),
    ) -> None:
        self.ranks, self.title, self.pair = ranks, title, pair
        self.streams = [GroupStreams(launcher, rank, title, main) for rank, main in itertools.zip_longest(ranks, mains)]
        self._launcher = launcher
        #: How often each algorithm has been launched: what it sees as `rank.launch`.
        self._launches = Counter[object]()
        #: Whether ranks that pass the same buffers in different orders are reported.
        self.checks_buffers = not pair
        self.forget()

    def launch(self, call: CollectiveCall) -> CollectiveLaunch:
        """Start a collective. Each member's tasks are then queued through what is returned."""
        given = call.buffers or [(None, None, None)] * len(self.ranks)
        members = [self._member(call, member, *buffers) for member, buffers in enumerate(given)]
        number = self._launches[identity(call.algorithm)]
        self._launches[identity(call.algorithm)] += 1
        launch = CollectiveLaunch(self._launcher, call.collective, call.shape, number, members, borrowed=False)
        for member, (input, _, _) in enumerate(given):
            if input is not None and input is not members[member][1][0]:
                launch.staged[member] = input
        return launch

    def _member(
        self, call: CollectiveCall, member: int, input: Buffer | None, output: Buffer | None, scratch: Buffer | None
    ) -> Member:
        streams, shape = self.streams[member], call.shape
        if input is None and output is None:
            memory = functools.partial(streams.memory, element=shape.element)
            ((input, output),) = lay_out([call.collective.layout(shape, member)], shape.in_place, memory)
        elif output is None:
            output = streams.memory("output", call.collective.layout(shape, member).output_count, shape.element)
        # An algorithm that is not in place works from a copy of an input that shares memory with the output.
        if input is None or (not shape.in_place and overlap(input, output)):
            input = streams.memory("input", call.collective.layout(shape, member).input_count, shape.element)
        if scratch is None:
            scratch = streams.memory("scratch", call.scratch_bytes // shape.element.size_bytes, shape.element)
        return streams.resources(call.algorithm), (input, output, scratch)

    def reset(self) -> None:
        """After a failure: drop all work, and start each algorithm afresh."""
        for streams in self.streams:
            streams.reset()
        self._launches.clear()

    def forget(self) -> None:
        """Start again from the first collective."""
        self.collectives: list[PendingCollective] = []
        self._issued = [0] * len(self.ranks)
        for streams in self.streams:
            streams.unqueued = 0

    def next_collective(self, member: int) -> PendingCollective:
        index = self._issued[member]
        self._issued[member] = index + 1
        if index == len(self.collectives):
            self.collectives.append(PendingCollective(self, index, {}, len(self.ranks)))
        return self.collectives[index]

    def take_back(self, member: int) -> None:
        """Undo `next_collective`."""
        self._issued[member] -= 1

    def is_due(self, pending: PendingCollective) -> bool:
        """After a disagreement nothing starts, as nobody can say which calls belong together."""
        if pending.absent:
            return False
        return not pending.index or self.collectives[pending.index - 1].started
