"""What a task costs on a topology: the latency that it pays first, and the links that it then shares.

Each link has a key: first every device's memory, then its cores, then the links of each level.
"""

import numpy as np

from .compiled import inline
from .rows import NONE, Record
from .state import Fabric, Network

DEVICE = np.dtype(
    [
        ("copy_rate", "f8"),
        *((name, "i8") for name in ("ranks", "cores", "launch_ps", "copy_latency_ps", "record_ps", "wait_ps")),
    ],
    align=True,
)
#: `width` is the size of the level's largest group where each pair has a link, and 0 where ports are shared.
LEVEL = np.dtype(
    [
        ("rate", "f8"),
        *((name, "i8") for name in ("first_key", "width", "latency_ps", "large_bytes", "large_ps", "record_ps")),
    ],
    align=True,
)
#: One per level and rank.
SEAT = np.dtype([("group", "i4"), ("place", "i4")], align=True)
SLOW_PAIR = np.dtype([("src", "i8"), ("dst", "i8"), ("factor", "f8")], align=True)


@inline
def _new_link(network: Network, key: int, capacity: float) -> int:
    # Slot 0 stays unused, so that a zeroed table of slots is an empty one.
    network.tally[0].links += 1
    slot: int = network.tally[0].links
    link = network.links[slot]
    link.key, link.capacity, link.first_hop = key, capacity, NONE
    return slot


@inline
def _add_hop(network: Network, flow: Record, key: int, capacity: float) -> None:
    if not network.slots[key]:
        network.slots[key] = _new_link(network, key, capacity)
    flow.link[flow.hops] = network.slots[key]
    flow.hops += 1


@inline
def _cap(network: Network, flow: Record, rate: float) -> None:
    """Limit a flow, with a link that is its stream's alone."""
    if not flow.own_link:
        flow.own_link = _new_link(network, NONE, rate)
    network.links[flow.own_link].capacity = rate
    flow.link[flow.hops] = flow.own_link
    flow.hops += 1


@inline
def _level_between(fabric: Fabric, src: int, dst: int) -> int:
    level = 0
    while fabric.seats[level, src].group != fabric.seats[level, dst].group:
        level += 1
    return level


@inline
def route_transfer(fabric: Fabric, network: Network, stream: int, src: int, dst: int, size_bytes: int) -> int:
    """Give the stream's flow its links, if it needs any. Returns the latency in ps."""
    flow, device = network.flows[stream], fabric.device[0]
    flow.hops, flow.left = 0, size_bytes
    if src == dst:
        if size_bytes and device.copy_rate:
            _add_hop(network, flow, src, device.copy_rate)
        return int(device.copy_latency_ps)
    number = _level_between(fabric, src, dst)
    level = fabric.levels[number]
    if size_bytes and level.rate:
        if level.width:
            _add_hop(network, flow, level.first_key + src * level.width + fabric.seats[number, dst].place, level.rate)
        else:
            _add_hop(network, flow, level.first_key + 2 * src, level.rate)
            _add_hop(network, flow, level.first_key + 2 * dst + 1, level.rate)
        slowdown = 1.0
        for slow in range(len(fabric.slow_pairs)):
            if fabric.slow_pairs[slow].src == src and fabric.slow_pairs[slow].dst == dst:
                slowdown *= fabric.slow_pairs[slow].factor
        if slowdown != 1.0 and level.width:
            network.links[flow.link[0]].capacity = level.rate / slowdown
        elif slowdown != 1.0:
            _cap(network, flow, level.rate / slowdown)
    return int(level.large_ps if 0 < level.large_bytes <= size_bytes else level.latency_ps)


@inline
def route_compute(fabric: Fabric, network: Network, stream: int, rank: int, work_ps: int, cores: int) -> None:
    """Compute is a flow of work through the device's cores, so tasks that want more than there are share them."""
    flow, device = network.flows[stream], fabric.device[0]
    flow.hops, flow.left = 0, work_ps
    if work_ps:
        _add_hop(network, flow, device.ranks + rank, 1.0)
        _cap(network, flow, cores / device.cores)


@inline
def signal_ps(fabric: Fabric, src: int, dst: int) -> int:
    if src == dst:
        return int(fabric.device[0].record_ps)
    return int(fabric.levels[_level_between(fabric, src, dst)].record_ps)
