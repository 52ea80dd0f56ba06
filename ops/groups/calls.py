"""One rank's call of a group's operation, and the handle that it gets back."""

from collections.abc import Hashable, Sequence
from typing import Any

import msgspec
import numpy as np

from ...checks.rules.mismatch.calls import Arguments
from ...devices.errors import UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer, Event
from ...scheduler.table.kinds import Kind
from ...scheduler.table.rows import NONE
from ..executor.executor import Executor


class Terms(msgspec.Struct, frozen=True):
    """What the members of an operation must agree on. None stands for what the collective does not have."""

    operation: str
    count: int | None
    type: str
    reduction: str | None
    root: int | None
    #: None leaves it to the machine.
    algorithm: Executor | None
    parameters: dict[str, Any]

    def arguments(self) -> Arguments:
        """In the form in which they are compared. A program may define its algorithm anew on each rank."""
        algorithm = _Algorithm(self.algorithm.name, identity(self.algorithm)) if self.algorithm else "the usual one"
        parameters = {
            name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in self.parameters.items()
        }
        return Arguments(self.operation, self.count, self.type, self.reduction, self.root, algorithm, parameters)

    def agree(self, other: "Terms") -> bool:
        if self is other:
            return True
        # Parameters may hold arrays, which `==` does not take.
        return (not self.parameters and not other.parameters and self == other) or not self.differences(other)

    def differences(self, other: "Terms") -> list[str]:
        return self.arguments().differences(other.arguments())


class _Algorithm(msgspec.Struct, frozen=True):
    name: str
    definition: object

    def __str__(self) -> str:
        return self.name


def identity(executor: Executor) -> object:
    """The same for two executors that were made from one definition."""
    return executor.name, getattr(executor.body, "__code__", executor.body)


class Call(msgspec.Struct, eq=False, kw_only=True):
    #: The method that was called.
    name: str
    terms: Terms
    #: None where this member has no use for the buffer.
    input: Buffer | None
    output: Buffer | None
    #: This member's sizes in an uneven collective.
    counts: Any = None
    #: Whether it is in one batch with the rank's call before it.
    batched: bool = False
    #: A message's tag, on a machine whose library ignores tags.
    ignored_tag: Hashable = None


class IssuedCall(msgspec.Struct, eq=False):
    """A call that has been issued."""

    call: Call
    rank: int
    site: int
    #: The operation starts after `may_start`, which `task` records, and ends with `done`.
    task: int
    may_start: Event
    done: Event
    #: Whether its tasks were queued when it was issued, as a folded call's can be.
    is_early: bool = False
    #: Where the rows that its group's streams have been given for it start.
    first_task: int = NONE


class Work:
    """An operation in flight on one rank."""

    __slots__ = ("_events", "_main", "is_joined")

    def __init__(self, main: Stream, events: Sequence[Event]) -> None:
        self._main, self._events = main, events
        #: Whether the main stream has waited for it.
        self.is_joined = False

    @property
    def events(self) -> Sequence[Event]:
        """It has ended when all of these are complete."""
        self.require_events()
        return self._events

    def wait(self, stream: Stream | None = None) -> None:
        """Put what `stream` (the main one, unless given) queues from now on after the operation. Returns at once."""
        self.join(self._main.table.here(), self._main if stream is None else stream)

    def join(self, site: int, stream: Stream) -> None:
        if stream is not self._main:
            require_own_stream(self._main, stream)
        elif self.is_joined:
            return
        else:
            self.is_joined = True
        for event in self._events:
            stream.queue(site, Kind.EVENT_WAIT, ref=event.id, amount=NONE)

    def settle(self) -> None:
        """These two are for work that may be queued inline."""

    def require_events(self) -> None:
        """Another stream than the main one is to follow it."""


def require_own_stream(main: Stream, stream: object) -> None:
    if not isinstance(stream, Stream) or stream.rank != main.rank or stream.cluster is not main.cluster:
        raise UsageError(f"expected a stream of rank {main.rank}, such as rank.main or rank.stream(0), not {stream!r}")
