"""Rough times for a trace's nodes on one topology. They only decide the order of queueing."""

from collections.abc import Sequence

import numpy as np

from ....devices.topology import Topology
from ....scheduler.network.paths import routes
from ....scheduler.table.operands import compute_ps
from ....scheduler.table.records import Floats
from ....scheduler.table.rows import PS_PER_US
from .nodes import HOST, MEMORY, Nodes, Work
from .process_groups import Members

#: What a library's call costs beside its launch and its transfers, and the share of a link that those reach.
_CALL_US, _EFFICIENCY = 8, 0.8


def kernel_ps(work: Work, topology: Topology) -> int:
    """For a node with no recorded time: what the whole device needs for its `num_ops` and `tensor_size`."""
    device = topology.machine.device
    return 0 if work.lane in ("", HOST, MEMORY) else compute_ps(device, work.flops, work.size_bytes, device.cores)


def own_times_us(nodes: Nodes, topology: Topology) -> Floats:
    """For each node, its time apart from any transfers."""
    call_us = topology.machine.device.launch_us + _CALL_US
    works, recorded_us = nodes.rows["work"], nodes.rows["duration_us"]
    works_us = np.array([call_us if work.operation else kernel_ps(work, topology) / PS_PER_US for work in nodes.works])
    is_local = np.array([bool(work.lane) for work in nodes.works])
    return np.where(is_local[works] & (recorded_us > 0), recorded_us, works_us[works])


def moved_bytes(work: Work, members: int) -> float:
    """What each member sends, in a ring."""
    if work.is_message or work.operation in ("broadcast", "reduce"):
        return work.size_bytes
    blocks = {"all_reduce": 2, "all_gather": members, "gather": members}.get(work.operation, 1)
    return blocks * work.size_bytes * (members - 1) / members


def ring_bytes_per_us(groups: Sequence[Members], topology: Topology) -> Floats:
    """How fast each group's members can send around a ring. Where few hops are slow, several rings share them out."""
    if not groups:
        return np.zeros(0)
    sizes = np.array([len(members) for members in groups])
    srcs = [rank for members in groups for rank in members]
    found = routes(topology, srcs, [rank for members in groups for rank in (*members[1:], members[0])])
    hops_gbps = np.full(len(srcs), np.inf)
    np.minimum.at(hops_gbps, found.pair, found.bandwidth_gbps / found.share)
    firsts = np.cumsum(sizes) - sizes
    slowest, fastest = np.minimum.reduceat(hops_gbps, firsts), np.maximum.reduceat(hops_gbps, firsts)
    slow_hops = np.add.reduceat((hops_gbps == np.repeat(slowest, sizes)).astype(int), firsts)
    rates: Floats = np.minimum(fastest, slowest * sizes / slow_hops) * _EFFICIENCY * 1000
    return rates
