"""What a completed task does to memory. Written once, for real data and for the values known without it."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from ..devices.elements import ELEMENT_TYPES, UFUNCS, divided
from ..devices.memory import ALWAYS_FITS_BYTES, Backing, require_memory
from .engine.timeline import Timeline
from .known_values import MAX_DERIVED_BYTES
from .state import Mark, Outcome
from .table.addresses import offset_of, region_of
from .table.entries import Launch
from .table.handles import Buffer
from .table.kinds import MOVES, Kind, Option, is_move, is_reduce
from .table.table import TaskTable

_HAS_EFFECT = np.zeros(len(Kind), bool)
_HAS_EFFECT[
    [*MOVES, Kind.STORE, Kind.ADD, Kind.BEGIN, Kind.MEMSET, Kind.FILL, Kind.DIVIDE, Kind.COMPUTE, Kind.FREE]
] = True

#: A task, its marks, and its row.
Effect = tuple[int, int, tuple[int, ...]]


class Store(Protocol):
    def copy(self, dst: int, src: int, size_bytes: int) -> None: ...
    def reduce(self, dst: int, first: int, second: int, size_bytes: int, element: int, op: int) -> None: ...
    def put(self, buffer: Buffer, values: np.ndarray) -> None: ...
    def flip_bit(self, address: int) -> None: ...
    def computed(self, buffer: Buffer) -> None: ...
    def free(self, buffer: Buffer) -> None: ...
    def begin(self, launch: Launch) -> None: ...
    def get(self, buffer: Buffer) -> np.ndarray | None: ...


class Memory:
    """Real data."""

    def __init__(self, table: TaskTable) -> None:
        self._table = table
        self._backings: dict[int, Backing] = {}

    def require_room(self, first: int) -> None:
        """Refuse the tasks from `first` on if the memory that they write cannot fit. Called before any of them runs."""
        rows, touches = self._table.rows[first:], self._table.touches_from(first)
        rows = rows[is_move(rows["kind"])]
        starts = np.concatenate((rows["dst"], touches["address"]))
        sizes = np.concatenate((rows["amount"], touches["size_bytes"]))
        if sizes.sum(dtype=float) > ALWAYS_FITS_BYTES:
            order = np.argsort(starts)
            order = order[~np.isin(region_of(starts[order]), list(self._backings))]
            starts, ends = starts[order], np.maximum.accumulate((starts + sizes)[order])
            require_memory(int((ends - np.maximum(starts, np.roll(ends, 1) * (np.arange(len(ends)) > 0))).sum()))

    def release(self, buffers: Iterable[Buffer]) -> None:
        """Leave their regions' memory to the arrays that show it. A region gets new memory when it is next used."""
        for buffer in buffers:
            self._backings.pop(buffer.region.id, None)

    def _view(self, address: int, size_bytes: int, overwriting: bool = False, lasting: bool = False) -> np.ndarray:
        backing = self._backings.get(region_of(address))
        if backing is None:
            region = self._table.region_at(address)
            backing = self._backings[region.id] = Backing(
                region.size_bytes,
                zeroed=region.zeroed,
                is_float=region.element.is_float,
                sparse=region.name not in ("input", "output"),
            )
        if lasting:
            backing.pin()
        return backing.view(offset_of(address), size_bytes, overwriting)

    def array(self, buffer: Buffer, overwriting: bool = False) -> np.ndarray:
        """The buffer's memory itself, not a copy."""
        return self._view(buffer.address, buffer.size_bytes, overwriting, lasting=True).view(buffer.element.numpy)

    def copy(self, dst: int, src: int, size_bytes: int) -> None:
        if dst != src:
            self._view(dst, size_bytes, True)[:] = self._view(src, size_bytes)

    def reduce(self, dst: int, first: int, second: int, size_bytes: int, element: int, op: int) -> None:
        dtype = ELEMENT_TYPES[element].numpy
        # The view that is written to is taken last, because taking another may move it.
        right, left = self._view(second, size_bytes).view(dtype), self._view(first, size_bytes).view(dtype)
        UFUNCS[op](left, right, out=left if dst == first else self._view(dst, size_bytes, True).view(dtype))

    def put(self, buffer: Buffer, values: np.ndarray) -> None:
        self._view(buffer.address, buffer.size_bytes, True).view(buffer.element.numpy)[:] = values

    def flip_bit(self, address: int) -> None:
        self._view(address, 1)[0] ^= 1

    def computed(self, buffer: Buffer) -> None:
        """The task's function, if it has one, has written the buffer already."""

    def free(self, buffer: Buffer) -> None:
        if buffer.region.id in self._backings or buffer.region.zeroed:
            freed = self._view(buffer.address, buffer.size_bytes, True)
            freed[:] = self._backings[buffer.region.id].poison_byte

    def begin(self, launch: Launch) -> None:
        if launch.borrowed:
            for buffer in (launch.input, launch.output, launch.scratch):
                if backing := self._backings.get(buffer.region.id):
                    backing.poison()
        if launch.load_input:
            launch.load_input(self.array(launch.input, True))

    def get(self, buffer: Buffer) -> np.ndarray:
        return self._view(buffer.address, buffer.size_bytes).view(buffer.element.numpy).copy()


