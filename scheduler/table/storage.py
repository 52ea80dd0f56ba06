"""Where the task table keeps its rows and their touches, and how many it can hold."""

import array
import bisect
import sys
from collections.abc import Sequence
from types import FrameType
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ...devices.errors import UsageError
from .handles import Buffer
from .rows import ROW, TOUCH, Mode, Rows, Touches, pack_task, pack_touch
from .sites import Sites

MAX_TASKS = 64_000_000

_ROW_BYTES = ROW.itemsize
_WORTH_STOWING = 100_000
#: Small batches gather in the tail, which stays in the processor's cache up to about this size.
_LONGEST_TAIL_BYTES = 2**17
_getframe = sys._getframe
Element = TypeVar("Element", bound=np.generic)


class RowStorage:
    """Queueing appends packed rows to `tail`; `rows` shows them all as one structured array."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self.sites = Sites()
        self._touches = array.array("i")
        self._stored = np.empty(0, ROW)
        self._stored_count = 0
        self._max_tasks = MAX_TASKS
        #: How long the tail may grow.
        self.room_bytes = MAX_TASKS * _ROW_BYTES
        #: The frame that queued last, and the site of its first instruction.
        self._frame: FrameType | None = None
        self._frame_site = 0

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

    def _start_again(self, rows: Rows) -> None:
        """Hold only these rows, with no touches. A shallow copy that was made before keeps the old ones."""
        self._touches = array.array("i")
        self._stored, self._stored_count = np.empty(0, ROW), 0
        self._store(rows)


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
