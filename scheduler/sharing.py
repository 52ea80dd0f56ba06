"""Max-min fair sharing of links.

Rates are worked out once per instant, and only for the flows that share a link, however indirectly, with one that
has come or gone. Of each such set, only the flows that will finish first go on the agenda.
"""

import numpy as np

from .agenda import schedule, unschedule
from .compiled import apart, inline
from .rows import NEVER_PS, NONE
from .state import MAX_HOPS, Agenda, Network

_UNFIXED = -1.0


@inline
def _soil(network: Network, link: int) -> None:
    if not network.links[link].dirty:
        network.links[link].dirty = True
        network.dirty[network.tally[0].dirty] = link
        network.tally[0].dirty += 1


@inline
def join_links(network: Network, stream: int, now_ps: int) -> None:
    """Start a flow on the route that it has been given. A link's flows are a list of hops."""
    flow = network.flows[stream]
    flow.rate, flow.since_ps = 0.0, now_ps
    for hop in range(flow.hops):
        link = network.links[flow.link[hop]]
        flow.next[hop], flow.previous[hop] = link.first_hop, NONE
        if link.first_hop != NONE:
            network.flows[link.first_hop // MAX_HOPS].previous[link.first_hop % MAX_HOPS] = stream * MAX_HOPS + hop
        link.first_hop = stream * MAX_HOPS + hop
        link.flows += 1
        link.carried += flow.left
    _soil(network, flow.link[0])


@inline
def leave_links(network: Network, stream: int) -> None:
    flow = network.flows[stream]
    for hop in range(flow.hops):
        link, after, before = network.links[flow.link[hop]], flow.next[hop], flow.previous[hop]
        if after != NONE:
            network.flows[after // MAX_HOPS].previous[after % MAX_HOPS] = before
        if before != NONE:
            network.flows[before // MAX_HOPS].next[before % MAX_HOPS] = after
        else:
            link.first_hop = after
        link.flows -= 1
        if link.flows:
            _soil(network, flow.link[hop])


@inline
def _gather(network: Network, first_link: int, now_ps: int) -> tuple[int, int]:
    """Find the links and flows connected to a link, and bring the flows up to date. Returns how many of each."""
    visit, links, flows, done = network.tally[0].visit, 1, 0, 0
    network.found_links[0] = first_link
    network.links[first_link].visit = visit
    while done < links:
        link = network.links[network.found_links[done]]
        done += 1
        link.spare, link.unfixed = link.capacity, link.flows
        at = link.first_hop
        while at != NONE:
            flow = network.flows[at // MAX_HOPS]
            if flow.visit != visit:
                flow.visit = visit
                flow.left -= flow.rate * (now_ps - flow.since_ps)
                flow.rate, flow.since_ps = _UNFIXED, now_ps
                network.found_flows[flows] = at // MAX_HOPS
                flows += 1
                for hop in range(flow.hops):
                    if network.links[flow.link[hop]].visit != visit:
                        network.links[flow.link[hop]].visit = visit
                        network.found_links[links] = flow.link[hop]
                        links += 1
            at = flow.next[at % MAX_HOPS]
    return links, flows


@inline
def _saturate(network: Network, bottleneck: int, share: float) -> None:
    at = network.links[bottleneck].first_hop
    while network.links[bottleneck].unfixed:
        flow = network.flows[at // MAX_HOPS]
        if flow.rate == _UNFIXED:
            flow.rate = share
            for hop in range(flow.hops):
                network.links[flow.link[hop]].spare -= share
                network.links[flow.link[hop]].unfixed -= 1
        at = flow.next[at % MAX_HOPS]


@inline
def _fill(network: Network, links: int) -> None:
    """Progressive filling: give the flows of the tightest links their equal share, and repeat with the rest."""
    while links:
        share, kept = np.inf, 0
        for place in range(links):
            link = network.links[network.found_links[place]]
            if link.unfixed:
                share = min(share, link.spare / link.unfixed)
                network.found_links[kept] = network.found_links[place]
                kept += 1
        links = kept
        for place in range(links):
            link = network.links[network.found_links[place]]
            if link.unfixed and link.spare <= share * link.unfixed * (1 + 1e-12):
                _saturate(network, network.found_links[place], share)


@inline
def _time_left_ps(network: Network, stream: int) -> int:
    flow = network.flows[stream]
    return int(min(max(flow.left, 0.0) / flow.rate + 0.5, NEVER_PS))


@apart
def reshare(network: Network, agenda: Agenda) -> None:
    tally = network.tally[0]
    tally.visit += 1
    for place in range(tally.dirty):
        link = network.links[network.dirty[place]]
        link.dirty = False
        if link.visit == tally.visit:
            continue
        links, flows = _gather(network, network.dirty[place], agenda.clock[0].now_ps)
        _fill(network, links)
        tally.work += flows
        soonest_ps = NEVER_PS
        for found in range(flows):
            soonest_ps = min(soonest_ps, _time_left_ps(network, network.found_flows[found]))
        for found in range(flows):
            stream = network.found_flows[found]
            if _time_left_ps(network, stream) == soonest_ps:
                schedule(agenda, stream, soonest_ps, False)
            else:
                unschedule(agenda, stream)
    tally.dirty = 0
