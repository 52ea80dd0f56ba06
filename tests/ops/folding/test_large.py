"""Collectives that are too large to judge in full. The limits are lowered, so that the full run can be compared."""

import msgspec
import pytest

import rankloom
from rankloom.devices.lookup import preset
from rankloom.devices.machine import Protocol, Ramp
from rankloom.devices.network import Degraded
from rankloom.devices.topology import Topology
from rankloom.ops.folding import large, plans, stand_in


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(plans, "FEW_RANKS", 128)
    monkeypatch.setattr(plans, "_MOST_JUDGED_RANKS", 128)
    monkeypatch.setattr(stand_in, "FEW_STEPS", 0)
    return monkeypatch


@pytest.fixture
def long_is_short(low_limits):
    low_limits.setattr(large, "_MOST_QUEUED", 1000)


def both(target, topology, size, **options):
    options |= {"topology": topology, "size": size, "data": False}
    full, folded = rankloom.run_sync(target, detail="full", **options), rankloom.run_sync(target, **options)
    (shape,) = folded.folded
    assert full.ok and folded.ok and shape.judged_ranks < shape.ranks
    assert f"on all {shape.ranks} ranks" in " ".join(folded.coverage.not_covered)
    return full, folded, shape


def loads(result):
    return {link.name: link.utilization for link in result.breakdown().links if "memory" not in link.name}


@pytest.mark.parametrize(
    ("target", "topology", "size"),
    [
        ("all_reduce/hierarchical", "h100:256", "64MiB"),  # two servers stand for all
        ("all_reduce/hierarchical", "h100:256,servers_per_leaf=4,oversubscription=4", "64MiB"),  # two leaves do
        ("all_reduce/hierarchical", "h100:256,servers_per_leaf=4,oversubscription=4,routing=hash", "64MiB"),  # none do
        ("all_reduce", "a3:256", "64MiB"),
        ("all_gather", "a3:256,servers_per_super_pod=4", "1GiB"),  # in passes through scratch
        ("all_gather", "a5:256,servers_per_super_pod=8", "256MiB"),  # whose copies are not free
        ("all_reduce/hierarchical", "a2:200", 4000),  # no two servers are alike
        ("all_reduce/rhd", "flat:256", "1MiB"),
        ("all_gather", "h100:256", "64MiB"),
        ("all_reduce", "gb200:200", "1GiB"),
    ],
)
def test_the_time_and_the_load_are_those_in_full(low_limits, target, topology, size):
    full, folded, shape = both(target, topology, size)
    assert not shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    assert loads(folded) == pytest.approx(loads(full), rel=1e-5)


@pytest.mark.parametrize(
    ("target", "topology", "size"),
    [
        ("all_reduce", "a3:256,servers_per_super_pod=6", "500MB"),  # the last pod is short, and parts are uneven
        ("reduce_scatter", "a3:256,servers_per_super_pod=6", "1MiB"),
        ("all_reduce", "a3:256,servers_per_super_pod=4", 400),  # most parts are empty
        ("all_reduce", "a2:256", 400_004),  # one is not aligned
    ],
)
def test_nearly_alike_servers_keep_the_time(low_limits, target, topology, size):
    full, folded, shape = both(target, topology, size)
    assert shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=0.01)


@pytest.mark.parametrize(
    ("target", "topology", "size", "params"),
    [
        ("all_reduce/ring", "flat:200", 8000, {}),
        ("all_reduce/ring", "a2:203", "203MiB", {}),
        ("all_reduce/ring", "h100:192,servers_per_leaf=8,oversubscription=8", "768MiB", {"channels": 4}),
        ("all_gather/ring", "h100:192,servers_per_leaf=4,oversubscription=4,routing=hash", "768MiB", {"channels": 4}),
        ("all_gather", "torus:8x6x4", "48MiB", {}),
        ("all_gather", "dgx1:192", "48MiB", {}),
        ("reduce_scatter", "a2:192", "192MiB", {}),  # a pipeline, in two passes
        ("all_to_all", "h100:144,servers_per_leaf=6,oversubscription=8", "9MiB", {}),
        ("all_to_all/pairwise", "a3:336,servers_per_super_pod=7", "84MiB", {}),
        ("all_to_all/pairwise", "a3:384,servers_per_super_pod=8,servers_per_leaf=4,oversubscription=4", "24MiB", {}),
    ],
)
def test_a_steady_state_is_extrapolated(long_is_short, target, topology, size, params):
    full, folded, shape = both(target, topology, size, params=params)
    assert shape.timed_ranks and "extrapolated" in str(folded)
    assert folded.time_us == pytest.approx(full.time_us, rel=0.005)
    assert loads(folded) == pytest.approx(loads(full), rel=0.005)


