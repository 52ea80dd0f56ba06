"""Python's side of a `Network`: it makes the arrays, and keeps them large enough."""

import numpy as np

from ..table.storage import grown
from .fabric import Wiring
from .flows import SPARE_HOPS
from .state import BUNDLE, FLOW, HOP, LINK, PASSING, QUEUED_LINK, TALLY, Network

#: A prime, above the number of links that a run's tasks can use. A link for each pair of ranks can make many more keys.
_MOST_SLOTS = 268_435_459


def new_network(wiring: Wiring, timed: bool) -> Network:
    """Even a network that is not `timed` has room for one route, so that the timeline need not ask which it is."""
    return Network(
        tally=np.zeros(1, TALLY),
        slots=np.zeros(min(wiring.graph.keys.stop, _MOST_SLOTS) if timed else 0, np.int32),
        links=np.zeros(0, LINK),
        flows=np.zeros(0, FLOW),
        hops=np.zeros(_hops_of_a_route(wiring), HOP),
        bundles=np.zeros(0, BUNDLE),
        dirty=np.zeros(0, np.int32),
        queue=np.zeros(0, QUEUED_LINK),
        passing=np.zeros(0, PASSING),
        search=wiring.new_search(),
    )


def with_room(network: Network, wiring: Wiring, tasks: int, streams: int) -> Network:
    """Room for the links of these tasks. Hops are guessed: the timeline pauses for more if routes are long."""
    route = _hops_of_a_route(wiring)
    links = min(wiring.graph.keys.stop, route * tasks) + streams + 1
    hops = max(int(network.tally[0]["hops"]), min(route, 4) * streams) + route
    room = grown(network.hops, hops)
    return network._replace(
        links=grown(network.links, links),
        flows=grown(network.flows, streams),
        hops=room,
        bundles=grown(network.bundles, len(room)),
        dirty=grown(network.dirty, links),
        queue=grown(network.queue, links),
        passing=grown(network.passing, streams),
    )


def emptied(network: Network, wiring: Wiring) -> Network:
    """A network with as much room, and nothing on it."""
    arrays = {name: np.zeros(part.shape, part.dtype) for name, part in network._asdict().items() if name != "search"}
    return Network(**arrays, search=wiring.new_search())


def _hops_of_a_route(wiring: Wiring) -> int:
    return int(wiring.fabric.routing["longest"][0]) + SPARE_HOPS
