"""Times a collective that has the machine to itself, on as few ranks as can stand for all.

A *block* is a run of ranks of which the machine is just so many copies: a server, a super pod, or a leaf's servers.
If all blocks do alike and meet only through ports, then two blocks that each play all the others keep the time of all.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ...devices.machine import Level
from ...devices.topology import Topology
from ...scheduler.table.kinds import Kind, has_peer, is_on_notify, is_overhead
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import ROW, Rows
from ...scheduler.table.schedule import Schedule
from .specimen import Progress, Unfoldable, new_cluster, run_to_end
from .symmetry import Symmetric

#: So many tasks are stepped through in about a second, and the most that anyone is made to wait for.
FEW_STEPS, MOST_STEPS = 4_000_000, 100_000_000
#: A block's rows are written out, at 40 bytes each.
_MOST_BLOCK_ROWS = 10_000_000
#: Where servers' tasks differ in size, the largest serve if the smallest would save less than this share of the time.
_TOLERANCE = 0.02


class Timing(NamedTuple):
    time_ps: int
    #: How many ranks ran, and whether they are sure to keep the time of all.
    ranks: int
    is_exact: bool


def joining_level(topology: Topology) -> Level:
    """The first level that joins all the ranks."""
    return next(level for level in topology.machine.levels if not any(topology.groups(level)))


def block_size(topology: Topology) -> int | None:
    """None if blocks differ by more than that the last has fewer servers."""
    machine, network = topology.machine, topology.machine.network
    if machine.degraded or machine.missing or (network.has_leaves and network.routing == "hash"):
        return None
    if joining_level(topology).sharing == "graph":
        return None
    servers = {len(server) for server in topology.servers}
    if len(servers) > 1:
        return None
    size = max(network.servers_per_leaf * servers.pop(), 1)
    for level in machine.levels:
        groups = np.array(topology.groups(level))
        if groups.any():
            ranks = int(np.count_nonzero(groups == 0))
            if not np.array_equal(groups, np.arange(topology.size) // ranks):
                return None
            size = math.lcm(size, ranks)
    return size


class Timer:
    """Times schedules on all the ranks of one topology."""

    def __init__(self, topology: Topology, on_progress: Progress) -> None:
        self._topology, self._on_progress = topology, on_progress
        self._block = block_size(topology)
        self._meets_in_ports = joining_level(topology).sharing == "port"

    @property
    def is_regular(self) -> bool:
        return self._block is not None

    def time(self, schedule: Schedule) -> Timing:
        """Until the last member ends, without a protocol's overheads."""
        schedule = _without_overheads(schedule)
        size = self._topology.size
        steps = len(schedule.rows) * (size // schedule.period)
        if self._block:
            block = math.lcm(self._block, schedule.period)
            is_exact = not size % block
            # A last block of one server has other blocks on both sides, which no server of a full one has.
            is_close = steps > FEW_STEPS and size % block > len(self._topology.servers[0])
            fits = 2 * block < size and len(schedule.rows) * (block // schedule.period) <= _MOST_BLOCK_ROWS
            if fits and (is_exact or is_close):
                shrunk, ranks = self._on_few_blocks(_repeated(schedule, block, size))
                return Timing(self._run(shrunk, ranks), ranks, is_exact)
        if steps > MOST_STEPS:
            raise Unfoldable
        return Timing(self._run(schedule, size), size, True)

    def time_alike(self, found: Symmetric) -> Timing | None:
        """None if it matters which servers have the larger tasks."""
        timing = self.time(found.largest)
        if found.largest is found.smallest:
            return timing
        is_close = self.time(found.smallest).time_ps > (1 - _TOLERANCE) * timing.time_ps
        return timing._replace(is_exact=False) if is_close else None

    def _on_few_blocks(self, schedule: Schedule) -> tuple[Schedule, int]:
        """Changes the peers in a block's schedule. Where each pair has a link, no two peers may become one."""
        rows, block, size = schedule.rows, schedule.period, self._topology.size
        addressed = is_addressed(rows)
        peers = rows["ref"][addressed]
        if self._meets_in_ports:
            rows["ref"][addressed] = np.where(peers < block, peers, block + peers % block)
            return schedule, 2 * block
        peers = np.where(peers < size // 2, peers, peers - size)
        ranks = min((2 * int(np.abs(peers // block).max(initial=0)) + 1) * block, size)
        rows["ref"][addressed] = peers % ranks
        return schedule, ranks

    def _run(self, schedule: Schedule, ranks: int) -> int:
        whole = self._topology
        part = whole if ranks == whole.size else Topology(whole.name, whole.machine, whole.places[:ranks])
        cluster = new_cluster(part, timed=True)
        cluster.on_progress = self._on_progress
        folded = cluster.table.add_folded(schedule, range(ranks), 0, "")
        rows = np.zeros(ranks, ROW)
        rows["kind"], rows["ref"] = Kind.FOLDED, folded.first_member + np.arange(ranks)
        rows["stream"] = [cluster.table.add_streams(rank, [0], active=True)[0] for rank in range(ranks)]
        cluster.table.extend(rows)
        run_to_end(cluster)
        if len(cluster.timeline.order) < ranks:
            raise Unfoldable
        return int(cluster.timeline.steps["end_ps"].max())


def is_addressed(rows: Rows) -> np.ndarray:
    """Which rows of a schedule have a member in `ref`."""
    return has_peer(rows["kind"]) | is_on_notify(rows["kind"])


def _without_overheads(schedule: Schedule) -> Schedule:
    rows = schedule.rows.copy()
    overheads = is_overhead(rows["kind"])
    rows["kind"][overheads], rows["amount"][overheads] = Kind.SLEEP, 0
    return dataclasses.replace(schedule, rows=rows)


def _repeated(schedule: Schedule, block: int, size: int) -> Schedule:
    """A copy with the longer period `block`.

    Peers behind the first rank are counted back from a whole number of blocks, as if the last block were full.
    """
    period, copies = schedule.period, block // schedule.period
    addressed, signals = is_addressed(schedule.rows), is_on_notify(schedule.rows["kind"])
    peers = schedule.rows["ref"].astype(np.int64)
    whole = size + -size % block
    peers[peers // period > size // period // 2] += whole - size
    rows = np.empty((copies, len(peers)), ROW)
    for number, copy in enumerate(rows):
        moved = (peers + number * period) % whole
        copy[:] = schedule.rows
        copy["ref"] = np.where(addressed, moved, copy["ref"])
        copy["dst"] += np.where(signals, moved % block // period * schedule.notifies, 0)
    starts = _tiled(schedule.track_starts, copies), _tiled(schedule.member_starts, copies)
    return Schedule(rows.ravel(), *starts, schedule.notifies * copies)


def _tiled(starts: Ints, copies: int) -> Ints:
    return np.concatenate(([0], np.tile(np.diff(starts), copies).cumsum()))
