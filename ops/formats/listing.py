"""What every importer makes: task rows that refer to a file's own buffers, streams and signals, and their player."""

import weakref
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...devices.elements import ELEMENT_TYPES, ITEM_BYTES, ElementType
from ...devices.errors import Unsupported, UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.addresses import addresses_in, offset_of, region_of
from ...scheduler.table.handles import Buffer, Event, Notify, Region
from ...scheduler.table.kinds import Kind, Option, is_local_move, is_move, is_on_event, is_on_notify, is_read
from ...scheduler.table.operands import check_move
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import TOUCH, Mode, Rows
from ...scheduler.table.sites import Sites
from ...scheduler.table.template import Relocation, Slots, Template
from ..executor.launch import CollectiveLaunch, Launcher
from ..executor.rank import Rank
from ..executor.repeats import remember
from ..executor.resources import Resources

#: The buffers that a launch is lent. In place, the first two name one allocation, from its start.
LENT = ("input", "output", "scratch")


class MemorySlot(NamedTuple):
    rank: int
    name: str
    #: None for one of `LENT`.
    element: ElementType | None = None
    length: int = 0
    zeroed: bool = False


class StreamSlot(NamedTuple):
    rank: int
    #: 0 is the main stream.
    number: int
    name: str | None = None


class SignalSlot(msgspec.Struct, gc=False):
    rank: int
    name: Hashable
    is_event: bool = False


#: Queues one task through a stream's own calls, which validate it. It is given the stream and the site.
Call = Callable[["Player", Stream, int], Awaitable[None] | None]


@dataclass(frozen=True, eq=False)
class Tasks:
    """One launch, rank after rank. Rows hold places in the listing's lists; an address has that of its memory."""

    rows: Rows
    #: For each row, the address of its first source if it has two.
    firsts: Ints
    #: Where a row is, for a message.
    where: Callable[[int], str]
    #: The rows that are neither moves, nor on notifies or events, nor sleeps. Only their stream and site count.
    calls: Mapping[int, Call] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Listing:
    """Importers see to it that every place is in its list. The player checks the operands."""

    memories: Sequence[MemorySlot]
    streams: Sequence[StreamSlot]
    signals: Sequence[SignalSlot]
    #: Gives the number to which rows' sites are added.
    first_site: Callable[[Sites], int]


def require_same(name: str, what: str, given: object, only: object) -> None:
    if given != only:
        raise Unsupported(f"{name} is fixed to {what} {only}, and cannot take {given}")


class _Made:
    """What a listing keeps on one group's ranks from one launch to the next."""

    def __init__(self, listing: Listing, launch: CollectiveLaunch) -> None:
        table, ranks = launch.launcher.cluster.table, launch.operation.ranks
        first_site = listing.first_site(table.sites)
        self.streams = []
        for rank, number, name in listing.streams:
            resources = launch.members[rank][0]
            self.streams.append(resources.sub(number - 1) if number else resources.main)
            if name:
                table.stream_names[self.streams[-1].id] = name
        kinds: dict[bool, Any] = {False: Notify, True: Event}
        signals = [table.add_signal(kinds[bit.is_event], ranks[bit.rank], bit.name).id for bit in listing.signals]
        streams = np.array([stream.id for stream in self.streams], np.int32)
        self.slots = Slots(streams, np.array(signals, np.int32), np.array(ranks, np.int32), first_site)
        self.buffers = [
            element and table.add_region(ranks[rank], name, count, element, zeroed=zeroed)
            for rank, name, element, count, zeroed in listing.memories
        ]
        #: By the members' buffers.
        self.players: dict[Hashable, Player] = {}


