"""The exported program, version 2. docs/reference/export.md describes it.

Files of every version must open in every later release: add only fields that have a default, and kinds of task.
Nothing here depends on the numbers that the task table uses for kinds, types or options.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ....devices.files import PathLike
from ....devices.outputs import writing

FORMAT = "rankloom-program"
VERSION = 2
VERSIONS = 1, 2

#: A place in one of the program's lists, a rank, or a line.
Index = Annotated[int, Meta(ge=0, lt=2**20 * 2000)]
#: Bytes or elements.
Size = Annotated[int, Meta(ge=0, lt=2**43)]
Picoseconds = Annotated[int, Meta(ge=0, le=10**18)]
#: A rank, or -1 for every rank.
Ranks = Annotated[int, Meta(ge=-1, lt=2**20)]


class _Object(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Array(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True, array_like=True):
    pass


class MoveOptions(_Object, frozen=True):
    #: None is the program's.
    dtype: str | None = None
    op: str | None = None
    atomic: bool = False
    untimed: bool = False


class RecordOptions(_Object, frozen=True):
    blocking: bool = False
    untimed: bool = False
    #: None is the run's limit, and 0 is none.
    timeout_ps: Picoseconds | None = None


class WaitOptions(_Object, frozen=True):
    timeout_ps: Picoseconds | None = None


class UpdateOptions(_Object, frozen=True):
    relaxed: bool = False


class FlagWaitOptions(WaitOptions, frozen=True):
    relaxed: bool = False


class SpanEntry(_Array, frozen=True):
    buffer: Index
    offset_bytes: Size
    size_bytes: Size
    dtype: str


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]


class Task(_Array, frozen=True, tag=_snake_case):
    """In a file, an array: the kind, then the fields in order."""

    stream: Index
    source: Index

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class _Operands(Task, frozen=True):
    dst_buffer: Index
    dst_offset_bytes: Size
    src_buffer: Index
    src_offset_bytes: Size
    size_bytes: Size


class Move(_Operands, frozen=True):
    options: MoveOptions | None = None


class LocalCopy(Move, frozen=True): ...


class CopyToHost(Move, frozen=True): ...


class CopyToDevice(Move, frozen=True): ...


class LocalReduce(Move, frozen=True): ...


class Write(Move, frozen=True): ...


class WriteReduce(Move, frozen=True): ...


class Read(Move, frozen=True): ...


class ReadReduce(Move, frozen=True): ...


class LocalReduceTwo(_Operands, frozen=True):
    """dst = first ⊕ src."""

    first_buffer: Index
    first_offset_bytes: Size
    options: MoveOptions | None = None


class Record(Task, frozen=True):
    signal: Index
    options: RecordOptions | None = None


class Wait(Task, frozen=True):
    signal: Index
    options: WaitOptions | None = None


class EventRecord(Task, frozen=True):
    signal: Index


class EventWait(Wait, frozen=True): ...


class EventReset(EventRecord, frozen=True): ...


class FlagTask(Task, frozen=True):
    flag: SpanEntry
    value: int | SpanEntry


class Store(FlagTask, frozen=True):
    options: UpdateOptions | None = None


class Add(Store, frozen=True): ...


class WaitFlag(FlagTask, frozen=True):
    test: Literal["at_least", "equal", "not_equal", "modular"]
    options: FlagWaitOptions | None = None


class Fence(Task, frozen=True): ...


class Quiet(Task, frozen=True): ...


class Put(Task, frozen=True):
    dst: SpanEntry
    src: SpanEntry
    signal: SpanEntry | None
    value: int | SpanEntry
    packet_flag: int | SpanEntry | None = None


class WritePackets(Task, frozen=True):
    dst: SpanEntry
    src: SpanEntry
    flag: int | SpanEntry


class ReadPackets(WritePackets, frozen=True):
    #: The reduction into `dst`. None is a copy.
    op: str | None
    options: WaitOptions | None = None


class WaitData(Task, frozen=True):
    span: SpanEntry
    #: One little-endian element.
    empty: bytes
    options: WaitOptions | None = None


class Memset(Task, frozen=True):
    span: SpanEntry
    #: Little-endian elements: one for a memset, all of them for a fill.
    values: bytes


class Fill(Memset, frozen=True): ...


class Divide(Task, frozen=True):
    span: SpanEntry
    divisor: Annotated[int, Meta(ge=1, lt=2**31)]
    untimed: bool = False


class Compute(Task, frozen=True):
    name: str
    reads: tuple[SpanEntry, ...]
    writes: tuple[SpanEntry, ...]
    cores: Index
    #: How long all the device's cores would need.
    work_ps: Picoseconds


class Expect(Task, frozen=True):
    """`span` holds the reduction of a term from each of `ranks`: of its input, or of what `made_by` wrote there."""

    span: SpanEntry
    ranks: Annotated[tuple[Index, ...], Meta(min_length=1)]
    #: Where each term starts. With `made_by` it may be empty, for any one range.
    offsets_bytes: tuple[Size, ...]
    op: str
    made_by: str | None = None


class Free(Task, frozen=True):
    span: SpanEntry


class Sleep(Task, frozen=True):
    time_ps: Picoseconds


class Synchronize(Task, frozen=True):
    #: 0 is none.
    timeout_ps: Picoseconds = 0


class StartUp(Task, frozen=True):
    """Begins a library call. The machine's protocol of this name prices it, and the rank's tasks up to its end."""

    protocol: str
    staged_bytes: Annotated[int, Meta(ge=0, lt=2**48)]
    #: For a call on the vector cores: how many it takes, and the bytes that they move.
    cores: Annotated[int, Meta(ge=0, le=2**20)] = 0
    moved_bytes: Annotated[int, Meta(ge=0, lt=2**62)] = 0


class AwaitHost(Task, frozen=True):
    """Ends a library call, no sooner than the host can have issued so many transfers."""

    transfers: Annotated[int, Meta(ge=0, le=64_000_000)]
    #: How many messages the rank posted to the network.
    messages: Annotated[int, Meta(ge=0, le=2**40)] = 0


class Traffic(Task, frozen=True):
    """Bytes on the links to a rank, which touch no memory. With `messages` above 0, they pay no latency."""

    to: Annotated[int, Meta(ge=0, le=2**20)]
    size_bytes: Annotated[int, Meta(ge=0, lt=2**48)]
    messages: Annotated[int, Meta(ge=0, le=2**20)] = 0


AnyTask = (
    LocalCopy
    | CopyToHost
    | CopyToDevice
    | Divide
    | LocalReduce
    | Write
    | WriteReduce
    | Read
    | ReadReduce
    | LocalReduceTwo
    | Record
    | Wait
    | EventRecord
    | EventWait
    | EventReset
    | Store
    | Add
    | WaitFlag
    | Fence
    | Quiet
    | Put
    | WritePackets
    | ReadPackets
    | WaitData
    | Memset
    | Fill
    | Compute
    | Expect
    | Free
    | Sleep
    | Synchronize
    | StartUp
    | AwaitHost
    | Traffic
)


class Source(_Object, frozen=True):
    #: A label. It is never opened.
    file: str
    line: Index
    text: str = ""
    #: Whether it is a line of a file that spells out every rank, instead of Python.
    imported: bool = False


class BufferEntry(_Object, frozen=True):
    rank: Index
    #: The first three are the launch's. The others are the program's own, and need the fields below.
    kind: Literal["input", "output", "scratch", "window", "allocation"]
    name: str | None = None
    dtype: str | None = None
    count: Size | None = None


class StreamEntry(_Object, frozen=True):
    rank: Index
    #: 0 is the main stream, and i + 1 is sub stream i.
    number: Index
    name: str | None = None


class Signal(_Object, frozen=True):
    rank: Index
    name: str
    kind: Literal["notify", "event"] = "notify"


class ShapeEntry(_Object, frozen=True):
    count: Size
    #: For each rank, in elements: the lengths of input and output, then their offsets when in place.
    layouts: list[tuple[Size, Size, Size, Size]]
    #: Rank, offset, count, source rank and source offset, in elements. None claims nothing.
    claim: list[tuple[Ranks, Size, Size, Ranks, Size]] | None = None


class Stop(_Object, frozen=True):
    """A rank whose executor did not get to the end of a launch."""

    rank: Index
    #: What it raised. None: it was stuck in its last task, a `synchronize`.
    error: str | None = None


class LaunchEntry(_Object, frozen=True):
    tasks: list[AnyTask]
    stops: tuple[Stop, ...] = ()


class Head(Struct):
    """What every version starts with."""

    format: object = None
    version: object = None


class ExportedProgram(Struct, kw_only=True, forbid_unknown_fields=True):
    """Every task of a run or check, with its operands and source line. Iterating gives the tasks."""

    format: str
    version: int
    name: str
    #: The place in `sources` of the executor's definition.
    definition: Index
    ranks: Index
    #: A preset, such as `a3:16` or `torus:2x2,wrap=false`. None if it was another machine.
    topology: str | None
    collective: str | None
    dtype: str
    op: str
    root: Index
    in_place: bool
    scratch_bytes: Size
    #: Whether `launches` starts again after its last. If not, there can be no more.
    repeats: bool
    #: Whether a launch can depend on earlier ones, so that `check` takes four of them.
    remembers: bool
    default_launches: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    #: Launches take these in turn.
    shapes: Annotated[list[ShapeEntry], Meta(min_length=1)]
    sources: list[Source]
    buffers: list[BufferEntry]
    streams: list[StreamEntry]
    signals: list[Signal]
    launches: Annotated[list[LaunchEntry], Meta(min_length=1)]

    @property
    def tasks(self) -> list[AnyTask]:
        return list(self)

    def __iter__(self) -> Iterator[AnyTask]:
        return (task for launch in self.launches for task in launch.tasks)

    def __len__(self) -> int:
        return sum(len(launch.tasks) for launch in self.launches)

    def __repr__(self) -> str:
        return f"<Program {self.name!r}: {self.ranks} ranks, {len(self):,} tasks>"

    def _pieces(self) -> Iterator[bytes]:
        for place, name in enumerate(self.__struct_fields__[:-1]):
            value = getattr(self, name)
            yield (b"," if place else b"{") + f'\n"{name}":'.encode()
            yield _one_a_line(value) if isinstance(value, list) else msgspec.json.encode(value)
        for place, launch in enumerate(self.launches):
            yield (b"," if place else b',\n"launches":[') + b'{"stops":' + msgspec.json.encode(launch.stops)
            yield from (b',"tasks":', _one_a_line(launch.tasks), b"}")
        yield b"]}\n"

    def to_json(self) -> str:
        """The text of the file, with one task a line."""
        return b"".join(self._pieces()).decode()

    def write(self, path: PathLike) -> None:
        with writing(path) as file:
            file.writelines(self._pieces())


def _one_a_line(items: list[msgspec.Struct] | list[AnyTask]) -> bytes:
    lines = msgspec.json.Encoder().encode_lines(items).replace(b",null]\n", b"]\n")  # a task with no options
    return b"[\n" + lines[:-1].replace(b"\n", b",\n") + b"\n]"
