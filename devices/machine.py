"""A kind of machine, as a topology file describes it. Rates are GB/s in one direction; 0 means free."""

import itertools
import math
from typing import Annotated, Literal

import msgspec

from .errors import UsageError, unknown
from .network import Degraded, Link, Missing, Network, Torus
from .tables import MIN_RATE, Figure, Fraction, Name, Number, Table, require_rates

MAX_LEVELS = 8
MAX_RAMPS = 4
MAX_DAMAGED_LINKS = 1024
#: A task has three bits for its protocol, and 0 is none.
MAX_PROTOCOLS = 7


class Ramp(Table, frozen=True, kw_only=True):
    """A cost that grows in step with the size, and stays at `us` from `bytes` up: small messages are less efficient."""

    bytes: Annotated[int, msgspec.Meta(ge=1, le=2**40)]
    us: Figure


Ramps = Annotated[tuple[Ramp, ...], msgspec.Meta(max_length=MAX_RAMPS)]


class Device(Table, frozen=True, kw_only=True):
    """What one rank pays for work that stays on its device."""

    launch_us: Figure = 0
    copy_gbps: Figure = 0
    copy_latency_us: Figure = 0
    record_us: Figure = 0
    wait_us: Figure = 0
    #: Copies between host and device. Each direction has this rate.
    host_gbps: Figure = 0
    host_latency_us: Figure = 0
    memory_gbps: Figure = 0
    tflops: Figure = 0
    cores: Annotated[int, msgspec.Meta(ge=1, le=2**20)] = 48
    max_streams: Number = 0
    max_notifies: Number = 0
    max_tasks_per_stream: Number = 0
    #: The share of a link's rate that a transfer attains if it reduces.
    reduce_efficiency: Fraction = 1
    #: A transfer to or from an offset that is no multiple of this (0: none) attains only this further share.
    align_bytes: Number = 0
    unaligned_efficiency: Fraction = 1
    #: Whether such transfers into one device, if they reduce, together attain only what one does on the first level.
    unaligned_reduces_in_turn: bool = False

    def __post_init__(self) -> None:
        require_rates(copy_gbps=self.copy_gbps, memory_gbps=self.memory_gbps, tflops=self.tflops)
        require_rates(host_gbps=self.host_gbps)
        if self.align_bytes & (self.align_bytes - 1):
            raise UsageError(f"align_bytes is {self.align_bytes}; it must be a power of two, or 0")


class Level(Table, frozen=True, kw_only=True):
    """One kind of link. Two ranks use the first level at which they are in the same group.

    With `sharing="pair"` each ordered pair has a link of its own. With `"port"` each device has one port out
    and one in, which all its peers share; levels with the same `link` name share those ports too. With `"graph"`
    the machine's `links` or `torus` join the group's devices, and add their latencies to the level's.
    """

    link: Name
    #: A number of neighbouring devices within a server, or one of the larger units.
    within: Annotated[int, msgspec.Meta(ge=2, le=2**40)] | Literal["server", "super_pod", "cluster"]
    sharing: Literal["pair", "port", "graph"]
    bandwidth_gbps: Figure
    latency_us: Figure = 0
    #: From `large_bytes` up (0: never), a transfer pays `large_latency_us` instead.
    large_bytes: Number = 0
    large_latency_us: Figure = 0
    ramps: Ramps = ()
    record_us: Figure = 0
    transport: Literal["SDMA", "RDMA"] = "SDMA"

    def __post_init__(self) -> None:
        require_rates(bandwidth_gbps=self.bandwidth_gbps)

    def ramps_us(self, size_bytes: float) -> float:
        """What the ramps add to the latency of a transfer of this size."""
        return sum(ramp.us * min(size_bytes / ramp.bytes, 1) for ramp in self.ramps)

    @property
    def reach(self) -> tuple[int, int]:
        """Sorts levels from the narrowest to the widest."""
        if isinstance(self.within, int):
            return 0, self.within
        return 1, ("server", "super_pod", "cluster").index(self.within)


