"""The links' limit: a time that no algorithm can beat, from a claim and a topology alone.

Cut the ranks into groups. What a group needs from outside must come in over its links, and what the others need from
it must go out. Everything else is taken to be free. Levels alone are narrowest round single ranks or a level's groups;
in any other link graph, `cuts` looks for the narrow places by max-flow.

Bytes that several ranks need count once, and so does a sum. An all-reduce must also cross between g groups 2(g - 1)
times, spread over all their links, unless a switch can add between them, as within an h100 server. An all-to-all must
also fit the links along its routes.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...checks.provenance.claims import EVERY_RANK
from ...checks.provenance.values import Parts
from ...devices.graph import LinkGraph
from ...devices.linksets import Ports
from ...devices.topology import Topology
from ...devices.units import BYTES_PER_US_AT_1_GBPS
from ...scheduler.network.fabric import wire
from ...scheduler.table.records import Floats, Ints

MOST_ROUTED_RANKS = 1024


def limit_us(topology: Topology, parts: Parts, item_bytes: int) -> float:
    """The least time in which the links can carry what the claim `parts` needs."""
    to_all, from_all = parts["rank"] == EVERY_RANK, parts["source"] == EVERY_RANK
    # A sum can be worked out from copies of its terms, so the needs of two sorts of part must not be added.
    sorts = [parts[(to_all == one) & (from_all == other)] for one in (False, True) for other in (False, True)]
    times = [_sort_time(wire(topology).graph, sort) for sort in sorts if len(sort) and topology.size > 1]
    return max(times, default=0.0) * item_bytes / BYTES_PER_US_AT_1_GBPS


def all_to_all_limit_us(topology: Topology, pair_bytes: int) -> float:
    """As `limit_us`, for more ranks than `MOST_ROUTED_RANKS`, where a part for each pair would cost too much."""
    graph = wire(topology).graph
    if topology.machine.has_levels_only or not graph.can_list_links:
        cuts = _level_cuts(graph)
    else:
        from .cuts import natural_cuts

        cuts = [cut[:2] for cut in natural_cuts(graph)]
    pairs_per_gbps = 0.0
    for groups, rates_gbps in cuts:
        inside = np.bincount(groups, minlength=len(rates_gbps))
        pairs_per_gbps = max(pairs_per_gbps, float((inside * (topology.size - inside) / rates_gbps).max()))
    return pairs_per_gbps * pair_bytes / BYTES_PER_US_AT_1_GBPS


def _sort_time(graph: LinkGraph, parts: Parts) -> float:
    topology, routed = graph.topology, 0.0
    if topology.machine.has_levels_only or not graph.can_list_links:
        cuts = _level_cuts(graph)
    else:
        cuts, routed = _search_graph(graph, parts)
    return max([routed, *(_slowest(parts, cut[0], cut[1], _switch_adds_across(topology, cut[0])) for cut in cuts)])


def _search_graph(graph: LinkGraph, parts: Parts) -> tuple[list[Any], float]:
    """The cuts to try for parts of one sort, and a least time for those that must each take a route of their own."""
    from .cuts import natural_cuts, routed_time, tightest_cut

    to, source, ranks, cuts = parts["rank"], parts["source"], graph.ranks, natural_cuts(graph)
    if EVERY_RANK in (to[0], source[0]):
        # Links are full duplex, so a reduction is as hard as a spread. One to every rank is at least a broadcast.
        owners = np.maximum(np.maximum(to, source), 0)
        return cuts + tightest_cut(graph, _covered(parts, owners, ranks).astype(float), None), 0.0
    sent = parts[(to != source) & (parts["count"] > 0)]
    if not len(sent):
        return [], 0.0
    for end, other in (("rank", "source"), ("source", "rank")):
        hub = int(np.argmax(_covered(sent, sent[end], ranks)))
        own = sent[sent[end] == hub]
        cuts = cuts + tightest_cut(graph, _covered(own, own[other], ranks).astype(float), hub)
    is_copied = _covered(sent, np.zeros(len(sent), int), 1)[0] < sent["count"].sum()
    if is_copied or ranks > MOST_ROUTED_RANKS:
        return cuts, 0.0
    amounts = np.bincount(sent["source"].astype(int) * ranks + sent["rank"], sent["count"], ranks * ranks)
    return cuts, routed_time(graph, amounts.astype(float))


def _switch_adds_across(topology: Topology, groups: Ints) -> bool:
    """Whether a switch can add up data from two of the groups: only where a rule or NCCL has it do so."""
    machine = topology.machine
    for unit in {rule.within for rule in machine.usual if rule.protocol and machine.protocol(rule.protocol).in_switch}:
        units = np.array([0 if unit == "cluster" else getattr(place, unit) for place in topology.places])
        if (_company(units, units) > _company(units, groups)).any():
            return True
    if machine.nccl and any(protocol.in_switch for protocol in machine.protocols):
        domains = np.array(topology.domains)
        return bool((_company(domains, domains) > _company(domains, groups)).any())
    return False


def _slowest(parts: Parts, groups: Ints, rates_gbps: Floats, in_switch: bool) -> float:
    """Elements over GB/s, at the group that has most to carry for its links. All `parts` are of one sort."""
    count, to, source = len(rates_gbps), parts["rank"], parts["source"]
    if to[0] == EVERY_RANK and source[0] == EVERY_RANK:
        # Until some group knows an element's sum, all the others must have sent; after that, they must all receive.
        # That does not hold where a switch can add.
        whole, crossings = _covered(parts, np.zeros(len(parts), int), 1)[0], 0 if in_switch else 2 * (count - 1)
        return float(max(whole / rates_gbps.min(), crossings * whole / rates_gbps.sum()))
    if to[0] == EVERY_RANK or source[0] == EVERY_RANK:
        own = _covered(parts, groups[np.maximum(to, source)], count)
        whole = _covered(parts, np.zeros(len(parts), int), 1)[0]
        return float((np.maximum(own, whole - own) / rates_gbps).max())
    crossing = parts[groups[to] != groups[source]]
    inward, outward = (_covered(crossing, groups[crossing[end]], count) for end in ("rank", "source"))
    return float((np.maximum(inward, outward) / rates_gbps).max())


def _covered(parts: Parts, owners: Ints, count: int) -> Ints:
    """For each of `count` owners, how many different input elements its parts name."""
    starts = parts["source_offset"]
    places, steps = np.concatenate([starts, starts + parts["count"]]), np.repeat([1, -1], len(parts))
    owners, sources = np.tile(owners, 2), np.tile(parts["source"], 2)
    order = np.lexsort((places, sources, owners))
    inside = steps[order].cumsum()[:-1] > 0
    return np.bincount(owners[order][:-1], np.diff(places[order]) * inside, count)


@functools.lru_cache(maxsize=32)
def _level_cuts(graph: LinkGraph) -> list[tuple[Ints, NDArray[Any]]]:
    """Each way to group the ranks: every rank's group, and every group's GB/s to the rest, the same both ways."""
    levels = [np.arange(graph.ranks), *graph.seating.groups]
    return [(groups, np.bincount(groups, _rates_gbps(graph, levels, groups))) for groups in levels if groups.any()]


def _rates_gbps(graph: LinkGraph, levels: list[Ints], groups: Ints) -> Floats:
    """The most that each rank can send out of its group. It counts links, as there may be too many to list."""
    rates: dict[object, Floats] = {}
    for number, (level, own) in enumerate(zip(graph.topology.machine.levels, graph.levels, strict=True)):
        members = levels[number + 1]
        peers = _company(members, members) - np.maximum(_company(members, groups), _company(members, levels[number]))
        links, gbps = (peers > 0, own.bandwidth_gbps) if isinstance(own, Ports) else (peers, level.bandwidth_gbps)
        rates[own] = np.maximum(rates.get(own, 0), links * gbps if gbps else np.where(links, np.inf, 0))
    return sum(rates.values(), np.zeros(len(groups)))


def _company(one: Ints, other: Ints) -> Ints:
    """For each rank, how many ranks are with it in both groupings, itself included."""
    _, places, counts = np.unique(one * len(one) + other, return_inverse=True, return_counts=True)
    return counts[places]
