import csv

import pytest
from graphs import graph

import rankloom

SLOW = "slow_link:src=0,dst=1,factor=10"
DELAY = "delay:rank=2,us=1e+3"
TARGETS = ["all_reduce/ring", "all_reduce/mesh"]


def test_each_setting_has_the_times_of_run_and_its_own_winner(tmp_path):
    topologies, faults = ["flat:4", "torus:4"], [[], [SLOW], [SLOW, DELAY]]
    result = rankloom.sweep_sync(TARGETS, topology=topologies, faults=[SLOW, f"{SLOW}+{DELAY}"], size="4M", workers=1)
    expected = [
        [rankloom.run_sync(target, topology=topology, faults=own, size="4M", data=False).time_us for target in TARGETS]
        for topology in topologies
        for own in faults
    ]
    assert [row.time_us for row in result.rows] == [time_us for times in expected for time_us in times]
    assert [row.time_us for row in result.winners] == [min(times) for times in expected]
    assert f"on torus:4 with {SLOW} " in str(result).partition("the best in each setting")[2]
    result.write_csv(tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").open()))
    assert (rows[2]["topology"], rows[2]["faults"]) == ("flat:4", SLOW)


def test_auto_chooses_for_each_setting():
    result = rankloom.sweep_sync("all_reduce/auto", topology=["flat:8", "torus:8"], size="64M", workers=1)
    assert len({row.algorithm for row in result.rows}) == 2


def test_mappings_of_one_name_are_told_apart():
    pairs = [graph([(0, 1, gbps, 0)]) for gbps in (1, 2)]
    rows = rankloom.sweep_sync("all_gather/mesh", topology=pairs, size=2000, workers=1).rows
    assert [(row.topology, row.time_us) for row in rows] == [("mapping:2", 1), ("mapping:2 #2", 0.5)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"faults": ["hang:rank=0"]}, "a sweep times slow_link and delay"),
        ({"topology": []}, "empty"),
        ({"topology": ["flat:2"] * 65}, "limit of 64"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(rankloom.UsageError, match=cause):
        rankloom.sweep_sync("all_reduce", size="1K", **options)