class Protocol(Table, frozen=True, kw_only=True):
    """A way in which the vendor's library drives the links, such as NCCL's kernels or HCCL's vector cores.

    It hides local copies and reduces behind its transfers, and pays instead for staging one rank's share of the data.
    """

    name: Name
    #: An earlier protocol, which gives every key that this one leaves out.
    like: Name | None = None
    #: On top of the device's.
    launch_us: Figure = 0
    #: The host needs this long for a call, and this much more for each transfer. It works while the device does.
    host_us: Figure = 0
    host_transfer_us: Figure = 0
    #: Replaces the fixed cost of a transfer to a peer, or a record there. An RDMA link adds its own.
    latency_us: Figure = 0
    #: Replaces the device's.
    record_us: Figure = 0
    #: The share of a link's rate that it attains.
    efficiency: Fraction | None = None
    #: The most that one transfer attains.
    transfer_gbps: Figure = 0
    #: On an RDMA link: what a transfer adds to its latency, and what replaces the two keys above.
    network_latency_us: Figure = 0
    network_efficiency: Fraction | None = None
    network_transfer_gbps: Figure = 0
    #: What the host's proxy thread needs for each message that it posts to the network.
    proxy_us: Figure = 0
    #: Whether a record that follows a transfer travels with the data, and so takes no time of its own.
    flag_with_data: bool | None = None
    #: The switch adds up what it reads and copies what it writes, so a transfer loads only one of its ports.
    in_switch: bool | None = None
    #: Whether it runs on the vector cores, and so takes some from compute tasks. Each copies at `transfer_gbps`.
    on_cores: bool | None = None
    stage_gbps: Figure = 0
    stage_ramps: Ramps = ()
    #: Whether an all-reduce stages for its reduce-scatter, and again for its all-gather.
    stages_twice: bool | None = None
    #: Whether it stages every rank's share, and the host issues a copy beside each transfer.
    stages_all: bool | None = None

    def __post_init__(self) -> None:
        require_rates(transfer_gbps=self.transfer_gbps, stage_gbps=self.stage_gbps)
        require_rates(network_transfer_gbps=self.network_transfer_gbps)


class Nccl(Table, frozen=True, kw_only=True):
    """What NCCL's tuner takes the machine to be. It chooses by these nominal figures, whatever the links attain."""

    generation: Literal["ampere", "hopper", "blackwell"]
    #: Of one GPU's links together, and of one NIC.
    nvlink_gbps: Annotated[float, msgspec.Meta(ge=MIN_RATE, le=1e9)]
    nic_gbps: Annotated[float, msgspec.Meta(ge=MIN_RATE, le=1e9)]


class Rule(Table, frozen=True, kw_only=True):
    """What the vendor's library runs for the calls that meet every condition. A limit of 0 is none."""

    #: None of them means all.
    collectives: tuple[Name, ...] = ()
    #: The unit that holds all the call's ranks.
    within: Literal["server", "super_pod", "cluster"] = "cluster"
    min_ranks: Number = 0
    max_ranks: Number = 0
    #: Of the larger of input and output, and of that divided by the ranks.
    max_bytes: Number = 0
    max_share_bytes: Number = 0
    #: None leaves the collective's default.
    algorithm: Name | None = None
    protocol: Name | None = None