@pytest.mark.parametrize(
    ("target", "topology", "size"),
    [
        ("all_reduce", "a3:256,servers_per_super_pod=6", "60MB"),
        ("all_gather", "a3:256,servers_per_super_pod=4", "64MiB"),
        ("reduce_scatter", "a5:256,servers_per_super_pod=8", "60MiB"),
        ("reduce_scatter", "a2:136", "51MiB"),  # a pipeline, which is extrapolated in its ranks too
    ],
)
def test_many_passes_are_extrapolated(long_is_short, target, topology, size):
    full, folded, shape = both(target, topology, size, scratch_bytes="8MiB")
    assert shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=0.005)
    assert loads(folded) == pytest.approx(loads(full), rel=0.005)


@pytest.mark.parametrize("size", ["5MiB", "100MiB"])
def test_the_short_last_pod_of_a_mesh_sets_its_time(low_limits, size):
    full, folded, shape = both("all_to_all", "a5:160,servers_per_super_pod=6", size)
    assert shape.timed_ranks
    assert folded.time_us == pytest.approx(full.time_us, rel=0.005)


@pytest.mark.parametrize(("target", "topology"), [("all_reduce", "a3:256"), ("all_gather/ring", "a2:160")])
def test_launches_in_a_row_keep_their_time(long_is_short, target, topology):
    full, folded, _ = both(target, topology, "40MiB", launches=3)
    assert folded.time_us == pytest.approx(full.time_us, rel=0.01)


def test_a_ring_follows_its_one_slow_link(long_is_short):
    slow = Degraded(between=(77, "RoCE"), factor=5), Degraded(between=(79, "RoCE"), factor=3)
    topology = Topology.filled(msgspec.structs.replace(preset("a2"), degraded=slow), 200)
    full, folded, shape = both("all_reduce/ring", topology, "200MiB")
    assert shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=0.005)


def test_an_overhead_that_stops_growing_past_the_samples_is_not_extrapolated(long_is_short):
    protocol = Protocol(name="late", stages_all=True, stage_ramps=(Ramp(bytes=150 * 1024, us=900),))
    topology = Topology.filled(msgspec.structs.replace(preset("flat"), protocols=(protocol,)), 300)
    full, folded, shape = both("all_gather/ring", topology, 300 * 1024, protocol="late")
    assert shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=0.005)


def test_levels_that_no_sample_has_are_not_extrapolated(long_is_short):
    params = {"levels": "ring,ring", "sizes": "192"}
    options = {"topology": "flat:384", "size": "96MiB", "data": False, "params": params}
    full, auto = (rankloom.run_sync("all_gather/hierarchical", detail=each, **options) for each in ("full", "auto"))
    assert auto.time_us == pytest.approx(full.time_us, rel=0.005)


def test_what_cannot_be_extrapolated_is_refused_by_name():
    with pytest.raises(rankloom.UsageError, match="cannot be extrapolated on this network"):
        topology = "h100:4096,servers_per_leaf=4,oversubscription=2,routing=hash"
        rankloom.run_sync("all_to_all", topology=topology, data=False)


def test_events_of_one_instant_are_in_order_of_rank_past_65536():
    @rankloom.executor()
    async def late_ranks(rank):
        if rank.id in (0, 65_535, 65_536):
            rank.main.sleep(1)

    result = rankloom.run_sync(late_ranks, topology="h100:65544", data=False, count=1)
    execution = result.execution
    assert result.ok and [execution.rank(task) for task in execution.order[-6:]] == [
        0,
        0,
        65_535,
        65_535,
        65_536,
        65_536,
    ]
