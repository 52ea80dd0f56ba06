"""The task table: one row per task, and the things that rows refer to."""

import array
import bisect
import collections
import copy
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...devices.elements import ElementType
from ...devices.errors import Unsupported, UsageError
from ...devices.topology import Topology
from .addresses import MAX_NARROW_BYTES, MAX_REGION_BYTES, MAX_REGIONS, WIDE_REGIONS, region_of, start_of
from .expectation import Expectation
from .gpu_state import GpuCall, PacketFlag, PutQueue
from .handles import Buffer, Event, Flag, Mailbox, Notify, Region
from .kinds import Kind, is_signal
from .operands import compute_ps
from .records import Ints
from .rows import ROW, TOUCH, Mode, Rows, Touches, pack_task, pack_touch
from .schedule import FoldedCollective, Schedule
from .signals import Signals
from .sites import Sites

MAX_TASKS = 64_000_000
MAX_STREAMS = 2**24

#: A stream's number on its rank: 0 for the main stream, i + 1 for sub stream i, and from here for all others.
FIRST_EXTRA_STREAM = 2**20
FIRST_LANE = 2**22
_TRACK = 2**23 - 1

_ROW_BYTES = ROW.itemsize
_WORTH_STOWING = 100_000
_MOST_SHARED_ACTIONS = 1024
#: Small batches gather in the tail, which stays in the processor's cache up to about this size.
_LONGEST_TAIL_BYTES = 2**17
_getframe = sys._getframe
Element = TypeVar("Element", bound=np.generic)
Named = TypeVar("Named", Notify, Event)


class Action(msgspec.Struct, gc=False):
    """The part of a task that does not fit a row: what Python does for it, and with which buffers."""

    name: str
    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()
    function: Callable[..., Any] | None = None
    #: What a fill or memset writes, or what a fetch has read.
    values: Any = None
    expectation: Expectation | None = None
    #: For a compute task in a run without data: given the known values, it puts in what it makes of them.
    derive: Callable[[Any], None] | None = None


class Launch(msgspec.Struct, eq=False, gc=False):
    """One rank's part in one operation: what lies between a BEGIN and an END."""

    #: Shared by all the ranks of the operation. The checks know it as a `checks.claims.Operation`.
    operation: Any
    #: The rank's place in the operation, and the operation's place among those of its ranks.
    member: int
    number: int
    input: Buffer
    output: Buffer
    scratch: Buffer
    #: Whether the three buffers belong to someone else outside the launch. If not, they are a program's own.
    borrowed: bool = True
    #: Gives the input's values, in a run with data.
    load_input: Callable[[np.ndarray], None] | None = None
    #: Its place in the table's launches, and its two tasks.
    place: int = -1
    begin: int = -1
    end: int = -1


class HostWait(NamedTuple):
    """Rows from `first_row` on, on the streams that this queuer fills, were queued after `task` had completed."""

    #: A rank, for its executor; or one of the table's `stream_queuers`.
    queuer: int
    task: int
    first_row: int


