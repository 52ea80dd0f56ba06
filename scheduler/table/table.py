"""The task table: one row per task, and the things that rows refer to."""

import array
import bisect
import collections
import copy
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from ...devices.elements import ElementType
from ...devices.errors import Unsupported, UsageError
from ...devices.topology import Topology
from .addresses import MAX_NARROW_BYTES, MAX_REGION_BYTES, MAX_REGIONS, WIDE_REGIONS, region_of, start_of
from .entries import Action, HostWait, Launch
from .gpu_state import GpuCall, PacketFlag, PutQueue
from .handles import Buffer, Event, Flag, Mailbox, Notify, Region
from .kinds import Kind, is_signal
from .operands import compute_ps
from .records import Ints
from .schedule import FoldedCollective, Schedule
from .signals import Signals
from .storage import MAX_TASKS, RowStorage

MAX_STREAMS = 2**24

#: A stream's number on its rank: 0 for the main stream, i + 1 for sub stream i, and from here for all others.
FIRST_EXTRA_STREAM = 2**20
FIRST_LANE = 2**22
_TRACK = 2**23 - 1

_MOST_SHARED_ACTIONS = 1024
Named = TypeVar("Named", Notify, Event)


class TaskTable(RowStorage):
    """Rows refer by number to its regions, signals, streams, actions, launches and folded collectives."""

    def __init__(self, topology: Topology) -> None:
        super().__init__()
        self.topology = topology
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
        self._pinned_actions = 0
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
        device = self.device = topology.machine.device
        self.compute_ps = functools.lru_cache(maxsize=1024, typed=True)(functools.partial(compute_ps, device))
        self._streams_left = [device.max_streams or MAX_STREAMS] * topology.size
        self._notifies_left = [device.max_notifies or MAX_TASKS] * topology.size

    def add_action(self, action: Action) -> int:
        self.actions.append(action)
        return len(self.actions) - 1

    def pin_actions(self) -> None:
        """Have `keep_only` leave all the actions so far, because rows that are yet to be queued refer to them."""
        self._pinned_actions = len(self.actions)

    def shared_action(self, name: str, writes: tuple[Buffer, ...]) -> int:
        """One action for all the recent tasks that need nothing else of it."""
        action = self._shared_actions.get(key := (name, writes))
        if action is None:
            if len(self._shared_actions) == _MOST_SHARED_ACTIONS:
                self._shared_actions.clear()
            action = self._shared_actions[key] = self.add_action(Action(sys.intern(name), (), writes))
        return action

    def keep_only(self, tasks: Ints) -> "TaskTable":
        """Drop all other rows, and all launches, touches, actions and host waits. Returns a copy that has them."""
        rows, past = self.rows[tasks], copy.copy(self)
        rows["kind"][~is_signal(rows["kind"])] = Kind.SYNCHRONIZE  # what they referred to may be gone
        self.actions, self._shared_actions = self.actions[: self._pinned_actions], {}
        self.launches, self.host_waits = [], []
        self.gpu_calls, self.packet_flags = {}, {}
        self._start_again(rows)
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
