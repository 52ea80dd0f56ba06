"""Chakra's protobuf messages, with only the fields that are used, and how a file frames them."""

import enum
import functools
from collections.abc import Iterable
from typing import Any

from ....devices.errors import UsageError, require_extra

require_extra("a Chakra trace", "chakra", "google", "google.protobuf")

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # noqa: E402
from google.protobuf.message import DecodeError as DecodeError  # noqa: E402


class NodeType(enum.IntEnum):
    INVALID = 0
    METADATA = 1
    LOAD = 2
    STORE = 3
    COMPUTE = 4
    SEND = 5
    RECV = 6
    COLLECTIVE = 7


#: By `comm_type`. Chakra has two kinds of reduce-scatter.
COLLECTIVES = (
    "all_reduce",
    "reduce",
    "all_gather",
    "gather",
    "scatter",
    "broadcast",
    "all_to_all",
    "reduce_scatter",
    "reduce_scatter",
    "barrier",
)
#: An attribute has a field for each of these, with the odd numbers from 3. The even ones are lists of them.
_VALUE_TYPES = "double float int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool string"
#: Each message's fields: number, name and type. A node's name is read as bytes, so that a stray one does no harm.
#: An `attr` is read as bytes too: most recur, and each is then parsed once.
_MESSAGES = {
    "Attribute": [
        (1, "name", "string"),
        *((3 + 2 * place, f"{type}_value", f"oneof {type}") for place, type in enumerate(_VALUE_TYPES.split())),
        (28, "bool_list", "oneof Bools"),
    ],
    "Bools": [(1, "values", "repeated bool")],
    "Operands": [(1, "values", "bytes")],
    "Metadata": [(1, "version", "string"), (2, "attr", "repeated bytes")],
    "Node": [
        (1, "id", "uint64"),
        (2, "name", "bytes"),
        (3, "type", "int32"),
        (4, "ctrl_deps", "repeated uint64"),
        (5, "data_deps", "repeated uint64"),
        (7, "duration_micros", "uint64"),
        (8, "inputs", "Operands"),
        (10, "attr", "repeated bytes"),
    ],
}
_LONGEST_VARINT_BYTES = 10


def _message_types() -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, declared in fields:
            label, _, type = declared.rpartition(" ")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if label == "repeated" else field.LABEL_OPTIONAL
            if type in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type}"
            else:
                field.type = getattr(field, f"TYPE_{type.upper()}")
            if label == "oneof":
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    names = "Attribute", "Metadata", "Node"
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Attribute, Metadata, Node = _message_types()


def attributes_of(packed: Iterable[bytes]) -> dict[str, Any]:
    """A message's `attr`, by name. The value is None where its type is not read."""
    return dict(map(_attribute, packed))


@functools.lru_cache(2**14)
def _attribute(packed: bytes) -> tuple[str, Any]:
    attribute = Attribute.FromString(packed)
    if (field := attribute.WhichOneof("value")) == "bool_list":
        return attribute.name, tuple(attribute.bool_list.values)
    return attribute.name, field and getattr(attribute, field)


def records_of(content: bytes, file: str) -> list[bytes]:
    """Each record is a varint of its length, and then a message. The first is the `Metadata`; the rest are nodes."""
    records, end, size = list[bytes](), 0, len(content)
    while end < size:
        start, length = end + 1, content[end]
        if length > 0x7F:
            start, length = _long_varint(content, end)
        end = start + length
        records.append(content[start:end])
    if end > size:
        raise UsageError(f"{file} is cut off in record {len(records)}, or is not a Chakra trace")
    return records


def _long_varint(content: bytes, start: int) -> tuple[int, int]:
    """Where it ends, and its value. One that never ends reaches past the content."""
    value = 0
    for place, byte in enumerate(content[start : start + _LONGEST_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * place
        if byte <= 0x7F:
            return start + place + 1, value
    return len(content), 1
