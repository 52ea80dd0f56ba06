"""Reads the nodes of a trace's files. Alike ranks have most nodes in common, and each is parsed and kept once."""

import functools
import struct
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ....devices.errors import Unsupported, UsageError
from ....scheduler.table.handles import OnDemand
from ....scheduler.table.records import Int32, Int64, Ints, Record, layout
from . import schema
from .schema import NodeType

#: The lanes of nodes that are not kernels. A lane runs one node at a time.
HOST, MEMORY = "host", "memory"
#: The lane of kernels that name no stream.
DEVICE = "device"
#: The name of the group of all ranks.
WORLD = "0"
_LONGEST_US = 10**12
_LARGEST_BYTES = 2**38
_MOST_REMEMBERED_RECORDS = 2**18


class Work(msgspec.Struct, frozen=True, gc=False):
    """What a node's type and attributes say that it does."""

    #: Where it runs, if it is not communication.
    lane: str = ""
    #: "send", "recv" or a collective, if it is.
    operation: str = ""
    #: Its `comm_size`, or a kernel's `tensor_size`.
    size_bytes: int = 0
    flops: int = 0
    group: str = WORLD
    src: int | None = None
    dst: int | None = None
    tag: int = 0

    @property
    def is_message(self) -> bool:
        return self.operation in ("send", "recv")

    @property
    def peer(self) -> int:
        peer = self.dst if self.operation == "send" else self.src
        assert peer is not None
        return peer


class Node(msgspec.Struct, frozen=True, gc=False):
    id: int
    name: str
    data_deps: tuple[int, ...]
    ctrl_deps: tuple[int, ...]
    duration_us: int
    work: Work

    def __str__(self) -> str:
        work = self.work
        if work.is_message:
            way = "to" if work.operation == "send" else "from"
            what = f"{work.operation} of {work.size_bytes:,} bytes {way} rank {work.peer}, tag {work.tag}"
        elif work.operation:
            what = f"{work.operation} of {work.size_bytes:,} bytes in group {work.group}"
        else:
            what = f"{work.flops:,} operations" if work.flops and not self.duration_us else f"{self.duration_us:,} µs"
        return f"node {self.id} {self.name!r}: {what}"


class NodeRow(Record):
    id: Int64  # as a signed number
    duration_us: Int64
    work: Int32  # its place in `Nodes.works`
    wiring: Int32  # the same for nodes whose dependencies have the same ids, counted from their own


_pack_node_row = struct.Struct("Qqii").pack


class Nodes(NamedTuple):
    """The different nodes of a trace. A node's number is its place in `objects` and in `rows`."""

    objects: list[Node]
    rows: NDArray[NodeRow]
    works: list[Work]
    #: By number, the JSON with which a node defines groups.
    definitions: dict[int, bytes]


class RankFile(NamedTuple):
    name: str
    #: Its nodes' numbers. Elsewhere a rank's node is known by its place in this array.
    numbers: Ints
    #: Whether it was converted from a real run of PyTorch.
    is_recorded: bool


class Reader:
    """Reads the files of one trace."""

    def __init__(self) -> None:
        self._objects: list[Node] = []
        self._rows = bytearray()
        self._definitions: dict[int, bytes] = {}
        self._numbers = OnDemand[bytes, int](self._add_node)
        self._work_numbers: dict[Work, int] = {}
        self._wirings: dict[Hashable, int] = {}

    def read(self, content: bytes, file: str) -> RankFile:
        if not (records := schema.records_of(content, file)):
            raise UsageError(f"{file} is empty")
        if len(self._numbers) > _MOST_REMEMBERED_RECORDS:
            self._numbers.clear()
        numbers: list[int] = []
        try:
            # Generators write a schema too, but only PyTorch's converter has a process to name.
            is_recorded = schema.attributes_of(schema.Metadata.FromString(records[0]).attr).keys() >= {"schema", "pid"}
            numbers.extend(map(self._numbers.__getitem__, records[1:]))
        except schema.DecodeError:
            raise UsageError(f"{file} is damaged after {len(numbers)} nodes, or is not a Chakra trace") from None
        except UsageError as error:
            error.args = (f"{file}: {error}",)
            raise
        return RankFile(file, np.array(numbers, np.int32), is_recorded)

    def nodes(self) -> Nodes:
        rows = np.frombuffer(self._rows, layout(NodeRow))
        return Nodes(self._objects, rows, list(self._work_numbers), self._definitions)

    def _add_node(self, record: bytes) -> int:
        message, number = schema.Node.FromString(record), len(self._objects)
        id, name, type = message.id, message.name.decode(errors="backslashreplace"), message.type
        try:
            if (duration_us := message.duration_micros) > _LONGEST_US:
                raise UsageError(f"takes {duration_us} µs, and the limit is {_LONGEST_US:.0e}")
            work = _work_of(type, tuple(message.attr[:]))
        except UsageError as error:
            error.args = (f"node {id} {name!r} {error}",)
            raise
        if type == NodeType.METADATA and "process_group:init" in name:
            self._definitions[number] = message.inputs.values[2:-2]
        data_deps, ctrl_deps = tuple(message.data_deps[:]), tuple(message.ctrl_deps[:])
        self._objects.append(Node(id, name, data_deps, ctrl_deps, duration_us, work))
        wiring = len(data_deps), *[each - id for each in data_deps + ctrl_deps]
        work_number = self._work_numbers.setdefault(work, len(self._work_numbers))
        self._rows += _pack_node_row(id, duration_us, work_number, self._wirings.setdefault(wiring, len(self._wirings)))
        return number