class Effects:
    """Hands out the effects of completed tasks, each once and in order, and applies them to a store."""

    def __init__(self, timeline: Timeline, store: Store) -> None:
        self._timeline = timeline
        self._table = timeline.table
        self.store = store
        self._taken = len(timeline.order)
        self._touches = self._table.touches_from(len(self._table))
        self._touching = self._touches["task"].astype(np.int64)

    def take(self) -> list[Effect]:
        timeline = self._timeline
        tasks = timeline.order[self._taken :]
        self._taken += len(tasks)
        tasks = tasks[
            _HAS_EFFECT[timeline.state.rows["kind"][tasks]] & (timeline.steps["outcome"][tasks] == Outcome.DONE)
        ]
        rows = timeline.state.rows[tasks]
        if len(two := tasks[rows["options"] & Option.TWO_SOURCES != 0]):
            self._touches = self._table.touches_from(two.min())
            self._touching = self._touches["task"].astype(np.int64)
        return list(zip(tasks.tolist(), timeline.steps["marks"][tasks].tolist(), rows.tolist(), strict=True))

    def apply(self, effect: Effect) -> None:
        task, marks, (kind, options, element, op, _, _, ref, dst, src, size_bytes) = effect
        if kind == Kind.DIVIDE:
            self._divide(self._table.actions[ref].writes[0], src)
        elif not is_move(kind):
            self._apply_other(task, marks, kind, ref)
        elif size_bytes:
            if not is_reduce(kind):
                self.store.copy(dst, src, size_bytes)
            elif options & Option.TWO_SOURCES:
                first = int(self._touches[np.searchsorted(self._touching, task)]["address"])
                self.store.reduce(dst, first, src, size_bytes, element, op)
            else:
                self.store.reduce(dst, dst, src, size_bytes, element, op)
            if marks & Mark.CORRUPT:
                self.store.flip_bit(dst)

    def _divide(self, buffer: Buffer, divisor: int) -> None:
        if isinstance(self.store, Memory):
            self.store.put(buffer, divided(self.store.get(buffer), buffer.element, divisor))
        elif buffer.size_bytes <= MAX_DERIVED_BYTES and (values := self.store.get(buffer)) is not None:
            self.store.put(buffer, divided(values, buffer.element, divisor))
        else:
            self.store.computed(buffer)

    def _apply_other(self, task: int, marks: int, kind: int, ref: int) -> None:
        table = self._table
        if kind == Kind.BEGIN:
            self.store.begin(table.launches[ref])
        elif kind == Kind.COMPUTE:
            for buffer in table.actions[ref].writes:
                self.store.computed(buffer)
            if derive := table.actions[ref].derive:
                derive(self.store)
        elif kind == Kind.FREE:
            self.store.free(table.actions[ref].writes[0])
        elif kind in (Kind.MEMSET, Kind.FILL):
            self.store.put(table.actions[ref].writes[0], table.actions[ref].values)
        elif not marks & Mark.DROP:
            flag = table.flag_buffer(ref)
            self.store.put(flag, self._timeline.state.values[task : task + 1].astype(flag.element.numpy))
