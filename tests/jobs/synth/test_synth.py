"""Synthesised schedules, held to NumPy, to sums by hand, and to the built-in algorithms."""

import itertools
import json

import numpy as np
import pytest

import rankloom
from rankloom.cli import invoke
from rankloom.jobs.synth import job, search
from rankloom.ops.formats import Document

COLLECTIVES = ["all_gather", "reduce_scatter", "all_reduce", "broadcast", "reduce", "all_to_all"]
GIB = 2**30


def link(one, other, gbps, latency_us=1):
    return {"between": [one, other], "bandwidth_gbps": gbps, "latency_us": latency_us}


def random_graph(ranks, links, seed, latency_us=1):
    random = np.random.default_rng(seed)
    pairs = {(int(random.integers(rank)), rank) for rank in range(1, ranks)}
    while len(pairs) < links:
        pairs.add(tuple(sorted(random.choice(ranks, 2, replace=False).tolist())))
    rates = random.choice([12.5, 25, 50, 100], len(pairs)).tolist()
    return {
        "ranks": ranks,
        "links": [link(*pair, rate, latency_us) for pair, rate in zip(sorted(pairs), rates, strict=True)],
    }


#: With no latency, so that even a few elements are worth many chunks and routes.
UNEQUAL = random_graph(6, 10, seed=1, latency_us=0)
PORTS = [link(rank, f"switch {rank // 3}", 50, 0) for rank in range(6)]
SWITCHED = {"ranks": 6, "links": [*PORTS, link("switch 0", "switch 1", 10, 0), link(0, 3, 40, 0), link(1, 4, 20, 0)]}


def expected(collective, inputs, root):
    """Each rank's output, or None where it is not defined."""
    ranks, total = len(inputs), np.sum(inputs, axis=0)
    if collective == "all_to_all":
        return list(np.reshape(inputs, (ranks, ranks, -1)).swapaxes(0, 1).reshape(ranks, -1))
    if collective == "reduce_scatter":
        return np.split(total, ranks)
    if collective == "reduce":
        return [total if rank == root else None for rank in range(ranks)]
    return [{"all_gather": np.concatenate(inputs), "all_reduce": total, "broadcast": inputs[root]}[collective]] * ranks


@pytest.mark.parametrize("topology", [UNEQUAL, SWITCHED], ids=["unequal", "switched"])
@pytest.mark.parametrize(
    ("collective", "in_place"), [*itertools.product(COLLECTIVES[:-1], [False, True]), ("all_to_all", False)]
)
def test_a_written_schedule_gives_what_numpy_does(tmp_path, collective, in_place, topology):
    file, count, root = tmp_path / "schedule.json", 101, 3
    options = {"count": count, "dtype": "int32", "root": root, "in_place": in_place, "chunks": 50}
    result = rankloom.synth_sync(collective, topology=topology, output=file, **options)
    assert result.chunks == 50 and result.limit_us <= result.time_us < result.built_in_us
    length = count * (6 if collective in ("reduce_scatter", "all_to_all") else 1)
    inputs = list(np.random.default_rng(0).integers(-999, 999, (6, length), np.int32))
    ran = rankloom.run_sync(file, topology=topology, inputs=inputs)
    assert ran.ok and ran.time_us == result.time_us
    for output, wanted in zip(ran.outputs, expected(collective, inputs, root), strict=True):
        assert wanted is None or np.array_equal(output, wanted)


def test_an_average_is_divided_after_its_sum():
    result = rankloom.synth_sync("all_reduce", topology=UNEQUAL, count=48, op="avg", chunks=12)
    ran = rankloom.run_sync(
        result.executor, topology=UNEQUAL, inputs=[np.full(48, rank, np.float32) for rank in range(6)]
    )
    assert result.chunks and ran.ok and np.array_equal(ran.outputs, np.full((6, 48), 2.5))


def test_every_interleaving_gives_the_same_bits():
    result = rankloom.synth_sync("all_reduce", topology="dgx1,slow=0-1/10", size="1MiB")
    inputs = list(np.random.default_rng(0).standard_normal((8, 2**18), np.float32))
    options = {"topology": "dgx1,slow=0-1/10", "inputs": inputs}
    runs = [rankloom.run_sync(result.executor, seed=seed, **options) for seed in range(3)]
    assert result.chunks and len({output.tobytes() for run in runs for output in run.outputs}) == 1