@functools.lru_cache(2**10)
def _work_of(type: int, packed_attributes: tuple[bytes, ...]) -> Work:
    if not 0 <= type <= NodeType.COLLECTIVE:
        raise Unsupported(f"has the unknown type {type}")
    attributes = schema.attributes_of(packed_attributes)
    # PyTorch's call on the host has the type of the kernel that it launches, but no size.
    is_host_call = attributes.get("is_cpu_op") and (type == NodeType.COMPUTE or "comm_size" not in attributes)
    if is_host_call or type in (NodeType.INVALID, NodeType.METADATA):
        return Work(HOST)
    if type in (NodeType.LOAD, NodeType.STORE):
        return Work(MEMORY)
    if type == NodeType.COMPUTE:
        lane = f"stream {attributes['stream']}" if "stream" in attributes else DEVICE
        return Work(lane, size_bytes=_whole(attributes, "tensor_size") or 0, flops=_whole(attributes, "num_ops") or 0)
    return _collective(attributes) if type == NodeType.COLLECTIVE else _message(type, attributes)


def _collective(attributes: Mapping[str, Any]) -> Work:
    if (code := _required(attributes, "comm_type")) >= len(schema.COLLECTIVES):
        raise Unsupported(f"has the unknown comm_type {code}")
    names = (attributes.get(key) for key in ("pg_name", "comm_group"))
    group = next((str(name) for name in names if name not in (None, "")), WORLD)
    dimensions = attributes.get("involved_dim")
    if group == WORLD and isinstance(dimensions, tuple) and not all(dimensions):
        raise Unsupported(
            "spans only some dimensions of a network (involved_dim), and a trace does not say which ranks those "
            "hold; name its group with pg_name"
        )
    operation = schema.COLLECTIVES[code]
    return Work(operation=operation, size_bytes=0 if operation == "barrier" else _comm_size(attributes), group=group)


def _message(type: int, attributes: Mapping[str, Any]) -> Work:
    operation, peer = ("send", "comm_dst") if type == NodeType.SEND else ("recv", "comm_src")
    if attributes.get(peer) is None:
        raise UsageError(f"has no {peer}, so its peer is not known; Chakra's PyTorch converter does not write one")
    src, dst, tag = (_whole(attributes, name) for name in ("comm_src", "comm_dst", "comm_tag"))
    return Work(operation=operation, size_bytes=_comm_size(attributes), src=src, dst=dst, tag=tag or 0)


def _comm_size(attributes: Mapping[str, Any]) -> int:
    if (size_bytes := _required(attributes, "comm_size")) > _LARGEST_BYTES:
        raise UsageError(f"has a comm_size of {size_bytes:,}, and the limit is {_LARGEST_BYTES:,}")
    return size_bytes


def _required(attributes: Mapping[str, Any], name: str) -> int:
    if (value := _whole(attributes, name)) is None:
        raise UsageError(f"has no {name}")
    return value


def _whole(attributes: Mapping[str, Any], name: str) -> int | None:
    value = attributes.get(name)
    if isinstance(value, float) and value.is_integer() and value < 2**64:
        value = int(value)
    if value is not None and (not isinstance(value, int) or value < 0):
        raise UsageError(f"needs a whole number from 0 as its {name}, not {value!r}")
    return value
