"""What executors hold: buffers, notifies and events. They are cheap to make, and hold no data."""

import operator
from collections.abc import Callable, Hashable
from typing import NoReturn, TypeVar

import msgspec

from ...devices.elements import ElementType, element_type
from ...devices.errors import UsageError

Key = TypeVar("Key")
Value = TypeVar("Value")


class OnDemand(dict[Key, Value]):
    """Makes each value when it is first looked up. A look-up that hits runs no Python code."""

    __slots__ = ("_make",)

    def __init__(self, make: Callable[[Key], Value]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Value:
        value = self[key] = self._make(key)
        return value


class Region(msgspec.Struct, gc=False):
    """One allocation on one rank."""

    id: int
    rank: int
    name: str
    size_bytes: int
    element: ElementType
    #: Whether it starts as zeros. All other memory starts poisoned.
    zeroed: bool
    #: Its first address.
    start: int

    def whole(self) -> "Buffer":
        size = self.element.size_bytes
        return Buffer(self.start, self.size_bytes // size, size, self.element, self.rank, self)

    def describe(self, address: int, size_bytes: int) -> str:
        """`scratch[0:64]`, in elements."""
        first, size = address - self.start, self.element.size_bytes
        return f"{self.name}[{first // size}:{-(-(first + size_bytes) // size)}]"


class Buffer(msgspec.Struct, gc=False, frozen=True, eq=False):
    """A range of elements on one rank. It has `len()` and `[a:b]`."""

    address: int
    count: int
    item_bytes: int
    element: ElementType
    rank: int
    region: Region

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, span: slice) -> "Buffer":
        try:
            start, stop = span.start or 0, span.stop
            count = (self.count if stop is None else stop) - start
            if type(count) is int and start >= 0 and count >= 0 and start + count <= self.count and span.step is None:
                size = self.item_bytes
                return Buffer(self.address + start * size, count, size, self.element, self.rank, self.region)
        except (AttributeError, TypeError, OverflowError):
            pass
        return self[self._plain(span)]

    def _plain(self, span: slice) -> slice:
        """The same slice with two ordinary integers, if it is a valid one."""
        if type(span) is not slice or span.step not in (None, 1):
            raise UsageError(f"a buffer takes a slice [a:b] with no step, not [{span!r}]")
        try:
            start = 0 if span.start is None else int(operator.index(span.start))
            stop = self.count if span.stop is None else int(operator.index(span.stop))
        except TypeError:
            raise UsageError(f"a slice takes whole numbers, not [{span.start!r}:{span.stop!r}]") from None
        if not 0 <= start <= stop <= self.count:
            raise UsageError(f"[{start}:{stop}] is out of range: {self} has {self.count} elements")
        return slice(start, stop)

    def __setitem__(self, span: object, values: object) -> NoReturn:
        raise UsageError("a buffer holds no values on the host; use stream.fill or stream.local_copy")

    @property
    def size_bytes(self) -> int:
        return self.count * self.item_bytes

    @property
    def dtype(self) -> str:
        return self.element.name

    def view(self, dtype: object) -> "Buffer":
        """The same bytes as another element type."""
        element = element_type(dtype)
        size = element.size_bytes
        if self.address % size or self.size_bytes % size:
            raise UsageError(f"{self} does not hold whole, aligned {element.name} elements")
        return Buffer(self.address, self.size_bytes // size, size, element, self.rank, self.region)

    def __repr__(self) -> str:
        return f"rank {self.rank}'s {self.region.describe(self.address, self.size_bytes)}"


class Notify(msgspec.Struct, gc=False, eq=False):
    """One bit, on the rank that waits for it."""

    id: int
    rank: int
    name: Hashable
    #: A stream, a code object, an instruction in it, and the row that they queued.
    last_record: tuple[int, object, int, bytes] = (-1, None, -1, b"")
    last_wait: tuple[int, object, int, bytes] = (-1, None, -1, b"")

    def __repr__(self) -> str:
        return f"rank {self.rank}'s notify {spell(self.name)}"


class Event(msgspec.Struct, gc=False, eq=False):
    """Complete from a record until a reset. Any stream, on any rank, can wait for it."""

    id: int
    rank: int
    name: Hashable

    def __repr__(self) -> str:
        return f"rank {self.rank}'s event {spell(self.name)}"


class Flag(msgspec.Struct, gc=False, eq=False):
    """One element of an integer window that flag tasks use."""

    id: int
    rank: int
    name: Hashable
    buffer: Buffer

    def __repr__(self) -> str:
        return f"rank {self.rank}'s flag {self.name}"


class Mailbox(msgspec.Struct, gc=False, eq=False):
    """A window whose data is waited on, or that holds packets."""

    id: int
    rank: int
    name: Hashable
    #: The data of its packets, without their flags.
    payload: Buffer | None = None

    def __repr__(self) -> str:
        return f"rank {self.rank}'s {self.name}"


Signal = Notify | Event | Flag | Mailbox


def spell(name: object) -> str:
    """A user's name for something, spelt the same in every process."""
    if isinstance(name, tuple):
        return f"({', '.join(map(spell, name))})"
    if isinstance(name, frozenset):
        return f"{{{', '.join(sorted(map(spell, name)))}}}"
    text = repr(name)
    return f"<{type(name).__name__}>" if " at 0x" in text else text
