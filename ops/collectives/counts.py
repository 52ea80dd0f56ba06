"""Checks the numbers of an uneven collective. Every refusal names the rank and the numbers."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...devices.errors import UsageError, unknown
from ...scheduler.table.addresses import MAX_REGION_BYTES
from .shape import Shape

#: An array of int64.
Numbers = Any
#: A matrix for more ranks would take gigabytes, and more tasks than a table holds.
MAX_MATRIX_RANKS = 4096


def refuse(why: str) -> UsageError:
    return UsageError(f"counts: {why}")


def is_list(given: object) -> bool:
    return isinstance(given, list | tuple | range) or (isinstance(given, np.ndarray) and given.ndim > 0)


def whole(given: Any, what: str) -> int:
    """A count or a displacement."""
    is_number = isinstance(given, int | float | np.integer | np.floating) and not isinstance(given, bool)
    if not is_number or not 0 <= given <= MAX_REGION_BYTES or given % 1:
        shown = reprlib.repr(given.item() if isinstance(given, np.generic) else given)
        raise refuse(f"{what} must be a whole number from 0 to {MAX_REGION_BYTES:,}, not {shown}")
    return int(given)


def one_each(given: Any, ranks: int, what: str) -> Sequence[Any]:
    if not is_list(given) or len(given) != ranks:
        found = len(given) if is_list(given) else reprlib.repr(given)
        raise refuse(f"{what} must have one entry for each of the {ranks} ranks, not {found}")
    entries: Sequence[Any] = given.tolist() if isinstance(given, np.ndarray) else given
    return entries


def vector(given: Any, ranks: int, what: str) -> Numbers:
    entries = one_each(given, ranks, what)
    if set(map(type, entries)) != {int} or min(entries) < 0 or max(entries) > MAX_REGION_BYTES:
        entries = [whole(entry, f"entry {place} of {what}") for place, entry in enumerate(entries)]
    return np.array(entries, np.int64)


def matrix(given: Any, ranks: int, what: str) -> Numbers:
    """A row for each rank."""
    rows = one_each([given] if ranks == 1 and is_list(given) and not any(map(is_list, given)) else given, ranks, what)
    return np.array([vector(row, ranks, f"rank {rank}'s {what}") for rank, row in enumerate(rows)])


def fields(given: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """A mapping's entries under `names`, whatever their letter case and separators. The first name must be there."""
    spellings, found = {_letters(name): name for name in names}, dict[str, Any]()
    for key, value in given.items():
        if _letters(key) not in spellings:
            raise refuse(str(unknown("key", key, names)))
        if spellings[_letters(key)] in found:
            raise refuse(f"the key {key!r} is given twice")
        if value is not None:
            found[spellings[_letters(key)]] = value
    if names[0] not in found:
        raise refuse(f"the key {names[0]!r} is missing")
    return found


def _letters(key: object) -> str:
    return "".join(filter(str.isalnum, str(key).lower()))


def packed(counts: Numbers) -> Numbers:
    """The displacements that put blocks end to end, along the last axis."""
    return np.cumsum(counts, axis=-1) - counts


def extent(counts: Numbers, displacements: Numbers, size: Any, buffer: str) -> int:
    """The elements of a buffer that holds these blocks: `size`, if that is given."""
    ends = displacements + counts

    def block(peer: int) -> str:
        return f"rank {peer}'s block [{displacements[peer]}:{ends[peer]}]"

    order = np.flatnonzero(counts)
    order = order[np.argsort(displacements[order], kind="stable")]
    for place in np.flatnonzero(ends[order[:-1]] > displacements[order[1:]])[:1]:
        raise refuse(f"in {buffer}, {block(order[place])} overlaps {block(order[place + 1])}")
    if size is None:
        return int(ends.max())
    count = whole(size, f"the size of {buffer}")
    if ends.max() > count:
        raise refuse(f"{block(ends.argmax())} overruns {buffer}, which has {count} elements")
    return count


def generated(word: str, shape: Shape, *, square: bool) -> Numbers:
    """`even` is `count` throughout. `skewed` runs from nothing to twice that, and is symmetric in place."""
    rows = np.arange(shape.ranks if square else 1)[:, None]
    columns, count = np.arange(shape.ranks), whole(shape.count, "count")
    thirds = (5 * (rows + columns) + rows * columns + (0 if shape.in_place else 3 * rows) + 2) % 7
    counts = np.full(thirds.shape, count) if word == "even" else -(-count * thirds // 3)
    return counts if square else counts[0]
