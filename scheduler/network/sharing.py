"""Max-min fair sharing of links, kept up to date as flows come and go.

Every flow has a *bottleneck*: a full link on which no flow is faster. A bottleneck shares out among its own flows what
the flows that merely *pass* leave over, and takes over any of those that are faster than that. Once per instant, the
links that flows have joined or left do so again, lowest rate first, and so does every link whose load that changes.
The cost follows the rates that change, not the size of the network.
"""

import numpy as np

from ..heap import EventHeap, unschedule
from ..jit import apart, inline
from .finishing import bytes_left, note_finish, served_by, time_bottleneck, time_lone_flow
from .flows import attach, detach, mark_dirty
from .state import Link, Network, QueuedLink

#: Rates within this factor are equal, so that rounding does not split a tie.
_TIE = 1 + 1e-12


@inline
def _is_after(queued: QueuedLink, rate: float, link: int) -> bool:
    """In a large job thousands of links have one rate. Taking them as they lie in memory spares the cache."""
    return bool((queued.rate > rate) | ((queued.rate == rate) & (queued.link > link)))


@inline
def _push(network: Network, link: int, rate: float) -> None:
    """Queue a link for when rates have risen to `rate`. The queue is a binary heap."""
    queue, slot = network.queue, network.tally[0].queued
    network.tally[0].queued += 1
    while slot and _is_after(queue[(slot - 1) >> 1], rate, link):
        queue[slot], slot = queue[(slot - 1) >> 1], (slot - 1) >> 1
    queue[slot].link, queue[slot].rate = link, rate
    network.links[link].queued = True


@inline
def _pop(network: Network) -> int:
    queue, tally = network.queue, network.tally[0]
    tally.queued -= 1
    link, last, slot, child = queue[0].link, tally.queued, 0, 1
    while child < last:
        child += _is_after(queue[child], queue[child + 1].rate, queue[child + 1].link)
        if not _is_after(queue[last], queue[child].rate, queue[child].link):
            break
        queue[slot], slot, child = queue[child], child, 2 * child + 1
    queue[slot] = queue[last]
    network.links[link].queued = False
    return link


@inline
def _load_changed(network: Network, number: int, rate: float) -> None:
    """Some flows that pass a link now have this rate."""
    link = network.links[number]
    link.fastest_passing = max(link.fastest_passing, rate)
    if not link.queued and (link.own or link.passing_load > link.capacity * _TIE):
        _push(network, number, link.rate if link.own else 0.0)


@inline
def _list_passing(network: Network, link: Link) -> int:
    """Copy a link's passing bundles to `network.passing`, and count them. That also clears rounding from its load."""
    count, load, fastest, number = 0, 0.0, 0.0, link.first_passing
    while number:
        bundle, listed = network.bundles[number], network.passing[count]
        listed.rate, listed.weight = network.links[bundle.bottleneck].rate, bundle.weight
        load, fastest = load + listed.rate * listed.weight, max(fastest, listed.rate)
        count, number = count + 1, bundle.next_of_link
    link.passing_load, link.fastest_passing = load, fastest
    network.tally[0].work += count
    return count


@inline
def _fair_rate(network: Network, link: Link) -> float:
    """The rate that fills a link, if no flow is faster and the slower ones stay as they are. Infinite if none does."""
    weight = network.bundles[link.own].weight + link.loose_weight
    if weight and link.fastest_passing * weight <= (link.capacity - link.passing_load) * _TIE:
        return (link.capacity - link.passing_load) / weight
    passing, count, spare = network.passing, _list_passing(network, link), link.capacity
    faster_weight = 0.0
    for place in range(count):
        faster_weight += passing[place].weight
    while weight or count:
        rate, faster, faster_weight = spare / (weight + faster_weight), 0, 0.0
        for place in range(count):
            if passing[place].rate <= rate * _TIE:
                spare -= passing[place].rate * passing[place].weight
            else:
                faster_weight += passing[place].weight
                passing[faster], faster = passing[place], faster + 1
        if faster == count:
            return rate
        count = faster
    return np.inf


