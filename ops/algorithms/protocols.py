"""Any executor, run as the machine's library would drive the links."""

import dataclasses
import functools

import numpy as np

from ...devices.errors import UsageError, unknown
from ...devices.machine import Machine, Protocol
from ...devices.topology import Topology
from ...scheduler.table.kinds import PROTOCOL_SHIFT, WRITES, Kind, Option, family_test, has_peer, is_transfer
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import Rows
from ..executor.executor import Executor
from ..executor.rank import Rank
from .vector_cores import give_cores

#: NumPy takes several times as long to compare an array with an enum as with a number.
_START_UP, _RECORD, _TRAFFIC, _UNTIMED = map(int, (Kind.START_UP, Kind.RECORD, Kind.TRAFFIC, Option.UNTIMED))
_is_write = family_test(WRITES)


def protocol_named(machine: Machine, name: str) -> str:
    """The machine's own spelling of a name that a user typed."""
    names = [protocol.name for protocol in machine.protocols]
    if not names:
        raise UsageError(f"{machine.name} has no protocols; choose a machine that has, as in --topology h100:8")
    matching = [name] if name in names else [each for each in names if each.lower() == name.strip().lower()]
    if not matching:
        raise unknown(f"protocol of {machine.name}", name, names)
    return matching[0]


def under_protocol(algorithm: Executor, machine: Machine, name: str) -> Executor:
    """The algorithm between the protocol's two overheads, with every task marked to be priced by it."""
    return _under_protocol(algorithm, machine.protocol(name), machine.protocol_number(name))


@functools.lru_cache(maxsize=256)
def _under_protocol(algorithm: Executor, protocol: Protocol, number: int) -> Executor:
    stages = 2 if algorithm.collective.name == "all_reduce" and protocol.stages_twice else 1
    stages_all = protocol.stages_all

    async def library_call(rank: Rank, **params: object) -> None:
        main, table = rank.main, rank.main.table
        staged_bytes = stages * max(rank.input.size_bytes, rank.output.size_bytes) // (1 if stages_all else rank.size)
        mark, waits = number << PROTOCOL_SHIFT, len(table.host_waits)
        first = main.queue(table.here(1), Kind.START_UP, dst=staged_bytes, options=mark)
        await algorithm(rank, **params)
        rows = table.rows[first:]
        # While an algorithm waits for a stream, other ranks queue their tasks.
        waited = len(table.host_waits) > waits
        own = np.array(table.stream_ranks)[rows["stream"]] == main.rank if waited else slice(None)
        if np.count_nonzero(rows["kind"][own] == _START_UP) > 1:
            raise UsageError(f"{algorithm.name} makes library calls, which have protocols of their own; give it none")
        rows["options"][own] |= mark
        if protocol.flag_with_data:
            rows["options"][_records_after_transfers(rows, own)] |= _UNTIMED
        if protocol.on_cores:
            give_cores(rank, algorithm, rows, rows[own])
        transfers = int(np.count_nonzero(is_transfer(rows["kind"][own])))
        issued = 2 * transfers if stages_all else transfers
        messages = _network_messages(rank, rows[own]) if protocol.proxy_us else 0
        main.queue(table.here(1), Kind.AWAIT_HOST, dst=len(rows), src=issued, amount=messages, options=mark)

    return dataclasses.replace(algorithm, body=library_call, name=f"{algorithm.name} ({protocol.name})")


def _records_after_transfers(rows: Rows, own: Bools | slice) -> Ints:
    places = np.arange(len(rows))[own]
    places = places[rows["stream"][places].argsort(kind="stable")]
    kinds, streams = rows["kind"][places], rows["stream"][places]
    return places[1:][(kinds[1:] == _RECORD) & is_transfer(kinds[:-1]) & (streams[1:] == streams[:-1])]


@functools.lru_cache(maxsize=32)
def _domains(topology: Topology) -> Ints:
    return np.array(topology.domains)


def _network_messages(rank: Rank, rows: Rows) -> int:
    """One for each write to another NVLink domain, and one for each later step of a ring that leaves this one."""
    domains = _domains(rank.topology)
    sent = rows.compress(has_peer(rows["kind"]) & (rows["options"] & _UNTIMED == 0))
    remote = sent.compress(domains[sent["ref"]] != domains[rank.main.rank])
    kinds = remote["kind"]
    steps = max(remote["dst"][kinds == _TRAFFIC].tolist(), default=0)
    return int(np.count_nonzero(_is_write(kinds)) + max(steps - 1, 0))
