"""Collectives that are too large to judge in full. The limits are lowered, so that the full run can be compared."""

import pytest

import rankloom
from rankloom.ops.folding import plans


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(plans, "FEW_RANKS", 128)
    monkeypatch.setattr(plans, "_MOST_JUDGED_RANKS", 128)
    return monkeypatch


def both(target, topology, size):
    options = {"topology": topology, "size": size, "data": False}
    full, folded = rankloom.run_sync(target, detail="full", **options), rankloom.run_sync(target, **options)
    (shape,) = folded.folded
    assert full.ok and folded.ok and shape.judged_ranks == 64
    assert f"on all {shape.ranks} ranks" in " ".join(folded.coverage.not_covered)
    return full, folded, shape


@pytest.mark.parametrize(
    ("target", "topology", "size"),
    [
        ("all_reduce/hierarchical", "h100:256", "64MiB"),  # two servers stand for all
        ("all_reduce/hierarchical", "h100:256,servers_per_leaf=4,oversubscription=4", "64MiB"),  # one's rows do
        ("all_reduce", "a3:256", "64MiB"),
        ("all_reduce/hierarchical", "a2:200", 4000),  # no two servers are alike
        ("all_reduce/rhd", "flat:256", "1MiB"),
        ("all_gather", "h100:256", "64MiB"),
    ],
)
def test_the_time_and_the_load_are_those_in_full(low_limits, target, topology, size):
    full, folded, shape = both(target, topology, size)
    assert not shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    loads = [{link.name: link.utilization for link in each.breakdown().links} for each in (full, folded)]
    assert loads[1] == pytest.approx(loads[0])


@pytest.mark.parametrize(
    ("target", "topology", "size"),
    [
        ("all_reduce/ring", "flat:320", 4096),
        ("all_gather/ring", "a2:320", "80MiB"),
        ("all_to_all", "h100:256", "16MiB"),
        ("all_to_all", "h100:160,servers_per_leaf=10,oversubscription=8", "10MiB"),
    ],
)
def test_a_steady_state_is_extrapolated(low_limits, target, topology, size):
    low_limits.setattr(plans, "_MOST_QUEUED", 1000)
    full, folded, shape = both(target, topology, size)
    assert shape.timed_ranks and folded.time_us == pytest.approx(full.time_us, rel=0.02)
    assert "extrapolated" in str(folded)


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
