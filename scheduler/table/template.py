"""A template: one launch's rows, validated once, that can be queued again on other memory, streams and signals."""

import bisect
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from .addresses import Number, region_of
from .entries import Action
from .gpu_state import GpuCall
from .handles import Buffer
from .kinds import Kind, family_test, has_peer, is_move, is_on_flag, is_signal
from .lowering import queue_call
from .records import Ints
from .rows import NONE, Row, Rows, Touches
from .table import TaskTable

_has_action = family_test(
    (Kind.MEMSET, Kind.FILL, Kind.DIVIDE, Kind.FETCH, Kind.CALLBACK, Kind.SWITCH, Kind.COMPUTE, Kind.EXPECT, Kind.FREE)
)


class Relocation:
    """Moves addresses. `shifts` says how far for each region, by its number; other regions stay where they are."""

    def __init__(self, shifts: Mapping[int, int]) -> None:
        # The last entry is past every region, so each search ends on an entry.
        self._regions, self._shifts = np.array([*sorted(shifts.items()), (2**62, 0)], np.int64).T.copy()

    def __call__(self, addresses: Number) -> Ints:
        regions = region_of(addresses)
        places = self._regions.searchsorted(regions)
        shifts: Ints = np.where(self._regions[places] == regions, self._shifts[places], 0)
        return addresses + shifts

    def buffer(self, table: TaskTable, old: Buffer) -> Buffer:
        address = int(self(old.address))
        region = table.region_at(address)
        return Buffer(address, old.count, old.item_bytes, old.element, region.rank, region)


class Slots(NamedTuple):
    """A table's own number for each of a template's streams, signals and ranks; and for its site 0."""

    streams: Ints
    signals: Ints
    ranks: Ints
    first_site: int


@dataclass(frozen=True, eq=False)
class Template:
    """Segment `i` is `rows[starts[i] : starts[i + 1]]`: as a rule, all that member `i` queues."""

    rows: Rows
    #: In the order of their tasks, which count from the first of `rows`.
    touches: Touches
    starts: Sequence[int]
    actions: Sequence[Action] = ()
    #: In the order of their tasks. Each is made anew, on its row's stream and at its row's site, instead of that row.
    calls: Mapping[int, GpuCall] = field(default_factory=dict)

    @classmethod
    def copy_of(cls, table: TaskTable, first: int, end: int) -> "Template":
        """A table's rows from `first` up to `end`, as one segment."""
        touches = table.touches_from(first, end).copy()
        touches["task"] -= first
        return cls(_copied(table.rows[first:end]), touches, (0, end - first), table.actions)

    def bind(self, table: TaskTable, relocation: Relocation, slots: Slots | None = None) -> "Template":
        """The same tasks, for `table` to take. Without `slots` they are that table's already, and only memory moves."""
        rows, touches, moves = _copied(self.rows), self.touches.copy(), self._moves
        for column in ("dst", "src"):
            rows[column][moves] = relocation(rows[column][moves])
        if len(touches):
            touches["address"] = relocation(touches["address"])
        for task in self._with_actions:
            self._bind_action(table, relocation, rows[task])
        if slots:
            self._fill_slots(rows, slots)
        calls = {task: _bound_call(table, relocation, call, rows[task]) for task, call in self.calls.items()}
        return Template(rows, touches, self.starts, table.actions, calls)

    def queue(self, table: TaskTable, segment: int = 0) -> None:
        if not self.calls:
            return table.extend(*self._pieces[segment])
        first, end = (bisect.bisect_left(self._cuts, start) for start in self.starts[segment : segment + 2])
        for piece in range(first, end):
            if call := self.calls.get(self._cuts[piece]):
                queue_call(table, msgspec.structs.replace(call))
            else:
                table.extend(*self._pieces[piece])

    @functools.cached_property
    def _cuts(self) -> Sequence[int]:
        """Where the pieces start: the segments, with each call set apart."""
        return sorted({*self.starts, *self.calls, *(task + 1 for task in self.calls)}) if self.calls else self.starts

    @functools.cached_property
    def _kinds(self) -> Ints:
        return np.ascontiguousarray(self.rows["kind"])

    @functools.cached_property
    def _moves(self) -> Ints:
        return np.flatnonzero(is_move(self._kinds))

    @functools.cached_property
    def _with_actions(self) -> list[int]:
        return np.flatnonzero(_has_action(self._kinds)).tolist()

    @functools.cached_property
    def _pieces(self) -> list[tuple[Rows, Touches]]:
        """Rows, and their touches with tasks that count from the first of those rows."""
        segments, cuts = [], self.touches["task"].searchsorted(self._cuts).tolist()
        for (first, low), (end, high) in itertools.pairwise(zip(self._cuts, cuts, strict=True)):
            touches = self.touches[low:high]
            if first and low < high:
                touches = touches.copy()
                touches["task"] -= first
            segments.append((self.rows[first:end], touches))
        return segments

    def _bind_action(self, table: TaskTable, relocation: Relocation, row: Row) -> None:
        old = self.actions[row["ref"]]
        reads, writes = (tuple(relocation.buffer(table, each) for each in side) for side in (old.reads, old.writes))
        row["ref"] = len(table.actions)
        table.actions.append(msgspec.structs.replace(old, reads=reads, writes=writes))
        if row["kind"] in (Kind.MEMSET, Kind.FILL, Kind.DIVIDE):
            row["dst"] = writes[0].address

    def _fill_slots(self, rows: Rows, slots: Slots) -> None:
        kinds, on_flags = self._kinds, np.flatnonzero(is_on_flag(self._kinds))
        rows["site"] += slots.first_site
        for column, chosen, numbers in (
            ("stream", slice(None), slots.streams),
            ("ref", np.flatnonzero(kinds == Kind.ACTIVATE), slots.streams),
            ("dst", np.flatnonzero(kinds == Kind.SWITCH), slots.streams),
            ("ref", np.flatnonzero(has_peer(kinds)), slots.ranks),
            ("ref", np.flatnonzero(is_signal(kinds)), slots.signals),
            ("src", on_flags[rows["src"][on_flags] != NONE], slots.signals),
        ):
            rows[column][chosen] = numbers[rows[column][chosen]]


def _bound_call(table: TaskTable, relocation: Relocation, call: GpuCall, row: Row) -> GpuCall:
    fields = msgspec.structs.asdict(call)
    moved = {name: relocation.buffer(table, value) for name, value in fields.items() if isinstance(value, Buffer)}
    return msgspec.structs.replace(call, stream=int(row["stream"]), site=int(row["site"]), **moved)


def _copied(rows: Rows) -> Rows:
    return rows.view(np.uint8).copy().view(rows.dtype)  # records would go field by field
