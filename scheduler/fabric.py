"""Turns a topology into the arrays that `routes` reads, and link keys back into names."""

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..devices.machine import Level
from ..devices.topology import Topology
from .routes import DEVICE, LEVEL, SEAT, SLOW_PAIR
from .rows import PS_PER_US
from .state import Fabric


class Wiring(NamedTuple):
    topology: Topology
    fabric: Fabric
    keys: int

    def level_between(self, src: int, dst: int) -> Level | None:
        """The level that joins two ranks; None on one device."""
        groups = self.fabric.seats["group"]
        return None if src == dst else self.topology.machine.levels[np.argmax(groups[:, src] == groups[:, dst])]

    def link_name(self, key: int) -> str:
        size, levels = self.topology.size, self.fabric.levels
        if key < 2 * size:
            return f"{('memory', 'cores')[key // size]} of rank {key % size}"
        number = int(np.argmax(np.where(levels["first_key"] <= key, levels["first_key"], -1)))
        name, width = self.topology.machine.levels[number].link, int(levels[number]["width"])
        rank, place = divmod(key - int(levels[number]["first_key"]), width or 2)
        if not width:
            return f"{name} {('out of', 'into')[place]} rank {rank}"
        groups = self.fabric.seats[number]["group"]
        return f"{name} from rank {rank} to {np.flatnonzero(groups == groups[rank])[place]}"


def to_ps(time_us: float) -> int:
    return round(time_us * PS_PER_US)


def _bytes_per_ps(gbps: float) -> float:
    return gbps / 1000


@functools.lru_cache(maxsize=32)
def wire(topology: Topology) -> Wiring:
    machine, size = topology.machine, topology.size
    device = machine.device
    fixed_us = (device.launch_us, device.copy_latency_us, device.record_us, device.wait_us)
    figures = np.array([(_bytes_per_ps(device.copy_gbps), size, device.cores, *map(to_ps, fixed_us))], DEVICE)
    levels, seats = np.zeros(len(machine.levels), LEVEL), np.zeros((len(machine.levels), size), SEAT)
    keys = 2 * size
    ports: dict[str, int] = {}
    for number, level in enumerate(machine.levels):
        taken = Counter[int]()
        for rank, group in enumerate(topology.groups(level)):
            seats[number, rank] = group, taken[group]
            taken[group] += 1
        width = max(taken.values()) if level.sharing == "pair" else 0
        first_key = keys if width else ports.setdefault(level.link, keys)
        keys = max(keys, first_key + size * (width or 2))
        latencies = (to_ps(level.latency_us), level.large_bytes, to_ps(level.large_latency_us), to_ps(level.record_us))
        levels[number] = (_bytes_per_ps(level.bandwidth_gbps), first_key, width, *latencies)
    return Wiring(topology, Fabric(figures, levels, seats, np.zeros(0, SLOW_PAIR)), keys)