def test_the_limit_and_the_time_on_a_ring_are_those_worked_out_by_hand():
    # Four blocks of 1 MB come in over two links of 50 GB/s, in two steps that each pay 1 µs.
    result = rankloom.synth_sync("all_gather", topology="torus:5", count=250_000, chunks=1)
    assert (result.limit_us, result.time_us) == pytest.approx((40, 42))


def test_a_second_channel_hides_all_latencies_but_the_ends():
    result = rankloom.synth_sync("all_gather", topology="torus:21", count=250_000, chunks=2)
    assert result.limit_us == pytest.approx(200) and result.time_us == pytest.approx(201)


@pytest.mark.parametrize(
    ("collective", "topology", "share"),
    [
        ("all_gather", "torus:4x4x4", 0.99),
        ("all_gather", "torus:4x8,wrap=false", 0.99),
        ("reduce_scatter", "torus:4x4,wrap=false,missing=5-6", 0.9),
        ("all_gather", "dgx1", 0.9),
        ("reduce_scatter", "mi300x:16", 0.9),
        ("reduce_scatter", random_graph(16, 60, seed=5), 0.9),
        ("all_reduce", "dgx1,slow=0-1/10", 0.9),
        ("broadcast", "dgx1", 0.9),
        ("all_to_all", "dgx1", 0.9),
    ],
    ids=lambda value: "random" if isinstance(value, dict) else str(value),
)
def test_large_schedules_come_close_to_the_limit_and_export_as_xml(collective, topology, share):
    result = rankloom.synth_sync(collective, topology=topology, size=GIB)
    assert share <= result.of_limit <= 1 and result.chunks
    assert rankloom.export_sync(result.executor, format="msccl", fixed_root=collective == "broadcast").ok


def behind_switches(ranks, switch_of, trunks):
    return {"ranks": ranks, "links": [link(rank, switch_of(rank), 50) for rank in range(ranks)] + trunks}


FAT_TREE = behind_switches(
    16, lambda rank: f"leaf {rank // 4}", [link(f"leaf {leaf}", spine, 25) for leaf in range(4) for spine in "ab"]
)
#: Three groups of two switches. One ring would use only half of each port.
DRAGONFLY = behind_switches(
    12,
    lambda rank: f"{rank % 6}s",
    [link(f"{at}s", f"{(at + 1) % 6}s", 25 if at % 2 else 100) for at in range(6)],
)
#: A ring would carry nearly twice the size over each trunk, where a chain there and back carries it once.
SWITCHES_IN_LINE = behind_switches(
    12, lambda rank: f"{rank % 4}s", [link(f"{at}s", f"{at + 1}s", 12.5) for at in range(3)]
)


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter", "all_reduce"])
@pytest.mark.parametrize("topology", [FAT_TREE, DRAGONFLY, SWITCHES_IN_LINE], ids=["fat tree", "dragonfly", "line"])
def test_writes_that_meet_behind_switches_still_come_close_to_the_limit(collective, topology):
    result = rankloom.synth_sync(collective, topology=topology, size="768MiB")
    assert 0.9 <= result.of_limit <= 1


@pytest.mark.parametrize("format", ["msccl", "mscclpp"])
def test_a_schedule_over_rings_exports(format):
    result = rankloom.synth_sync("all_reduce", topology=SWITCHES_IN_LINE, size="768MiB", chunks=48)
    assert "over rings" in result.method and rankloom.export_sync(result.executor, format=format).ok


def test_unequal_chunks_are_refused_as_a_plan_and_the_note_gives_options_that_serve():
    odd = rankloom.synth_sync("all_reduce", topology="dgx1", count=1_000_003, chunks=16)
    with pytest.raises(rankloom.Unsupported, match=r"no MSCCL\+\+ plan can serve"):
        rankloom.export_sync(odd.executor, format="mscclpp")
    assert any(note.endswith("chunks to 16 and count to 1000064") for note in odd.notes)
    even = rankloom.synth_sync("all_reduce", topology="dgx1", count=1_000_064, chunks=16)
    plan = Document("plan.json", rankloom.export_sync(even.executor, format="mscclpp").text)
    rankloom.check_sync(plan, count=1_000_064).raise_if_failed()