class TaskTable:
    """Queueing appends packed rows to `tail`; `rows` shows them all as one structured array."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.tail = bytearray()
        self.sites = Sites()
        self.regions: list[Region] = []
        self.signals = Signals()
        self.signal_ranks = self.signals.ranks
        self.has_events = False
        self.stream_ranks = array.array("i")
        self.stream_numbers = array.array("i")
        self.stream_starts_active = array.array("b")
        self.stream_names: dict[int, str] = {}
        #: For a stream that its rank's executor does not fill: who does, by a number past the ranks.
        self.stream_queuers: dict[int, int] = {}
        self.actions: list[Action] = []
        #: How many of the actions templates may refer to, so that `keep_only` must leave them.
        self.pinned_actions = 0
        self._shared_actions: dict[tuple[str, tuple[Buffer, ...]], int] = {}
        self.launches: list[Launch] = []
        self.host_waits: list[HostWait] = []
        self.flags: dict[int, Flag] = {}
        #: By region.
        self.mailboxes: dict[int, Mailbox] = {}
        #: By a call's first task; and by the task that writes or waits for packets.
        self.gpu_calls: dict[int, GpuCall] = {}
        self.packet_flags: dict[int, PacketFlag] = {}
        #: Each lane's issuing stream, and what is kept for each of those.
        self.lanes: dict[int, int] = {}
        self.put_queues: dict[int, PutQueue] = {}
        self._lane_counts = collections.Counter[int]()
        self.folded: list[FoldedCollective] = []
        #: Of all of those together.
        self.folded_members = self.folded_transfers = 0
        self._touches = array.array("i")
        self._stored = np.empty(0, ROW)
        self._stored_count = 0
        self._max_tasks = MAX_TASKS
        #: How long the tail may grow.
        self.room_bytes = MAX_TASKS * _ROW_BYTES
        #: The frame that queued last, and the site of its first instruction.
        self._frame: FrameType | None = None
        self._frame_site = 0
        device = self.device = topology.machine.device
        self.compute_ps = functools.lru_cache(maxsize=1024, typed=True)(functools.partial(compute_ps, device))
        self._streams_left = [device.max_streams or MAX_STREAMS] * topology.size
        self._notifies_left = [device.max_notifies or MAX_TASKS] * topology.size

    def __len__(self) -> int:
        return self._stored_count + len(self.tail) // _ROW_BYTES

    @property
    def rows(self) -> Rows:
        self._frame = None  # it refers back to the table
        if self.tail:
            self._store(np.frombuffer(self.tail, ROW))
        return self._stored[: self._stored_count]

    def limit_tasks(self, count: int) -> None:
        """Raise `TooManyTasks` sooner than usual: at about `count` tasks in all."""
        self._max_tasks = min(count, MAX_TASKS)
        self.room_bytes = (self._max_tasks - self._stored_count) * _ROW_BYTES

    def stow(self, expected: int) -> None:
        """If many rows are `expected`, empty the tail into an array for all: its large pages cost less to touch."""
        if expected >= _WORTH_STOWING:
            self._stored = grown(self._stored, min(expected + expected // 2, MAX_TASKS))
            self._store(np.frombuffer(self.tail, ROW))

    def _store(self, *batches: Rows) -> None:
        """Move rows into the array. The first batch is the tail."""
        self.tail = bytearray()
        for new in batches:
            first, count = self._stored_count, self._stored_count + len(new)
            if len(self._stored):
                self._stored = grown(self._stored, count)
                self._stored[first:count].view(np.uint8)[:] = new.view(np.uint8)  # records would go field by field
            else:
                self._stored = new
            self._stored_count, self.room_bytes = count, (self._max_tasks - count) * _ROW_BYTES

    @property
    def touches(self) -> Touches:
        return self.touches_from(0)

    @property
    def final_touches(self) -> Touches:
        """Not a copy, so nothing can be queued for as long as it is kept."""
        return np.frombuffer(self._touches, TOUCH)

    def touches_from(self, task: int, end: int = sys.maxsize) -> Touches:
        """The touches of the tasks from this one on, up to the task `end`."""
        width = TOUCH.itemsize // self._touches.itemsize
        places = range(0, len(self._touches), width)
        low, high = (bisect.bisect_left(places, each, key=self._touches.__getitem__) for each in (task, end))
        return np.frombuffer(self._touches[low * width : high * width], TOUCH)

    def here(self, depth: int = 2) -> int:
        """The site of the call `depth` frames up: by default, the call of the function that asks."""
        frame = _getframe(depth)
        if frame is not self._frame:
            self._frame, self._frame_site = frame, self.sites.of_code(frame.f_code)
        if len(self.tail) > self.room_bytes:  # ends an executor that loops for ever
            raise too_many_tasks(len(self))
        return self._frame_site + frame.f_lasti

    def add_action(self, action: Action) -> int:
        self.actions.append(action)
        return len(self.actions) - 1

    def shared_action(self, name: str, writes: tuple[Buffer, ...]) -> int:
        """One action for all the recent tasks that need nothing else of it."""
        action = self._shared_actions.get(key := (name, writes))
        if action is None:
            if len(self._shared_actions) == _MOST_SHARED_ACTIONS:
                self._shared_actions.clear()
            action = self._shared_actions[key] = self.add_action(Action(sys.intern(name), (), writes))
        return action

    def touch(self, buffer: Buffer, mode: Mode) -> None:
        """Note that the next task to be queued touches `buffer`."""
        if buffer.count:
            self._touches.frombytes(pack_task(len(self)) + pack_touch(mode, buffer.address, buffer.size_bytes))

    def add_touches(self, touches: Sequence[bytes]) -> None:
        """Note what the last task touches. Each is packed, and lacks only its task."""
        if touches:
            task = pack_task(self._stored_count + len(self.tail) // _ROW_BYTES - 1)
            self._touches.frombytes(task + task.join(touches))

    def replace_row(self, task: int, row: bytes) -> None:
        """For a task that has not started, on the same stream."""
        if task < self._stored_count:
            self._stored[task] = np.frombuffer(row, ROW)[0]
        else:
            first = (task - self._stored_count) * _ROW_BYTES
            self.tail[first : first + _ROW_BYTES] = row

    def require_room(self, tasks: int) -> None:
        if len(self.tail) + tasks * _ROW_BYTES > self.room_bytes:
            raise too_many_tasks(len(self) + tasks)

    def extend(self, rows: Rows, touches: Touches | None = None) -> None:
        """Queue many tasks that the caller has validated. The tasks of `touches` count from the first of `rows`."""
        self.require_room(len(rows))
        if touches is not None and len(touches):
            touches = touches.copy()
            touches["task"] += len(self)
            self._touches.frombytes(touches.tobytes())
        if self._stored_count and len(self.tail) + rows.nbytes > _LONGEST_TAIL_BYTES:
            self._store(np.frombuffer(self.tail, ROW), rows)
        else:
            self.tail += rows.tobytes()

    def keep_only(self, tasks: Ints) -> "TaskTable":
        """Drop all other rows, and all launches, touches, actions and host waits. Returns a copy that has them."""
        rows, past = self.rows[tasks], copy.copy(self)
        rows["kind"][~is_signal(rows["kind"])] = Kind.SYNCHRONIZE  # what they referred to may be gone
        self.actions, self._shared_actions = self.actions[: self.pinned_actions], {}
        self.launches, self.host_waits, self._touches = [], [], array.array("i")
        self.gpu_calls, self.packet_flags = {}, {}
        self._stored, self._stored_count = np.empty(0, ROW), 0
        self._store(rows)
        return past

    def add_region(self, rank: int, name: str, count: int, element: ElementType, *, zeroed: bool = False) -> Buffer:
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise UsageError(f"{name} needs a whole number of elements, 0 or more, not {count!r}")
        size_bytes = int(count) * element.size_bytes
        if size_bytes > MAX_REGION_BYTES:
            raise UsageError(f"{name} would be {size_bytes:,} bytes; a buffer must be smaller than 8 TiB")
        if (number := len(self.regions)) >= WIDE_REGIONS and size_bytes > MAX_NARROW_BYTES:
            raise UsageError(
                f"{name} would be {size_bytes:,} bytes; after a run's first {WIDE_REGIONS:,} buffers, "
                "each must be smaller than 256 GiB"
            )
        if number == MAX_REGIONS:
            raise UsageError(f"more than {MAX_REGIONS:,} buffers; reuse some")
        self.regions.append(Region(number, rank, name, size_bytes, element, zeroed, start_of(number)))
        return self.regions[-1].whole()

    def region_at(self, address: int) -> Region:
        return self.regions[region_of(address)]

    def describe_range(self, address: int, size_bytes: int) -> str:
        region = self.region_at(address)
        return f"rank {region.rank}'s {region.describe(address, size_bytes)}"

    def add_signal(self, kind: type[Named], rank: int, name: Hashable) -> Named:
        if kind is Notify:
            self._take_notifies(rank, 1)
        else:
            self.has_events = True
        signal = kind(len(self.signal_ranks), rank, name)
        self.signals.append(signal)
        return signal

    def add_notifies(self, rank: int, count: int, name_of: Callable[[int], Hashable]) -> range:
        """A block of notifies, as numbers. `name_of` takes a place in the block, if someone asks for the object."""
        self._take_notifies(rank, count)
        return self.signals.add_block(rank, count, name_of)

    def _take_notifies(self, rank: int, count: int) -> None:
        if count > self._notifies_left[rank]:
            raise self._over_limit(rank, "notifies", self.topology.machine.device.max_notifies or MAX_TASKS)
        self._notifies_left[rank] -= count

    def flag_at(self, buffer: Buffer) -> Flag:
        """The flag that a one-element slice of an integer window stands for."""
        if type(buffer) is not Buffer or buffer.count != 1 or buffer.element.is_float or not buffer.region.zeroed:
            raise UsageError(f"a flag is a one-element slice of an integer window, and {buffer!r} is not")
        flag = self.flags.get(buffer.address)
        if flag is None:
            name = buffer.region.describe(buffer.address, buffer.size_bytes)
            flag = self.flags[buffer.address] = Flag(len(self.signals), buffer.rank, name, buffer)
            self.signals.append(flag)
        elif flag.buffer.element is not buffer.element:
            raise UsageError(f"{flag} is {flag.buffer.dtype}, and cannot also be a flag of {buffer.dtype}")
        return flag

    def flag_buffer(self, signal: int) -> Buffer:
        flag = self.signals[signal]
        assert isinstance(flag, Flag)
        return flag.buffer

    def add_streams(self, rank: int, numbers: Sequence[int], active: bool) -> range:
        """A block of streams, one for each of these numbers on the rank. `cluster.streams` has their objects."""
        count = len(numbers)
        if count > self._streams_left[rank]:
            raise self._over_limit(rank, "streams", self.topology.machine.device.max_streams or MAX_STREAMS)
        self._streams_left[rank] -= count
        return self._add_streams([rank] * count, numbers, active)

    def _add_streams(self, ranks: list[int], numbers: Sequence[int], active: bool) -> range:
        first, count = len(self.stream_ranks), len(ranks)
        if first + count > MAX_STREAMS:
            raise Unsupported(f"more than {MAX_STREAMS:,} streams in all; use fewer ranks, or fewer streams on each")
        self.stream_ranks.fromlist(ranks)
        self.stream_numbers.extend(numbers)
        self.stream_starts_active.fromlist([active] * count)
        return range(first, first + count)

    def add_folded(self, schedule: Schedule, ranks: Sequence[int], communicator: int, name: str) -> FoldedCollective:
        """Its tracks and its gate are hidden streams, and none of a device's own."""
        counts, periods = schedule.track_counts, len(ranks) // schedule.period
        owners = [rank for rank, count in zip(ranks, counts * periods, strict=True) for _ in range(count)]
        streams = self._add_streams([*owners, ranks[0]], [_TRACK] * (len(owners) + 1), True)
        self.folded.append(FoldedCollective(schedule, ranks, communicator, self.folded_members, streams, name))
        self.folded_members += len(ranks)
        self.folded_transfers += schedule.transfers * periods
        return self.folded[-1]

    def folded_of(self, member: int) -> FoldedCollective:
        """By the `ref` of a FOLDED task."""
        return self.folded[bisect.bisect_right(self.folded, member, key=lambda each: each.first_member) - 1]

    def add_lane(self, issuer: int, number: int) -> int:
        """A hidden stream for the puts of another. It is none of the device's own."""
        rank = self.stream_ranks[issuer]
        self._streams_left[rank] += 1
        (lane,) = self.add_streams(rank, [FIRST_LANE + self._lane_counts[rank]], True)
        self._lane_counts[rank] += 1
        self.lanes[lane], self.stream_names[lane] = issuer, f"{self.stream_name(issuer)} (put {number})"
        if issuer in self.stream_queuers:
            self.stream_queuers[lane] = self.stream_queuers[issuer]
        return lane

    def spare_streams_and_notifies(self) -> tuple[Sequence[int], Sequence[int]]:
        """How many more of each the devices could have, by rank."""
        return self._streams_left, self._notifies_left

    def retire_stream(self, stream: int) -> None:
        self._streams_left[self.stream_ranks[stream]] += 1

    def stream_name(self, stream: int) -> str:
        number = self.stream_numbers[stream]
        return self.stream_names.get(stream) or (f"sub stream {number - 1}" if number else "main stream")

    def _over_limit(self, rank: int, what: str, limit: int) -> Unsupported:
        return Unsupported(
            f"rank {rank} needs more than the {limit:,} {what} that a device of {self.topology.name} has"
        )


class TooManyTasks(UsageError):
    """The table is full."""


def too_many_tasks(count: int) -> TooManyTasks:
    return TooManyTasks(f"about {count:,} tasks, and the limit is {MAX_TASKS:,}; use fewer ranks, launches or steps")


def grown(records: NDArray[Element], size: int) -> NDArray[Element]:
    """`records`, or a longer copy that ends in zeros, with room for `size` of them."""
    if size <= len(records):
        return records
    # Room that is never touched saves copying, and costs only address space. But that too may be limited.
    spare = min(7 * len(records), max(len(records), 2**27 // records.itemsize))
    larger = np.zeros(max(size, len(records) + spare), records.dtype)
    if len(records):
        larger.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
    return larger
