"""Writes Chakra files byte by byte, without the protobuf library or the reader's own schema."""

import json

ALL_REDUCE, REDUCE, ALL_GATHER, GATHER, SCATTER, BROADCAST, ALL_TO_ALL, REDUCE_SCATTER, _, BARRIER = range(10)


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def node(id, type, after=(), us=0, name="node", control=(), inputs="", **attributes):
    parts = [field(1, id), field(2, name), field(3, type), field(5, b"".join(map(varint, after))), field(7, us)]
    parts += [field(4, each) for each in control]  # unpacked, which a reader must also take
    parts.append(field(8, field(1, inputs)))
    return b"".join(parts + [field(10, attribute(*each)) for each in attributes.items()])


def attribute(key, value):
    if isinstance(value, list):
        return field(1, key) + field(28, field(1, bytes(value)))
    return field(1, key) + field(27 if isinstance(value, bool) else 9 if isinstance(value, int) else 29, value)


def compute(id, us, after=(), **more):
    return node(id, 4, after, us, **more)


def collective(id, after=(), type=ALL_REDUCE, size=4096, **more):
    return node(id, 7, after, comm_type=type, comm_size=size, **more)


def send(id, to, after=(), tag=0, size=4096):
    return node(id, 5, after, comm_dst=to, comm_tag=tag, comm_size=size)


def recv(id, source, after=(), tag=0, size=4096):
    return node(id, 6, after, comm_src=source, comm_tag=tag, comm_size=size)


def write_trace(folder, ranks, groups=None, prefix="job", **metadata):
    for rank, nodes in enumerate(ranks):
        records = [field(1, "0.0.4") + b"".join(field(2, attribute(*each)) for each in metadata.items()), *nodes]
        (folder / f"{prefix}.{rank}.et").write_bytes(b"".join(varint(len(each)) + each for each in records))
    if groups:
        (folder / "groups.json").write_text(json.dumps(groups))
    return folder
