"""Streams and events, as `torch.cuda` and `torch.npu` have them. Each call becomes a record."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import torch

from ..records import NewStream, RecordEvent, Synchronize, Task, WaitEvent
from .log import log

_event_numbers = itertools.count()


class Selection(threading.local):
    """What a thread has made current."""

    #: The type and number under which the script knows the rank's one device.
    kind: ClassVar[str] = "cuda"
    #: Whether any thread has called `set_device`. If not, a `DeviceMesh` does.
    is_set: ClassVar[bool] = False
    index = 0
    stream: "Stream | None" = None

    @property
    def device(self) -> torch.device:
        return torch.device(self.kind, self.index)


selection = Selection()


class Stream:
    """Streams order nothing among themselves. Nor does the default one, as PyTorch's are non-blocking."""

    _ids = itertools.count()
    _unnamed = itertools.count(1)
    #: Those with tasks that the host has not waited for.
    busy: ClassVar[dict["Stream", None]] = {}

    def __init__(self, device: Any = None, priority: int = 0, *, name: str | None = None, **options: Any) -> None:
        self.priority, self.stream_id = priority, next(self._ids)
        self.cuda_stream = self.npu_stream = self.native_handle = self.stream_id
        self._name, self._is_declared = name or f"stream {next(self._unnamed)}", not self.stream_id
        self._outer: list[Stream] = []
        #: Whether memory has gone back to its pool that its unfinished tasks may still use.
        self.has_freed = False

    def __repr__(self) -> str:
        return f"<{self._name} of {self.device}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def device(self) -> torch.device:
        return selection.device

    @property
    def device_index(self) -> int:
        return selection.index

    def queue(self, task: Task) -> None:
        self.declare()
        log.add(task)  # type: ignore[arg-type]

    def declare(self) -> None:
        """Call this before a task of the stream is reported."""
        if not self._is_declared:
            self._is_declared = True
            log.add(NewStream(self.stream_id, self._name))
        self.busy[self] = None

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        if stream is not self:
            self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        if self in self.busy:
            self.queue(Synchronize(self.stream_id, log.here()))
            self.busy.pop(self, None)
            self.has_freed = False

    def query(self) -> bool:
        """A poll is taken to go on until it succeeds."""
        self.synchronize()
        return True

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        self._outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *error: object) -> None:
        set_stream(self._outer.pop())


host, default = Stream(name="host"), Stream(name="default stream")


class Event:
    """A wait is for the last record before it, so each record is an event of its own to Rankloom."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._number: int | None = None
        self._recorded_s = 0.0

    @property
    def device(self) -> torch.device | None:
        return None if self._number is None else selection.device

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        self._number, self._recorded_s = next(_event_numbers), time.perf_counter()
        stream.queue(RecordEvent(stream.stream_id, log.here(), self._number))

    def wait(self, stream: Stream | None = None) -> None:
        if self._number is not None:
            stream = stream or current_stream()
            stream.queue(WaitEvent(stream.stream_id, log.here(), self._number))

    def synchronize(self) -> None:
        self.wait(host)
        host.synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        """Milliseconds on this computer. Virtual time is known only once the script has ended."""
        return (end_event._recorded_s - self._recorded_s) * 1e3


class GraphStreams:
    """The streams on which autograd nodes have been made since the last backward pass."""

    def __init__(self) -> None:
        self._streams: dict[Stream, None] = {}
        self._nodes = 0

    def note(self) -> None:
        """Call this before the current stream changes."""
        if (nodes := torch.autograd._get_sequence_nr()) != self._nodes:
            self._nodes = nodes
            self._streams[current_stream()] = None

    def take(self) -> list[Stream]:
        self.note()
        streams, self._streams = list(self._streams), {}
        return streams


graph_streams = GraphStreams()


def current_stream(device: Any = None) -> Stream:
    return selection.stream or default


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        graph_streams.note()
        selection.stream = stream


@contextlib.contextmanager
def using(stream: Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield
