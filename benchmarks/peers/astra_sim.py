"""ASTRA-sim 2 with its analytical network, and a program's step as the Chakra files that it reads."""

import json
import re

import trio
from google.protobuf import proto

from rankloom.devices.lookup import load_topology
from rankloom.ops.formats.chakra import schema
from rankloom.ops.formats.chakra.schema import NodeType
from rankloom.scheduler.table.operands import compute_ps

ELEMENT_BYTES = 2
SERVER_RANKS = 8
SYSTEM = {
    "scheduling-policy": "LIFO",
    "endpoint-delay": 10,
    "active-chunks-per-dimension": 2,
    "preferred-dataset-splits": 4,
    "collective-optimization": "localBWAware",
    "local-mem-bw": 3350,
    **{f"{name}-implementation": ["ring"] * 2 for name in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")},
}


class _Work:
    def __init__(self, rank, node):
        self.rank, self.node = rank, node

    def wait(self):
        self.rank.frontier.append(self.node)


class _Group:
    def __init__(self, rank, ranks):
        self.rank, self.ranks, self.latest = rank, ranks, []

    def all_reduce(self, buffer, stream=None):
        number = self.rank.groups.setdefault(self.ranks, len(self.rank.groups) + 1)
        size_bytes = len(buffer) * ELEMENT_BYTES
        attributes = {"comm_type": ("int64", 0), "comm_size": ("int64", size_bytes), "pg_name": ("string", str(number))}
        self.latest = [self.rank.add("all_reduce", NodeType.COLLECTIVE, attributes, self.latest)]
        work = _Work(self.rank, self.latest[0])
        if stream:
            work.wait()
        return work

    def send(self, buffer, dst):
        return self._message(NodeType.SEND, buffer, self.rank.id, self.ranks[dst])

    def recv(self, buffer, src):
        return self._message(NodeType.RECV, buffer, self.ranks[src], self.rank.id)

    def _message(self, type, buffer, src, dst):
        tag = self.rank.messages[src, dst] = self.rank.messages.get((src, dst), -1) + 1
        attributes = {"comm_src": ("int32", src), "comm_dst": ("int32", dst), "comm_tag": ("int32", tag)}
        attributes["comm_size"] = "int64", len(buffer) * ELEMENT_BYTES
        return _Work(self.rank, self.rank.add(type.name.lower(), type, attributes))


class _Rank:
    """Stands in for a `ProgramRank` and its main stream, and writes down their calls. A buffer is a `range`."""

    def __init__(self, id, size, device, groups):
        self.id, self.size, self.device, self.groups, self.main = id, size, device, groups, self
        self.records, self.messages = [schema.Metadata(version="0.0.4")], {}
        #: The nodes that the main stream's next one follows.
        self.frontier = []

    def alloc(self, count, name):
        return range(count)

    def group(self, ranks, name):
        return _Group(self, ranks)

    def compute(self, *, reads, writes, name, flops=0, size_bytes=None):
        size_bytes = size_bytes or sum(map(len, [*reads, *writes])) * ELEMENT_BYTES
        time_us = round(compute_ps(self.device, flops, size_bytes, self.device.cores) / 1e6)
        self.frontier = [self.add(name, NodeType.COMPUTE, {}, time_us=time_us)]

    def add(self, name, type, attributes, after=(), time_us=0):
        deps = sorted({*self.frontier, *after})
        node = schema.Node(id=len(self.records), name=name.encode(), type=type, data_deps=deps, duration_micros=time_us)
        for key, (kind, value) in {"is_cpu_op": ("bool", False), **attributes}.items():
            node.attr.append(schema.Attribute(name=key, **{f"{kind}_value": value}).SerializeToString())
        self.records.append(node)
        return node.id


def write_step(program, ranks, folder):
    """`program` on so many H100s, as step.RANK.et and groups.json. It may all-reduce, send and receive."""
    device, groups = load_topology(f"h100:{ranks}").machine.device, {}
    for id in range(ranks):
        rank = _Rank(id, ranks, device, groups)
        trio.run(program.body, rank)
        with (folder / f"step.{id}.et").open("wb") as file:
            for record in rank.records:
                proto.serialize_length_prefixed(record, file)
    (folder / "groups.json").write_text(json.dumps({number: list(members) for members, number in groups.items()}))


def command(binary, ranks, folder):
    """Writes its settings for servers of 8 H100s beside the step's files."""
    network = {"topology": ["Switch"] * 2, "npus_count": [SERVER_RANKS, ranks // SERVER_RANKS]}
    network |= {"bandwidth": [400.0, 50.0], "latency": [936.25, 2500.0]}  # GB/s and ns
    settings = {"system": SYSTEM, "network": network, "remote-memory": {"memory-type": "NO_MEMORY_EXPANSION"}}
    files = {"workload": folder / "step", "comm-group": folder / "groups.json"}
    for name, content in settings.items():
        files[name] = folder / f"{name}.json"
        files[name].write_text(json.dumps(content))  # JSON is also the YAML that the network wants
    options = [f"--{name}-configuration={file}" for name, file in files.items()]
    return [binary, *options, f"--logging-folder={folder / 'log'}"]


def step_ms(output, ranks):
    """None unless every rank has finished. A cycle is a nanosecond."""
    cycles = dict(re.findall(r"sys\[(\d+)\] finished, (\d+) cycles", output))
    return max(map(int, cycles.values())) / 1e6 if len(cycles) == ranks else None
