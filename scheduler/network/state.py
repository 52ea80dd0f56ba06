"""A topology's figures, and the links and flows in use, as arrays of records. Compiled code reads this module."""

import enum
from typing import Annotated, NamedTuple

from numpy.typing import NDArray

from ..table.records import Bool, Float64, Floats, Int32, Int64, Ints, Record, layout

#: The most ramps of one cost.
RAMPS = 4


class Policy(enum.IntEnum):
    """What a transfer does where several routes have the fewest links."""

    SPREAD = 0
    HASH = 1
    FIRST = 2


class Ramps(Record):
    ramps: Int64
    ramp_bytes: Annotated[Floats, "f8", RAMPS]
    ramp_ps: Annotated[Floats, "f8", RAMPS]


class DeviceCosts(Ramps):
    """The device under one protocol. A `cost` multiplies the time that a byte takes on a link."""

    copy_rate: Float64
    host_copy_rate: Float64
    transfer_rate: Float64
    stage_rate: Float64
    adder_rate: Float64
    cost: Float64
    network_cost: Float64  # this and the next replace `cost` and `transfer_rate` on an RDMA level
    network_transfer_rate: Float64
    reduce_cost: Float64
    unaligned_cost: Float64
    ranks: Int64
    cores: Int64
    align_mask: Int64
    in_switch: Int64
    launch_ps: Int64
    copy_latency_ps: Int64
    host_copy_latency_ps: Int64
    record_ps: Int64
    wait_ps: Int64
    peer_ps: Int64  # replaces a link's fixed costs, unless it is 0
    host_ps: Int64
    host_transfer_ps: Int64
    network_ps: Int64  # what a transfer adds on an RDMA level
    proxy_ps: Int64


class LevelCosts(Ramps):
    rate: Float64
    first_key: Int64
    width: Int64  # the size of the largest group where each pair has a link, and 0 where ports are shared
    latency_ps: Int64
    large_bytes: Int64
    large_ps: Int64
    record_ps: Int64
    is_rdma: Int64
    is_graph: Int64


class Seat(Record):
    """Where one rank is on one level."""

    group: Int32
    place: Int32  # in its group where each pair has a link, and its port's number where ports are shared
    leaf: Int32


class SlowPair(Record):
    src: Int64
    dst: Int64
    factor: Float64


class Slowdown(Record):
    key: Int64
    factor: Float64  # infinite for a missing link


class Routing(Record):
    longest: Int64  # no route has more links
    graph_policy: Int64
    leaf_policy: Int64
    spines: Int64
    first_uplink: Int64
    uplink_rate: Float64
    spine_latency_ps: Int64
    first_detour_node: Int64


class Arc(Record):
    """A link out of a node."""

    dst: Int64
    key: Int64
    rate: Float64
    latency_ps: Int64


class Fabric(NamedTuple):
    """A topology's figures, in ps and bytes. A rate of 0 is free."""

    #: First under no protocol, then under each.
    device: NDArray[DeviceCosts]
    levels: NDArray[LevelCosts]
    seats: NDArray[Seat]
    routing: NDArray[Routing]
    #: The links that routes are searched for in, by node: those of a graph level; then, where links are missing and
    #: with nodes numbered from `first_detour_node`, those of all levels.
    first_arcs: Ints
    arcs: NDArray[Arc]
    #: The topology's own, by rising key; and the faults'.
    slowdowns: NDArray[Slowdown]
    slow_pairs: NDArray[SlowPair]


class Leg(Record):
    """A link of a route that has just been found."""

    key: Int64
    rate: Float64
    share: Float64
    src: Int32  # the nodes are set only where a route is spread over a graph
    dst: Int32


class Visit(Record):
    """A node on the routes that a transfer is spread over."""

    routes_here: Float64
    share: Float64
    latency_ps: Int64


class Search(NamedTuple):
    """Room for `routing` to work in."""

    legs: NDArray[Leg]
    #: For some recent destinations, each node's distance.
    distances: Ints
    order: Ints
    visits: NDArray[Visit]


class Flow(Record):
    """A stream's transfer in flight. The stream keeps its hops from one transfer to the next."""

    #: The cores that the stream's collective has taken.
    held_cores: Int64
    #: Without a bottleneck: the bytes left at `since_ps`, and the bytes per ps.
    left: Float64
    rate: Float64
    since_ps: Int64
    #: With one: what that will have served when the flow ends.
    finish: Float64
    bottleneck: Int32
    hops: Int32
    first_hop: Int32
    last_hop: Int32
    own_link: Int32


class Hop(Record):
    share: Float64
    link: Int32
    onward: Int32  # the flow's next hop
    stream: Int32
    bundle: Int32
    next: Int32  # in the bundle, or if that is 0 among its link's loose hops
    previous: Int32


class Bundle(Record):
    """The flows on one link that have one bottleneck. If that is another link, the bundle is in a list of each."""

    weight: Float64  # the sum of its hops' shares
    link: Int32
    next_of_bottleneck: Int32
    bottleneck: Int32
    next_of_link: Int32
    previous_of_link: Int32
    previous_of_bottleneck: Int32
    first_hop: Int32


class Link(Record):
    capacity: Float64
    held_cores: Int64  # of a device's cores, those that collectives have taken
    #: Of the flows that have their bottlenecks elsewhere: bytes per ps in all, and a rate that none is above.
    passing_load: Float64
    fastest_passing: Float64
    #: Of each flow whose bottleneck this is: bytes per ps, and the count of bytes at `since_ps`.
    rate: Float64
    served: Float64
    since_ps: Int64
    loose_weight: Float64
    runner_up: Float64  # no flow but the soonest has a lower `finish`
    key: Int64
    flows: Int32
    first_loose: Int32  # the list of hops whose flows have no bottleneck yet
    #: Bundles: of its own flows, and the last one looked up.
    own: Int32
    latest: Int32
    #: Lists of bundles: those that pass here, and those on other links that it is the bottleneck of.
    first_passing: Int32
    first_held: Int32
    soonest: Int32  # the hop of its own flow that ends first, or 0 if that is not known
    was_tied: Bool
    dirty: Bool
    queued: Bool


class QueuedLink(Record):
    rate: Float64
    link: Int64


class Passing(Record):
    rate: Float64
    weight: Float64


class Tally(Record):
    links: Int64
    hops: Int64
    bundles: Int64
    free_bundle: Int64
    dirty: Int64
    queued: Int64
    work: Int64
    #: The transfers that folded collectives have started.
    folded_transfers: Int64
    #: The folded group that must catch up before anything else happens, plus one.
    behind: Int64


class Network(NamedTuple):
    """The links in use, and the flows on them. A link gets a slot when it is first used."""

    tally: NDArray[Tally]
    slots: Ints
    links: NDArray[Link]
    flows: NDArray[Flow]
    hops: NDArray[Hop]
    bundles: NDArray[Bundle]
    #: Room for `sharing` to work in.
    dirty: Ints
    queue: NDArray[QueuedLink]
    passing: NDArray[Passing]
    search: Search


DEVICE, LEVEL, SEAT, SLOW_PAIR = layout(DeviceCosts), layout(LevelCosts), layout(Seat), layout(SlowPair)
SLOWDOWN, ROUTING, ARC, LEG, VISIT = layout(Slowdown), layout(Routing), layout(Arc), layout(Leg), layout(Visit)
FLOW, HOP, BUNDLE, LINK = layout(Flow), layout(Hop), layout(Bundle), layout(Link)
QUEUED_LINK, PASSING, TALLY = layout(QueuedLink), layout(Passing), layout(Tally)
