"""When flows end. Of the flows of one bottleneck, only those that will end first go on the event heap.

A bottleneck counts the bytes that it has `served` to each of its flows, and a flow ends when that count reaches its
`finish`. So a change of rate touches no flow.
"""

import numpy as np

from ..heap import EventHeap, schedule, unschedule
from ..jit import inline
from ..table.rows import NEVER_PS
from .state import Flow, Link, Network


@inline
def _delay_ps(size_bytes: float, rate: float) -> int:
    return int(min(max(size_bytes / rate, 0.0) + 0.5, NEVER_PS))


@inline
def served_by(link: Link, now_ps: int) -> float:
    return link.served + link.rate * (now_ps - link.since_ps)


@inline
def bytes_left(network: Network, flow: Flow, now_ps: int) -> float:
    if flow.bottleneck:
        return flow.finish - served_by(network.links[flow.bottleneck], now_ps)
    return flow.left - flow.rate * (now_ps - flow.since_ps)


@inline
def time_lone_flow(network: Network, heap: EventHeap, link: Link) -> bool:
    """If a link has one new flow, which shares no link, give that its rate. Returns whether it has."""
    if link.flows != 1 or not link.first_loose:
        return False
    stream, now_ps = network.hops[link.first_loose].stream, heap.clock[0].now_ps
    flow, rate = network.flows[stream], np.inf
    at = flow.first_hop
    for _ in range(flow.hops):
        hop = network.hops[at]
        if network.links[hop.link].flows != 1:
            return False
        rate, at = min(rate, network.links[hop.link].capacity / hop.share), hop.onward
    if rate != flow.rate:
        flow.left, flow.rate, flow.since_ps = bytes_left(network, flow, now_ps), rate, now_ps
        schedule(heap, stream, _delay_ps(flow.left, rate), False)
    return True


@inline
def _find_soonest(network: Network, link: Link) -> None:
    least, link.runner_up = np.inf, np.inf
    at = network.bundles[link.own].first_hop
    while at:
        finish = network.flows[network.hops[at].stream].finish
        if finish < least:
            link.soonest, link.runner_up, least = at, least, finish
        elif finish < link.runner_up:
            link.runner_up = finish
        at = network.hops[at].next
    network.tally[0].work += link.flows


@inline
def _schedule_ties(network: Network, heap: EventHeap, link: Link, served: float, delay_ps: int) -> None:
    """Have just those of a bottleneck's flows on the event heap that end after `delay_ps`."""
    at = network.bundles[link.own].first_hop
    while at:
        stream = network.hops[at].stream
        if _delay_ps(network.flows[stream].finish - served, link.rate) == delay_ps:
            schedule(heap, stream, delay_ps, False)
        else:
            unschedule(heap, stream)
        at = network.hops[at].next


@inline
def time_bottleneck(network: Network, heap: EventHeap, link: Link) -> None:
    if not link.soonest:
        _find_soonest(network, link)
    stream, served = network.hops[link.soonest].stream, served_by(link, heap.clock[0].now_ps)
    delay_ps = _delay_ps(network.flows[stream].finish - served, link.rate)
    is_tied = _delay_ps(link.runner_up - served, link.rate) == delay_ps
    if is_tied or link.was_tied:
        _schedule_ties(network, heap, link, served, delay_ps)
    else:
        schedule(heap, stream, delay_ps, False)
    link.was_tied = is_tied


@inline
def note_finish(network: Network, heap: EventHeap, link: Link, finish: float) -> None:
    """A flow that ends at this count has come to a bottleneck."""
    if link.soonest and finish < network.flows[network.hops[link.soonest].stream].finish:
        unschedule(heap, network.hops[link.soonest].stream)
        link.soonest = 0
    link.runner_up = min(link.runner_up, finish)