class Player:
    """Holds a listing's tasks to one launch's buffers, and queues them."""

    def __init__(self, listing: Listing, made: _Made, launch: CollectiveLaunch) -> None:
        self._streams, self._slots, self._listing = made.streams, made.slots, listing
        self._table = launch.launcher.cluster.table
        self._regions: list[Region] = []
        bases = []
        for memory, own in zip(listing.memories, made.buffers, strict=True):
            buffer = launch.members[memory.rank][1][LENT.index(memory.name)] if own is None else own
            before = 0
            if own is None and launch.shape.in_place and memory.name != "scratch":
                before = launch.collective.layout(launch.shape, memory.rank)[2 + LENT.index(memory.name)]
            self._regions.append(buffer.region)
            bases.append(buffer.address - before * buffer.item_bytes)
        self._bases = np.array(bases, np.int64)
        self._sizes = np.array([region.size_bytes for region in self._regions], np.int64) - offset_of(self._bases)
        self._homes = np.array([memory.rank for memory in listing.memories], np.int64)
        self._stream_ranks = np.array([stream.rank for stream in listing.streams], np.int64)
        #: For each rank that is inside a library call, the task that began it.
        self.library_calls: dict[int, int] = {}
        self._templates: dict[Tasks, tuple[Template, list[int]]] = {}

    @property
    def members(self) -> Ints:
        """The table's rank for each of the listing's."""
        return self._slots.ranks

    def buffer(self, memory: int, offset_bytes: int, size_bytes: int, element: ElementType | None = None) -> Buffer:
        if memory >= len(self._regions):
            raise UsageError(f"there is no buffer {memory}")
        region = self._regions[memory]
        element = element or region.element
        span = f"bytes {offset_bytes:,} to {offset_bytes + size_bytes:,} of rank {region.rank}'s {region.name}"
        if offset_bytes + size_bytes > self._sizes[memory]:
            raise UsageError(f"{span} are out of range: it has {self._sizes[memory]:,}")
        if offset_bytes % element.size_bytes or size_bytes % element.size_bytes:
            raise UsageError(f"{span} are not whole {element.name} elements")
        first = int(self._bases[memory]) + offset_bytes
        return Buffer(first, size_bytes // element.size_bytes, element.size_bytes, element, region.rank, region)

    def _template(self, tasks: Tasks) -> tuple[Template, list[int]]:
        """The tasks as the table takes them, each call in a segment of its own; and each rank's first segment."""
        rows, calls = tasks.rows.copy(), np.array(list(tasks.calls), np.int64)
        rows["kind"][calls] = Kind.SLEEP  # they have nothing to relocate
        kinds, ranks = np.ascontiguousarray(rows["kind"]), self._stream_ranks[rows["stream"]]
        moves = np.flatnonzero(is_move(kinds))
        rows["ref"][moves] = self._check_moves(tasks, moves, rows["src"], ranks)
        doubles = moves[rows["options"][moves] & Option.TWO_SOURCES != 0]
        self._check_moves(tasks, doubles, tasks.firsts, ranks)
        signalling = np.flatnonzero(is_on_notify(kinds) | is_on_event(kinds))
        self._check_signals(tasks, signalling, kinds[signalling], ranks[signalling])
        touches = np.zeros(len(doubles), TOUCH)
        touches["task"], touches["size_bytes"], touches["mode"] = doubles, rows["amount"][doubles], Mode.READ
        touches["address"] = tasks.firsts[doubles]
        starts = ranks.searchsorted(np.arange(len(self._slots.ranks) + 1))
        cuts = np.unique(np.concatenate((starts, calls, calls + 1)))
        relocation = Relocation(dict(enumerate((self._bases - addresses_in(np.arange(len(self._bases)), 0)).tolist())))
        template = Template(rows, touches[touches["size_bytes"] > 0], cuts.tolist())
        return template.bind(self._table, relocation, self._slots), cuts.searchsorted(starts).tolist()

    def _check_moves(self, tasks: Tasks, moves: Ints, sources: Ints, ranks: Ints) -> Ints:
        """Returns the rank at the other end of each."""
        kinds, sizes = tasks.rows["kind"][moves], tasks.rows["amount"][moves]
        ranks, operands = ranks[moves], np.array((tasks.rows["dst"][moves], sources[moves]))
        memories, offsets = region_of(operands), offset_of(operands)
        dst, src = self._bases[memories] + offsets
        near, far = np.where(is_read(kinds), self._homes[memories], self._homes[memories[::-1]])
        bad = (offsets + sizes > self._sizes[memories]).any(axis=0)
        bad |= (offsets[0] | offsets[1] | sizes) & (ITEM_BYTES[tasks.rows["element"][moves]] - 1) != 0
        bad |= (near != ranks) | (is_local_move(kinds) & (far != ranks)) | ((dst != src) & (abs(dst - src) < sizes))
        for at in np.flatnonzero(bad)[:1]:
            element = ELEMENT_TYPES[tasks.rows["element"][moves[at]]]
            try:
                spans = zip(memories[:, at].tolist(), offsets[:, at].tolist(), strict=True)
                buffers = (self.buffer(*each, int(sizes[at]), element) for each in spans)
                check_move(Kind(kinds[at]), self._slots.ranks[ranks[at]], *buffers)
            except UsageError as error:
                raise UsageError(f"{tasks.where(int(moves[at]))}: {error}") from None
            # One device can be both members of a send, and the move then passes alone.
            raise UsageError(f"{tasks.where(int(moves[at]))}: this rank cannot use that rank's memory there")
        return np.asarray(far)

    def _check_signals(self, tasks: Tasks, places: Ints, kinds: Ints, ranks: Ints) -> None:
        bits, refs = self._listing.signals, tasks.rows["ref"][places]
        owners, events = np.array([bit.rank for bit in bits], np.int64), np.array([bit.is_event for bit in bits], bool)
        for bad, why in (
            (events[refs] != is_on_event(kinds), "a notify cannot stand for an event, nor an event for a notify"),
            ((kinds == Kind.WAIT) & (owners[refs] != ranks), "a rank can wait only for its own notifies"),
        ):
            if bad.any():
                raise UsageError(f"{tasks.where(int(places[bad.argmax()]))}: {why}")

    async def queue(self, tasks: Tasks, member: int) -> None:
        if tasks not in self._templates:
            self._templates[tasks] = self._template(tasks)
        template, firsts = self._templates[tasks]
        for segment in range(firsts[member], firsts[member + 1]):
            task = template.starts[segment]
            if task not in tasks.calls:
                template.queue(self._table, segment)
                continue
            stream, site = self._streams[tasks.rows[task]["stream"]], int(template.rows[task]["site"])
            try:
                waiting = tasks.calls[task](self, stream, site)
            except UsageError as error:
                raise UsageError(f"{tasks.where(task)}: {error}") from None
            if waiting is not None:
                await waiting


class _Players:
    def __init__(self, launcher: Launcher) -> None:
        self._made: dict[tuple[Listing, Resources], _Made] = {}
        self._of_launch = weakref.WeakKeyDictionary[CollectiveLaunch, dict[Listing, Player]]()

    def find(self, listing: Listing, launch: CollectiveLaunch) -> Player:
        found = self._of_launch.setdefault(launch, {})
        if listing not in found:
            if (owners := (listing, launch.members[0][0])) not in self._made:
                self._made[owners] = _Made(listing, launch)
            made = self._made[owners]
            key = tuple((each.address, each.count) for _, buffers in launch.members for each in buffers)
            found[listing] = made.players.get(key) or remember(made.players, key, Player(listing, made, launch))
        return found[listing]


async def play(listing: Listing, tasks: Tasks, rank: Rank) -> None:
    """Queue one rank's part of one launch."""
    if rank.members is not rank.collective_launch.operation.ranks:
        raise UsageError("an imported program runs on all the ranks of a launch, not on a sub-group")
    await rank.launcher.state(_Players).find(listing, rank.collective_launch).queue(tasks, rank.id)


def tell(rank: Rank, note: str) -> None:
    """Add a line to the report, once."""
    rank.launcher.note(note)
