import itertools
import random

import pytest
from graphs import graph, limit, random_links

import rankloom
from rankloom.ops.algorithms import ALGORITHMS


def every_cut(links, ranks):
    """The ranks on one side of each cut that parts some, and the cut's GB/s."""
    nodes = list(dict.fromkeys(node for link in links for node in link[:2]))
    for chosen in itertools.product((False, True), repeat=len(nodes)):
        side = set(itertools.compress(nodes, chosen))
        if 0 < len(inside := side & set(range(ranks))) < ranks:
            yield inside, sum(gbps for one, other, gbps, _ in links if (one in side) != (other in side))


@pytest.mark.parametrize("seed", range(8))
def test_it_is_the_tightest_of_all_cuts(seed):
    links = random_links(random.Random(seed), ranks=7, switches=seed % 3, extra=4)
    topology, cuts = rankloom.load_topology(graph(links)), list(every_cut(links, 7))
    expected = {
        "all_gather": max(len(side) / gbps for side, gbps in cuts),
        "reduce_scatter": max(len(side) / gbps for side, gbps in cuts),
        "broadcast": max(1 / gbps for _, gbps in cuts),
        "reduce": max(1 / gbps for _, gbps in cuts),
        "gather": max(len(side) / gbps for side, gbps in cuts if 0 not in side),
        "scatter": max(len(side) / gbps for side, gbps in cuts if 0 not in side),
    }
    assert {name: limit(name, topology) for name in expected} == pytest.approx(expected)
    assert limit("all_reduce", topology) >= expected["broadcast"] * (1 - 1e-9)
    assert limit("all_to_all", topology) >= max(len(side) * (7 - len(side)) / gbps for side, gbps in cuts) * (1 - 1e-6)


@pytest.mark.parametrize(
    ("spec", "collective", "expected_us"),
    [
        ("dgx1", "all_gather", 7 / 150),
        ("dgx1", "all_reduce", 14 / (8 * 150)),
        ("dgx1,slow=0-1/10", "all_gather", 7 / 105),
        ("torus:4x4,wrap=false", "all_gather", 15 / 100),
        ("torus:4x4", "all_to_all", 8 * 8 / (8 * 50)),
        ("torus:4x16", "all_to_all", 32 * 32 / (8 * 50)),
        ("h100:32,nic_gbps=10,nics_per_server=2", "all_gather", 24 / 20),
        ("h100:32,nic_gbps=10,nics_per_server=2", "all_reduce", 6 / 80),
        ("h100:32,nic_gbps=10,servers_per_leaf=2,oversubscription=4", "all_to_all", 16 * 16 / 40),
        ("h100:64,nic_gbps=10,servers_per_leaf=2,oversubscription=4", "all_reduce", 6 / 160),
    ],
)
def test_by_hand(spec, collective, expected_us):
    assert limit(collective, rankloom.load_topology(spec)) == pytest.approx(expected_us)


def test_an_all_to_all_is_held_to_its_routes_where_no_cut_is_as_tight():
    # Two ranks on one side and three on the other: 12 pairs cross one link and 8 cross two, of 12 links.
    links = [(one, other, 1, 0) for one in (0, 1) for other in (2, 3, 4)]
    assert max(len(side) * (5 - len(side)) / gbps for side, gbps in every_cut(links, 5)) == 2
    assert limit("all_to_all", rankloom.load_topology(graph(links))) == pytest.approx(28 / 12)


def test_free_links_set_no_limit():
    assert limit("all_to_all", rankloom.load_topology(graph([(0, "s", 0, 0), (1, "s", 0, 0)]))) == 0
    assert limit("all_gather", rankloom.load_topology(graph([(0, 1, 0, 0), (1, 2, 4, 0)]))) == pytest.approx(2 / 4)


@pytest.mark.parametrize(
    "topology",
    [
        "dgx1:12,missing=0-1",
        "torus:2x3,routing=spread",
        "h100:16,nics_per_server=4,rails=true,oversubscription=2,routing=hash",
        graph(random_links(random.Random(1), ranks=6, switches=2, extra=3)),
    ],
    ids=lambda each: str(each)[:12],
)
def test_every_built_in_works_on_a_graph_and_none_beats_it(topology):
    targets = [name + suffix for name, known in ALGORITHMS.items() for suffix in ("", *(f"/{each}" for each in known))]
    result = rankloom.sweep_sync([*targets, "all_reduce/auto"], topology=topology, size="96M", workers=1)
    result.raise_if_failed()
    assert 0.5 < max(row.of_limit or 0 for row in result.rows) <= 1