class Machine(Table, frozen=True, kw_only=True):
    name: Name
    #: 0 puts every rank in one server, or every server in one super pod.
    ranks_per_server: Number = 0
    servers_per_super_pod: Number = 0
    #: Ports of the last level; 0 is one for each device. Neighbours share fewer, and a device has the sum of more.
    nics_per_server: Number = 0
    #: Whether its library matches sends and receives by their order alone, as NCCL does.
    ignores_tags: bool = False
    device: Device = Device()
    levels: tuple[Level, ...]
    links: tuple[Link, ...] = ()
    torus: Torus | None = None
    network: Network = Network()
    degraded: Annotated[tuple[Degraded, ...], msgspec.Meta(max_length=MAX_DAMAGED_LINKS)] = ()
    missing: Annotated[tuple[Missing, ...], msgspec.Meta(max_length=MAX_DAMAGED_LINKS)] = ()
    protocols: Annotated[tuple[Protocol, ...], msgspec.Meta(max_length=MAX_PROTOCOLS)] = ()
    nccl: Nccl | None = None
    #: The first rule that fits a call applies.
    usual: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        self._check_levels()
        self._check_graph()
        self._check_network()
        names: list[str] = []
        for protocol in self.protocols:
            if protocol.name in names:
                raise UsageError(f"two protocols are called {protocol.name!r}")
            if protocol.like and protocol.like not in names:
                raise unknown("earlier protocol", protocol.like, names)
            names.append(protocol.name)
        for rule in self.usual:
            if rule.protocol and rule.protocol not in names:
                raise unknown("protocol", rule.protocol, names)

    @property
    def graph_level(self) -> Level | None:
        return next((level for level in self.levels if level.sharing == "graph"), None)

    @property
    def repeats_graph(self) -> bool:
        """Whether every server has a copy of the graph. Otherwise one graph holds all the ranks there can be."""
        return self.graph_level is not None and self.graph_level.within == "server" and self.ranks_per_server > 0

    @property
    def graph_devices(self) -> int:
        """How many devices one copy of the graph joins."""
        if self.repeats_graph:
            return self.ranks_per_server
        if self.torus:
            return math.prod(self.torus.sides)
        return max((node for link in self.links for node in link.between if isinstance(node, int)), default=0) + 1

    @property
    def has_levels_only(self) -> bool:
        """Whether version 1 of the format can describe it."""
        others = self.graph_level, self.nics_per_server, self.degraded, self.missing
        return not any(others) and self.network == Network()

    def protocol_number(self, name: str) -> int:
        """From 1."""
        return [protocol.name for protocol in self.protocols].index(name) + 1

    def protocol(self, name: str) -> Protocol:
        """The protocol, with all that it takes from the one that it is like."""
        own = self.protocols[self.protocol_number(name) - 1]
        if own.like is None:
            return own
        given = {key: value for key, value in msgspec.structs.asdict(own).items() if value or value is False}
        return msgspec.structs.replace(self.protocol(own.like), **given)

    def _check_levels(self) -> None:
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

    def _check_graph(self) -> None:
        graphs = [level for level in self.levels if level.sharing == "graph"]
        if self.links and self.torus:
            raise UsageError("give links or a torus, not both")
        if len(graphs) > 1 or (graphs and not (self.links or self.torus)):
            raise UsageError('one level can have sharing = "graph", and it needs links or a torus')
        if not graphs and (self.links or self.torus):
            raise UsageError('beside levels, links or a torus need a level with sharing = "graph"')
        for level in graphs:
            if level.within not in ("server", "cluster") or level.bandwidth_gbps:
                raise UsageError('a graph is within "server" or "cluster"; its level has bandwidth_gbps = 0')
        if self.torus and self.graph_devices != math.prod(self.torus.sides):
            raise UsageError("a torus within a server has as many devices as ranks_per_server")

    def _check_network(self) -> None:
        if self.nics_per_server or self.network.has_leaves:
            what = "nics_per_server" if self.nics_per_server else "a network of leaves"
            if self.levels[-1].sharing != "port":
                raise UsageError(f'{what} needs a last level with sharing = "port"')
            if not self.ranks_per_server:
                raise UsageError(f"{what} needs ranks_per_server")

    def _units_with_every_rank(self) -> tuple[str, ...]:
        if not self.ranks_per_server:
            return "server", "super_pod", "cluster"
        return ("cluster",) if self.servers_per_super_pod else ("super_pod", "cluster")
