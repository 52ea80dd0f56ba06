"""The values that are known without data: what was filled, set, stored or zeroed, and what was made of those."""

import bisect
from operator import itemgetter

import numpy as np

from ..devices.elements import ELEMENT_TYPES, UFUNCS
from .table.addresses import region_of
from .table.entries import Launch
from .table.handles import Buffer
from .table.table import TaskTable

#: A larger memset or sum is not worked out, so that a run without data stays small.
MAX_DERIVED_BYTES = 2**22
_ZERO = np.zeros(1, np.uint8)

#: An address, and the bytes known to be there.
Run = tuple[int, np.ndarray]
_address = itemgetter(0)


def _zeros(size_bytes: int) -> np.ndarray:
    return np.broadcast_to(_ZERO, size_bytes)


class KnownValues:
    """A `Store` that keeps, for each region, its known bytes as sorted runs."""

    def __init__(self, table: TaskTable) -> None:
        self._table = table
        self._runs: dict[int, list[Run]] = {}

    def _cut(self, address: int, size_bytes: int) -> tuple[list[Run], slice]:
        """Split runs at both ends of a range. Returns the region's runs, and which of them lie in the range."""
        runs = self._runs.get(region_of(address))
        if runs is None:
            region = self._table.region_at(address)
            whole = [(region.start, _zeros(region.size_bytes))] if region.zeroed else []
            runs = self._runs[region.id] = whole
        places = []
        for edge in (address, address + size_bytes):
            place = bisect.bisect_left(runs, edge, key=_address)
            if place and edge - runs[place - 1][0] < len(runs[place - 1][1]):
                start, values = runs[place - 1]
                runs[place - 1 : place] = (start, values[: edge - start]), (edge, values[edge - start :])
            places.append(place)
        return runs, slice(*places)

    def _read(self, address: int, size_bytes: int) -> np.ndarray | None:
        runs, inside = self._cut(address, size_bytes)
        if sum(len(values) for _, values in runs[inside]) < size_bytes:
            return None
        joined = np.concatenate([_ZERO[:0], *(values for _, values in runs[inside])])
        if len(runs[inside]) > 1 and size_bytes <= MAX_DERIVED_BYTES:
            runs[inside] = [(address, joined.copy())]  # so that the next read need not join them all again
        return joined

    def _write(self, address: int, size_bytes: int, values: np.ndarray | None) -> None:
        runs, inside = self._cut(address, size_bytes)
        runs[inside] = [] if values is None or not size_bytes else [(address, values.view(np.uint8))]

    def copy(self, dst: int, src: int, size_bytes: int) -> None:
        runs = self._runs.get(region_of(src), [])
        place = bisect.bisect_right(runs, src, key=_address) - 1
        if place >= 0 and (first := src - runs[place][0]) + size_bytes <= len(runs[place][1]):
            moved = [(dst, runs[place][1][first : first + size_bytes])]  # The source stays in one piece.
        else:
            runs, inside = self._cut(src, size_bytes)
            moved = [(address + dst - src, values) for address, values in runs[inside]]
        runs, inside = self._cut(dst, size_bytes)
        runs[inside] = moved

    def reduce(self, dst: int, first: int, second: int, size_bytes: int, element: int, op: int) -> None:
        result = None
        if size_bytes <= MAX_DERIVED_BYTES:
            left, right = self._read(first, size_bytes), self._read(second, size_bytes)
            if left is not None and right is not None:
                dtype = ELEMENT_TYPES[element].numpy
                result = UFUNCS[op](left.view(dtype), right.view(dtype))
        self._write(dst, size_bytes, result)

    def put(self, buffer: Buffer, values: np.ndarray) -> None:
        known: np.ndarray | None = values
        if len(values) != buffer.count and not values.view(np.uint8).any():
            known = _zeros(buffer.size_bytes)
        elif len(values) != buffer.count:
            known = values.repeat(buffer.count) if buffer.size_bytes <= MAX_DERIVED_BYTES else None
        self._write(buffer.address, buffer.size_bytes, known)

    def flip_bit(self, address: int) -> None:
        byte = self._read(address, 1)
        self._write(address, 1, None if byte is None else byte ^ 1)

    def computed(self, buffer: Buffer) -> None:
        self._write(buffer.address, buffer.size_bytes, None)

    free = computed

    def begin(self, launch: Launch) -> None:
        for buffer in (launch.input, launch.output, launch.scratch) if launch.borrowed else ():
            self._write(buffer.address, buffer.size_bytes, None)

    def get(self, buffer: Buffer) -> np.ndarray | None:
        values = self._read(buffer.address, buffer.size_bytes)
        return None if values is None else values.view(buffer.element.numpy)
