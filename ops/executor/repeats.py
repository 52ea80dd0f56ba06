"""A repeatable executor runs once for each shape. Its later launches are queued from a template of the first."""

import weakref
from collections.abc import Hashable, Sequence
from typing import TypeVar

from ...scheduler.table.addresses import region_of
from ...scheduler.table.handles import Buffer
from ...scheduler.table.table import TaskTable
from ...scheduler.table.template import Relocation, Template
from .resources import Resources

#: For each group: how many shapes are kept, and how many sets of buffers have their rows ready.
_MOST_KEPT = 64
Value = TypeVar("Value")


def remember(cache: dict[Hashable, Value], key: Hashable, value: Value, most: int = _MOST_KEPT) -> Value:
    """Put a value in a cache. If that is full, its oldest entry goes."""
    if len(cache) >= most:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class KeptLaunch:
    """One executor and shape on one set of buffers. `original` is the same on other buffers, if that came first."""

    def __init__(self, table: TaskTable, addresses: tuple[int, ...], original: "KeptLaunch | None") -> None:
        self._table, self._addresses, self._original = table, addresses, original
        #: By member. Most launches never come again, so rows are copied only when one does.
        self._spans: dict[int, tuple[int, int]] = {}
        self._templates: dict[int, Template] = {}
        pairs = zip(original._addresses, addresses, strict=True) if original else ()
        self._relocation = Relocation({region_of(old): new - old for old, new in pairs})

    def keep(self, member: int, first: int, end: int) -> None:
        """The executor has queued these rows of the table for a member."""
        self._spans[member] = first, end

    def template(self, member: int) -> Template | None:
        if member not in self._templates:
            if member in self._spans:
                self._templates[member] = Template.copy_of(self._table, *self._spans.pop(member))
            elif self._original and (original := self._original.template(member)):
                self._templates[member] = original.bind(self._table, self._relocation)
        return self._templates.get(member)


class Repeats:
    def __init__(self, table: TaskTable) -> None:
        self._table = table
        #: By a group's first member: its launches by how their buffers share regions, and by their addresses.
        self._kept = weakref.WeakKeyDictionary[Resources, tuple[dict[Hashable, KeptLaunch], ...]]()

    def clear(self) -> None:
        """Call this before the table's tasks get new numbers."""
        self._kept.clear()

    def find(self, first_member: Resources, what: Hashable, buffers: Sequence[Buffer]) -> KeptLaunch:
        """`what` is all else that decides a launch's tasks, and `buffers` are those of all its members."""
        originals, ready = self._kept.setdefault(first_member, ({}, {}))
        addresses = tuple([buffer.address for buffer in buffers])
        if (kept := ready.get((what, addresses))) is None:
            key = what, _aliasing(addresses)
            kept = remember(ready, (what, addresses), KeptLaunch(self._table, addresses, originals.get(key)))
            if key not in originals:
                remember(originals, key, kept)
        return kept


def _aliasing(addresses: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For each address, the first one in the same region and its distance from that. A region moves as a whole."""
    firsts: dict[int, int] = {}
    places = [firsts.setdefault(region_of(address), place) for place, address in enumerate(addresses)]
    return tuple((place, address - addresses[place]) for place, address in zip(places, addresses, strict=True))
