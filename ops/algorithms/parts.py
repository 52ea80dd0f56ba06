"""The arithmetic of parts: slices of a buffer, usually one for each rank, and the slots of scratch that they fit."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...devices.errors import Unsupported, UsageError
from ...scheduler.table.handles import Buffer
from ...scheduler.table.records import Ints
from ...scheduler.table.storage import MAX_TASKS
from ..executor.split import Split, aligned_down, split

Parts = Sequence[slice]
NOTHING = slice(0, 0)
MAX_PASSES = 2**16
#: A run that is past the task limit may yet be folded, if one rank has no more pieces than this.
_MOST_PIECES = 2**21


@dataclass(frozen=True, slots=True)
class Spans:
    """Moves between two buffers: a line for each, with its offsets in the destination and the source, and a count."""

    lines: Ints
    #: How many elements the two buffers need.
    dst_count: int
    src_count: int

    @classmethod
    def of(cls, lines: ArrayLike) -> "Spans":
        array = np.array(lines, np.int64).reshape(-1, 3)
        return cls(array, *(array[:, :2] + array[:, 2:]).max(axis=0, initial=0).tolist())

    def __getitem__(self, some: slice) -> "Spans":
        return Spans(self.lines[some], self.dst_count, self.src_count)

    def backwards(self) -> "Spans":
        """From the destination to the source."""
        return Spans(self.lines[:, [1, 0, 2]], self.src_count, self.dst_count)


def at_least_one(**params: object) -> None:
    for name, value in params.items():
        if type(value) is not int or value < 1:
            raise UsageError(f"{name} must be a whole number, 1 or more, not {value!r}")


def length(part: slice) -> int:
    count: int = part.stop - part.start
    return count


def lengths(parts: Parts) -> Sequence[int]:
    return parts.lengths if type(parts) is Split else [part.stop - part.start for part in parts]


def spanning(parts: Parts) -> slice:
    """From the start of the first part to the end of the last."""
    return slice(parts[0].start, parts[-1].stop)


def joined(parts: Parts, owners: Iterable[Sequence[int]]) -> Parts:
    """For each list of ranks whose parts lie end to end, those parts as one."""
    return [slice(parts[each[0]].start, parts[each[-1]].stop) for each in owners]


@functools.lru_cache(maxsize=64)
def blocks(count: int, ranks: int) -> Parts:
    """One block of `count` elements per rank."""
    return packed([count] * ranks)


def packed(counts: Sequence[int], order: Iterable[int] | None = None) -> Parts:
    """Parts of these sizes, end to end: in rank order, or in the order of the ranks given."""
    parts, start = [NOTHING] * len(counts), 0
    for owner in range(len(counts)) if order is None else order:
        parts[owner] = slice(start, start + counts[owner])
        start += counts[owner]
    return Split(parts)


def split_among(whole: Buffer, owners: int, order: Iterable[int]) -> Parts:
    """An even split among the first `owners` ranks, laid out in `order`. Any other ranks get empty parts."""
    return _split_among(whole.count, whole.dtype, owners, tuple(order))


@functools.lru_cache(maxsize=256)
def _split_among(count: int, dtype: str, owners: int, order: tuple[int, ...]) -> Parts:
    return packed([*lengths(split(count, owners, dtype)), *[0] * (len(order) - owners)], order)


def slot_count(spare: Buffer, slots: int, wanted: int) -> int:
    """The elements in each of `slots` equal slots: as many as wanted, or as many as fit, aligned if they can be."""
    fit = len(spare) // slots
    if wanted and not fit:
        raise Unsupported(
            f"scratch is too small: {slots * spare.item_bytes:,} bytes are needed for one element in each of "
            f"{slots:,} slots, and {spare.size_bytes:,} are free"
        )
    return wanted if wanted <= fit else aligned_down(fit, spare.item_bytes)


def largest_slot(spare: Buffer, slots: int) -> int:
    """A size that ranks agree on without knowing each other's counts."""
    return slot_count(spare, slots, wanted=len(spare) + 1)


def passes(parts: Parts, room: int) -> Iterator[Parts]:
    """The first `room` elements of every part, then the next, and so on until the longest is done."""
    longest = max(lengths(parts))
    if longest <= room:
        yield parts
        return
    # Each rank takes a task for each piece, at the least.
    pieces = sum(lengths(parts)) // room
    if longest > MAX_PASSES * room or (pieces * len(parts) > MAX_TASKS and pieces > _MOST_PIECES):
        raise Unsupported(f"{-(-longest // room):,} passes through scratch are too many; use more scratch or less data")
    for done in range(0, longest, room):
        yield [piece(part, done, room) for part in parts]


def piece(part: slice, done: int, room: int) -> slice:
    """Up to `room` elements of a part, after the first `done`."""
    return slice(min(part.start + done, part.stop), min(part.start + done + room, part.stop))


def merged(dsts: Parts, srcs: Parts) -> Spans:
    """The fewest moves that take each of `srcs` to its place in `dsts`, if they are taken in the order given."""
    spans: list[tuple[int, int, int]] = []
    to, of, count = dsts[0].start, srcs[0].start, 0
    for dst, src in zip(dsts, srcs, strict=True):
        if dst.start != to + count or src.start != of + count:
            spans.append((to, of, count))
            to, of, count = dst.start, src.start, 0
        count += src.stop - src.start
    return Spans.of([*spans, (to, of, count)])
