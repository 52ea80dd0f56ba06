"""Device memory in host memory. It is backed, and poisoned, only where it is touched."""

import bisect
import contextlib
import mmap
import re
from pathlib import Path

import numpy as np
import psutil

from .errors import UsageError

ALWAYS_FITS_BYTES = 2**28
_BLOCK_BITS = 14
_ALWAYS_WHOLE_BYTES = 2**20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
#: All ones is NaN in every floating-point type.
_FLOAT_POISON, _INTEGER_POISON = 0xFF, 0xA5


def _address_limit_bytes() -> int | None:
    """What `ulimit -v` allows, if it is set."""
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        return int(limit)
    return None


def free_bytes() -> int:
    """The machine's free memory, or what a container's limit or `ulimit -v` leaves, if that is less."""
    process, free = psutil.Process(), [psutil.virtual_memory().available]
    with contextlib.suppress(OSError, ValueError):  # no container, or "max"
        free.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    if (limit := _address_limit_bytes()) is not None:
        free.append(limit - process.memory_info().vms)
    return int(max(min(free), 0))


def require_memory(size_bytes: int) -> None:
    """Refuse a run whose data cannot fit, before the system starts to swap or kills it."""
    if size_bytes > ALWAYS_FITS_BYTES and size_bytes > (free := free_bytes()):
        raise UsageError(
            f"the data needs {size_bytes / 2**30:,.1f} GiB and {free / 2**30:.1f} GiB are free; "
            "use --no-data (data=False), which gives the same time and verdict, or a smaller size"
        )


def _reserve(size_bytes: int, *, zeroed: bool, sparse: bool) -> np.ndarray:
    try:
        # NumPy asks for huge pages: good for a buffer that is used whole, and wasteful for one that is not.
        if size_bytes > 1 << _BLOCK_BITS and (sparse or zeroed):
            return np.frombuffer(mmap.mmap(-1, size_bytes, access=mmap.ACCESS_COPY), np.uint8)
        return (np.zeros if zeroed else np.empty)(size_bytes, np.uint8)
    except (OSError, MemoryError):
        raise UsageError(f"cannot set {size_bytes:,} bytes aside; use --no-data (data=False)") from None


class Backing:
    """The bytes of one allocation.

    Under `ulimit -v` even untouched addresses count, so a large sparse allocation, such as scratch, is then kept in
    pieces, which move as they are joined. A view may be written to only until the next one is taken, unless `pin`
    came before it.
    """

    __slots__ = ("_pieces", "_ready", "_size_bytes", "_starts", "_whole", "_zeroed", "poison_byte")

    def __init__(self, size_bytes: int, *, zeroed: bool, is_float: bool, sparse: bool) -> None:
        in_pieces = sparse and size_bytes > _ALWAYS_WHOLE_BYTES and _address_limit_bytes() is not None
        self._whole = None if in_pieces else _reserve(size_bytes, zeroed=zeroed, sparse=sparse)
        #: In rising order, each of whole blocks.
        self._pieces: list[np.ndarray] = []
        self._starts: list[int] = []
        self._size_bytes, self._zeroed = size_bytes, zeroed
        self.poison_byte = _FLOAT_POISON if is_float else _INTEGER_POISON
        self._ready = bytearray([zeroed]) * ((size_bytes >> _BLOCK_BITS) + 1)

    def view(self, start: int, size_bytes: int, overwriting: bool = False) -> np.ndarray:
        """A range of the bytes. A caller that is `overwriting` all of them spares the poisoning."""
        stop = start + size_bytes
        first, end = start >> _BLOCK_BITS, ((stop - 1) >> _BLOCK_BITS) + 1
        if (data := self._whole) is None:
            base, data = self._piece_around(first << _BLOCK_BITS, min(end << _BLOCK_BITS, self._size_bytes))
            start, stop = start - base, stop - base
        else:
            base = 0
        while (first := self._ready.find(0, first, end)) >= 0:
            last = self._ready.find(1, first, end)
            last = end if last < 0 else last
            low, high = (first << _BLOCK_BITS) - base, (last << _BLOCK_BITS) - base
            if overwriting:
                data[low:start] = data[stop:high] = self.poison_byte
            else:
                data[low:high] = self.poison_byte
            self._ready[first:last] = b"\1" * (last - first)
        return data[start:stop]

    def pin(self) -> None:
        """Keep all later views valid for good."""
        if self._whole is None:
            _, self._whole = self._piece_around(0, self._size_bytes)

    def poison(self) -> None:
        self._ready = bytearray(len(self._ready))

    def _overlapping(self, low: int, high: int) -> range:
        first = bisect.bisect_right(self._starts, low)
        if first and self._starts[first - 1] + len(self._pieces[first - 1]) > low:
            first -= 1
        return range(first, bisect.bisect_left(self._starts, high))

    def _piece_around(self, low: int, high: int) -> tuple[int, np.ndarray]:
        """The start and the bytes of a piece that has this range. One is made if need be."""
        if low >= high:
            return low, np.empty(0, np.uint8)
        if met := self._overlapping(low, high):
            start, piece = self._starts[met[0]], self._pieces[met[0]]
            if start <= low and high <= start + len(piece):
                return start, piece
            # With room on both sides, a sweep through the memory moves each byte only a few times.
            room = sum(len(self._pieces[each]) for each in met) >> _BLOCK_BITS << _BLOCK_BITS
            low, high = max(low - room, 0), min(high + room, self._size_bytes)
            met = self._overlapping(low, high)
            low, high = min(low, self._starts[met[0]]), max(high, self._starts[met[-1]] + len(self._pieces[met[-1]]))
        joined = _reserve(high - low, zeroed=self._zeroed, sparse=high - low > _ALWAYS_WHOLE_BYTES)
        for each in met:
            self._copy_ready(joined[self._starts[each] - low :], self._pieces[each], self._starts[each])
        self._starts[met.start : met.stop], self._pieces[met.start : met.stop] = [low], [joined]
        return low, joined

    def _copy_ready(self, into: np.ndarray, piece: np.ndarray, start: int) -> None:
        """Copying the other blocks too would make the system back them."""
        ready = self._ready[start >> _BLOCK_BITS : ((start + len(piece) - 1) >> _BLOCK_BITS) + 1]
        for blocks in re.finditer(b"\1+", ready):
            used = slice(blocks.start() << _BLOCK_BITS, min(blocks.end() << _BLOCK_BITS, len(piece)))
            into[used] = piece[used]
