"""A kind of machine, as a topology file describes it. Rates are GB/s in one direction; 0 means free."""

import itertools
from typing import Annotated, Literal

import msgspec

from .errors import UsageError

MAX_LEVELS = 8
#: Times are 64-bit picoseconds, which a real transfer at a lower rate could overflow.
MIN_RATE = 1e-3

Figure = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Name = Annotated[str, msgspec.Meta(min_length=1)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


def _require_rates(**rates: float) -> None:
    for name, rate in rates.items():
        if 0 < rate < MIN_RATE:
            raise UsageError(f"{name} is {rate}; it must be at least {MIN_RATE}, or 0 for free")


class Device(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one rank pays for work that stays on its device."""

    launch_us: Figure = 0
    copy_gbps: Figure = 0
    copy_latency_us: Figure = 0
    record_us: Figure = 0
    wait_us: Figure = 0
    memory_gbps: Figure = 0
    tflops: Figure = 0
    cores: Annotated[int, msgspec.Meta(ge=1, le=2**20)] = 48
    max_streams: Number = 0
    max_notifies: Number = 0
    max_tasks_per_stream: Number = 0

    def __post_init__(self) -> None:
        _require_rates(copy_gbps=self.copy_gbps, memory_gbps=self.memory_gbps, tflops=self.tflops)


class Level(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One kind of link. Two ranks use the first level at which they are in the same group.

    With `sharing="pair"` each ordered pair has a link of its own. With `"port"` each device has one port out
    and one in, which all its peers share; levels with the same `link` name share those ports too.
    """

    link: Name
    #: A number of neighbouring devices within a server, or one of the larger units.
    within: Annotated[int, msgspec.Meta(ge=2, le=2**40)] | Literal["server", "super_pod", "cluster"]
    sharing: Literal["pair", "port"]
    bandwidth_gbps: Figure
    latency_us: Figure = 0
    #: From `large_bytes` up (0: never), a transfer pays `large_latency_us` instead.
    large_bytes: Number = 0
    large_latency_us: Figure = 0
    record_us: Figure = 0
    transport: Literal["SDMA", "RDMA"] = "SDMA"

    def __post_init__(self) -> None:
        _require_rates(bandwidth_gbps=self.bandwidth_gbps)

    @property
    def reach(self) -> tuple[int, int]:
        """Sorts levels from the narrowest to the widest."""
        if isinstance(self.within, int):
            return 0, self.within
        return 1, ("server", "super_pod", "cluster").index(self.within)


class Machine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Name
    #: 0 puts every rank in one server, or every server in one super pod.
    ranks_per_server: Number = 0
    servers_per_super_pod: Number = 0
    device: Device = Device()
    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.levels) <= MAX_LEVELS:
            raise UsageError(f"a machine has from 1 to {MAX_LEVELS} levels, not {len(self.levels)}")
        for inner, outer in itertools.pairwise(self.levels):
            if outer.reach <= inner.reach:
                raise UsageError(
                    f"level {outer.link!r} (within {outer.within}) comes after {inner.link!r} (within {inner.within}); "
                    "list each reach once, from the narrowest to the widest"
                )
        last = self.levels[-1]
        if last.within not in self._units_with_every_rank():
            raise UsageError(f'the last level, {last.link!r}, must reach every pair of ranks: set within = "cluster"')
        ports = [level for level in self.levels if level.sharing == "port"]
        for one, other in itertools.combinations(ports, 2):
            if one.link == other.link and one.bandwidth_gbps != other.bandwidth_gbps:
                raise UsageError(f"two levels share the {one.link!r} ports, so they need the same bandwidth_gbps")

    def _units_with_every_rank(self) -> tuple[str, ...]:
        if not self.ranks_per_server:
            return "server", "super_pod", "cluster"
        return ("cluster",) if self.servers_per_super_pod else ("super_pod", "cluster")
