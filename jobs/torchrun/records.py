"""What a rank's process tells Rankloom. Lines, storages, streams and events are numbered within their rank."""

import msgspec

#: The stream that stands for the Python thread, where operations on CPU tensors run.
HOST = 0
#: The name of the operation that stands for the allocator's handing memory out again.
FREE = "free"
#: The memory of a tensor: a storage, the offset and length of a run of bytes, and each (stride, count) of such runs.
Touch = tuple[int, int, int, tuple[tuple[int, int], ...]]


class Plan(msgspec.Struct, frozen=True):
    """What the ranks are to run."""

    script: str
    arguments: list[str]
    is_module: bool
    seed: int
    ranks_per_node: int
    #: For each rank: its variables, and the descriptors of its connection and of the file that carries its tensors.
    environments: list[dict[str, str]]
    connections: list[int]
    payloads: list[int]
    #: The file through which the ranks' `Store` works.
    store: str


class _Record(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Line(_Record):
    id: int
    file: str
    number: int


class Storage(_Record):
    id: int
    line: int
    size_bytes: int
    item_bytes: int


class NewStream(_Record):
    id: int
    name: str


class NewGroup(_Record):
    """Only its members make it."""

    line: int
    ranks: tuple[int, ...]
    name: str
    #: Whether the members wait for each other now, and not at the first operation.
    connects_at_once: bool


class Task(_Record):
    stream: int
    line: int


class Operation(Task):
    name: str
    reads: list[Touch]
    writes: list[Touch]
    flops: int = 0


class RecordEvent(Task):
    event: int


class WaitEvent(Task):
    event: int


class Synchronize(Task):
    """The host waits for the stream."""


class Span(msgspec.Struct, array_like=True, frozen=True, gc=False):
    storage: int
    offset_bytes: int
    size_bytes: int


class Call(msgspec.Struct, array_like=True, gc=False):
    """A call of the `Group` method of that name."""

    name: str
    dtype: str
    input: Span | None
    output: Span | None
    #: A reduction. `avg` and `premul_sum` are sums, which the rank scales.
    op: str = "sum"
    #: The root, or the other end of a message.
    member: int = 0
    tag: int = 0
    send_counts: list[int] = []
    recv_counts: list[int] = []


class Issue(Task):
    """Calls that start after what their stream holds, and hold it until they end. Its messages are one batch."""

    number: int
    ranks: tuple[int, ...]
    group: str
    calls: list[Call]
    #: The device of its tensors, such as "device 0 of node 1", if the back end lets no other member use that.
    device: str | None


class Ending(_Record):
    line: int
    #: What went wrong, if anything did, as words that follow "rank 3".
    failure: str | None = None
    traceback: str | None = None
    #: What the script did that Rankloom cannot model.
    refusal: str | None = None


Record = Line | Storage | NewStream | NewGroup | Operation | RecordEvent | WaitEvent | Synchronize | Issue | Ending


class Report(msgspec.Struct, array_like=True):
    """A rank's records since its last report. Only one that `needs` something is answered, with an empty message."""

    records: list[Record]
    #: The number of an issue without whose outputs the rank cannot go on, and the line at which it waits for them.
    needs: tuple[int, int] | None = None
