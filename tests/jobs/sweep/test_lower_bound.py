import numpy as np
import pytest
from graphs import limit

import rankloom
from rankloom.checks.provenance.claims import claim
from rankloom.devices.lookup import parse_topology
from rankloom.jobs.sweep.lower_bound import limit_us
from rankloom.ops.algorithms import ALGORITHMS

# Two servers of four. In one, 10 GB/s to each of 3 peers; between them, 5 GB/s a rank.
TWO_SERVERS = """
format_version = 1
ranks = 8
ranks_per_server = 4
levels = [
    {link = "inner", within = "server", sharing = "pair", bandwidth_gbps = 10},
    {link = "outer", within = "cluster", sharing = "port", bandwidth_gbps = 5},
]
"""


@pytest.mark.parametrize(
    ("collective", "expected_us"),
    [
        ("all_gather", max(7 / 35, 4 / 20)),
        ("reduce_scatter", max(7 / 35, 4 / 20)),
        ("all_to_all", 16 / 20),
        ("all_reduce", max(14 / 8 / 35, 1 / 20)),
        ("broadcast", 1 / 20),
        ("reduce", 1 / 20),
        ("scatter", 7 / 35),
        ("gather", 7 / 35),
    ],
)
def test_by_hand(collective, expected_us):
    assert limit(collective, parse_topology(TWO_SERVERS, "two.toml")) == pytest.approx(expected_us)


def test_a_lone_rank_in_the_last_server_is_the_bottleneck():
    assert limit("all_gather", parse_topology(TWO_SERVERS.replace("= 8", "= 5"), "two.toml")) == pytest.approx(4 / 5)


def test_ports_that_two_levels_share_count_once():
    shared = TWO_SERVERS.replace('"inner"', '"outer"').replace('"pair"', '"port"').replace("= 10", "= 5")
    assert limit("all_gather", parse_topology(shared, "two.toml")) == pytest.approx(7 / 5)


def test_free_links_and_one_rank_set_no_limit():
    free = TWO_SERVERS.replace("= 10", "= 0").replace("= 5", "= 0")
    assert limit("all_reduce", parse_topology(free, "two.toml")) == 0
    assert limit("all_reduce", rankloom.load_topology("flat:1")) == 0


def test_what_two_ranks_want_need_leave_only_once():
    overlapping = claim(rank=np.array([1, 2]), offset=0, count=2000, source=0, source_offset=np.array([0, 1000]))
    assert limit_us(rankloom.load_topology("flat:3"), overlapping, 1) == pytest.approx(3 / 200)


@pytest.mark.parametrize("topology", ["flat:4", "a2:16", "a3:6", "a3:20", "h100:8", "h100:16", "a100:12"])
def test_no_built_in_beats_it(topology):
    targets = [name + suffix for name, known in ALGORITHMS.items() for suffix in ("", *(f"/{each}" for each in known))]
    result = rankloom.sweep_sync(targets, topology=topology, size="96M", workers=1)
    result.raise_if_failed()
    assert 0.5 < max(row.of_limit or 0 for row in result.rows) <= 1


def test_a_mesh_reaches_it():
    result = rankloom.sweep_sync(["all_gather/mesh", "all_to_all/mesh"], topology="flat:8", size="1G")
    assert [row.time_us - row.limit_us for row in result.rows] == pytest.approx([1, 1], abs=1e-3)


def test_a_switch_adds_only_within_the_unit_that_its_rule_names():
    def with_switch(within):
        rule = f'protocols = [{{name = "p", in_switch = true}}]\nusual = [{{within = "{within}", protocol = "p"}}]'
        return parse_topology(TWO_SERVERS.replace("= 8", "= 16") + rule, "four.toml")

    # Four servers of 20 GB/s each. Sums cross between them 6 times; or, added on the way, once to and from each.
    assert limit("all_reduce", with_switch("server")) == pytest.approx(6 / 80)
    assert limit("all_reduce", with_switch("cluster")) == pytest.approx(1 / 20)


@pytest.mark.parametrize(("network", "blocks"), [("", 4088), (",servers_per_leaf=32,oversubscription=4", 4 * 3840)])
def test_a_large_all_to_all_is_bound_by_its_ports_or_its_uplinks(network, blocks):
    """A NIC sends a block to each rank outside its server, and a quarter of an uplink to each outside its leaf."""
    (row,) = rankloom.sweep_sync("all_to_all", topology=f"h100:4096{network}", min_bytes="4GiB", max_bytes="4GiB").rows
    assert row.limit_us == pytest.approx(blocks * 2**20 / 49e3) and 0.9 < row.of_limit < 1