def test_a_schedule_exports_as_an_mscclpp_plan():
    result = rankloom.synth_sync("all_reduce", topology="dgx1", size="16MiB")
    assert result.chunks and rankloom.export_sync(result.executor, format="mscclpp").ok


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(("topology", "count"), [("flat:1", 8), ("a3:4", 1), ("flat:3", 2**20), ("torus:2x3", 77)])
def test_it_is_never_slower_than_auto(collective, topology, count):
    result = rankloom.synth_sync(collective, topology=topology, count=count)
    auto = rankloom.run_sync(f"{collective}/auto", topology=topology, count=count, data=False)
    assert result.time_us <= auto.time_us == result.built_in_us
    assert rankloom.run_sync(result.executor, topology=topology, data=False).time_us == result.time_us


def test_the_seed_decides_the_schedule():
    texts = [rankloom.synth_sync("all_gather", topology="torus:4x4", size=GIB, seed=seed).text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_search_that_runs_out_of_time_keeps_its_best(monkeypatch):
    whole = rankloom.synth_sync("all_gather", topology="dgx1", size=GIB)
    at_once = rankloom.synth_sync("all_gather", topology="dgx1", size=GIB, max_time_s=1e-9)
    monkeypatch.setattr(search, "monotonic", itertools.count().__next__)
    midway = rankloom.synth_sync("all_gather", topology="dgx1", size=GIB, max_time_s=5)
    assert whole.time_us < midway.time_us < at_once.time_us == whole.built_in_us
    assert [each.cut_short for each in (whole, midway, at_once)] == [False, True, True]
    assert "ran out of time" in str(midway)


def test_a_schedule_keeps_to_the_scratch_that_it_is_given():
    free, bounded = (
        rankloom.synth_sync("reduce_scatter", topology="dgx1", size="64MiB", scratch_bytes=limit)
        for limit in (None, "16MiB")
    )
    assert bounded.scratch_bytes <= 2**24 < free.scratch_bytes and "scratch" in bounded.notes[0]


def test_a_schedule_that_fails_its_check_is_not_written(tmp_path, monkeypatch):
    lower = search.executor_of

    def without_last_transfer(collective, schedule, shape):
        return lower(collective, schedule.taking(np.argsort(schedule.end_us)[:-1]), shape)

    monkeypatch.setattr(search, "executor_of", without_last_transfer)
    with pytest.raises(rankloom.Undecidable, match="fails its check"):
        job.synth_sync("all_gather", topology="torus:4x4", size=GIB, output=tmp_path / "schedule.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("collective", "options", "words"),
    [
        ("all_gather", {"topology": "torus:3x3", "size": 1000}, "9 equal blocks.*972 and 1008"),
        ("all_reduce", {"size": 1001}, "whole fp32 elements"),
        ("all_reduce", {"size": 0}, "nothing to send"),
        ("all_reduce", {}, "--size"),
        ("all_reduce", {"count": 2, "chunks": 3}, "cannot be cut"),
        ("all_reduce", {"count": 8, "max_time_s": 0}, "more than 0"),
        ("all_reduce", {"count": 8, "output": "schedule.xml"}, "writes JSON"),
        ("all_reduce", {"count": 8, "topology": "flat:2048"}, "up to 1,024 ranks"),
        ("all_reduce", {"count": 8, "topology": {"ranks": 4, "links": [link(0, 1, 1), link(2, 3, 1)]}}, "rank 2"),
        ("all_reduce/ring", {"count": 8}, "name of a collective"),
        ("scatter", {"count": 8}, "no method for scatter"),
        ("all_to_all", {"count": 8, "in_place": True}, "in place"),
    ],
)
def test_refusals_name_the_cause(collective, options, words):
    with pytest.raises(rankloom.UsageError, match=words):
        rankloom.synth_sync(collective, **options)


def test_the_command_prints_its_time_beside_the_limit_and_the_built_in(tmp_path, capsys):
    file = tmp_path / "schedule.json"
    words = ["synth", "All-Gather", "--topology", "torus:5", "--size", "5000000", "--chunks", "1"]
    assert invoke([*words, "-o", str(file)]) == 0
    _, schedule, limit, built_in, *_ = capsys.readouterr().out.splitlines()
    assert "42 µs" in schedule and "40 µs" in limit and "all_gather/" in built_in
    assert invoke([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == file.read_text()
    assert invoke(["check", str(file)]) == 0