@inline
def _set_rate(network: Network, link: Link, rate: float, now_ps: int) -> None:
    """Give a bottleneck's flows a rate, and make each of their bundles its link's `latest`."""
    change = rate - link.rate
    link.served = served_by(link, now_ps) if link.own else 0.0
    link.rate, link.since_ps, number = rate, now_ps, link.first_held
    while number:
        bundle = network.bundles[number]
        other = network.links[bundle.link]
        other.latest = number
        if change:
            other.passing_load += change * bundle.weight
            _load_changed(network, bundle.link, rate)
        number = bundle.next_of_bottleneck
        network.tally[0].work += 1


@apart
def _take_over(network: Network, heap: EventHeap, number: int, member: int) -> None:
    """Make a link the bottleneck of the flows in one of its lists of hops."""
    link, hops = network.links[number], network.hops
    while member:
        stream, member = hops[member].stream, hops[member].next
        flow = network.flows[stream]
        flow.finish = link.served + bytes_left(network, flow, link.since_ps)
        flow.bottleneck, at = number, flow.first_hop
        unschedule(heap, stream)
        note_finish(network, heap, link, flow.finish)
        for _ in range(flow.hops):
            detach(network, at)
            attach(network, at, number)
            if hops[at].link != number:
                _load_changed(network, hops[at].link, link.rate)
            at = hops[at].onward


@inline
def _take_over_faster(network: Network, heap: EventHeap, number: int) -> None:
    link, fastest = network.links[number], 0.0
    bundle = link.first_passing
    while bundle:
        rate, after = network.links[network.bundles[bundle].bottleneck].rate, network.bundles[bundle].next_of_link
        if rate > link.rate * _TIE:
            _take_over(network, heap, number, network.bundles[bundle].first_hop)
        else:
            fastest = max(fastest, rate)
        bundle = after
    link.fastest_passing = fastest


@inline
def _is_tie(one: float, other: float) -> bool:
    return one <= other * _TIE and other <= one * _TIE


@apart
def _settle_queued(network: Network, heap: EventHeap) -> None:
    """Work out rates until no link is queued. Marks the bottlenecks that it has been to as dirty."""
    tally, last_rate = network.tally[0], 0.0
    while tally.queued:
        number = _pop(network)
        link = network.links[number]
        rate = _fair_rate(network, link)
        if rate == np.inf:
            continue
        turn = min(rate, link.rate) if link.own else rate
        if tally.queued and turn > network.queue[0].rate * _TIE:
            _push(network, number, turn)
            continue
        if link.own and _is_tie(rate, link.rate):
            rate = link.rate
        elif _is_tie(rate, last_rate):
            rate = last_rate
        has_faster, last_rate = link.fastest_passing > rate * _TIE, rate
        if rate != link.rate or link.first_loose or has_faster:
            _set_rate(network, link, rate, heap.clock[0].now_ps)
        if link.first_loose:
            _take_over(network, heap, number, link.first_loose)
        if has_faster:
            _take_over_faster(network, heap, number)
        mark_dirty(network, number)


@apart
def reshare(network: Network, heap: EventHeap) -> None:
    tally = network.tally[0]
    for place in range(tally.dirty):
        link = network.links[network.dirty[place]]
        link.dirty = False
        if link.flows and not time_lone_flow(network, heap, link):
            link.fastest_passing = np.inf  # so that its load is added up afresh
            _push(network, network.dirty[place], 0.0)
    tally.dirty = 0
    if tally.queued:
        _settle_queued(network, heap)
    for place in range(tally.dirty):
        link = network.links[network.dirty[place]]
        link.dirty = False
        if link.own:
            time_bottleneck(network, heap, link)
    tally.dirty = 0
