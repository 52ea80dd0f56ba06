"""A kind of machine, as a topology file describes it. Rates are GB/s in one direction; 0 means free."""

from typing import Annotated, Literal

import msgspec

Figure = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Number = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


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


class Level(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One kind of link. Two ranks use the first level at which they are in the same group.

    With `sharing="pair"` each ordered pair has a link of its own. With `"port"` each device has one port out
    and one in, which all its peers share; levels with the same `link` name share those ports too.
    """

    link: str
    #: A number of neighbouring devices within a server, or one of the larger units.
    within: Annotated[int, msgspec.Meta(ge=2)] | Literal["server", "super_pod", "cluster"]
    sharing: Literal["pair", "port"]
    bandwidth_gbps: Figure
    latency_us: Figure = 0
    #: From `large_bytes` up (0: never), a transfer pays `large_latency_us` instead.
    large_bytes: Number = 0
    large_latency_us: Figure = 0
    record_us: Figure = 0
    transport: Literal["SDMA", "RDMA"] = "SDMA"


class Machine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    #: 0 puts every rank in one server, or every server in one super pod.
    ranks_per_server: Number = 0
    servers_per_super_pod: Number = 0
    device: Device = Device()
    levels: tuple[Level, ...]
