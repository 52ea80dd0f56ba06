"""A folded run takes the time, and gets the verdict, of the same run in full."""

import json
from pathlib import Path

import numpy as np
import pytest
from random_programs import random_program

import rankloom
from rankloom.ops.folding import folder
from rankloom.traces.folded import folded_traffic

EXAMPLES = Path(__file__).parents[3] / "examples"
TOPOLOGIES = (
    "flat:16",
    "a2:16",
    "a3:16",
    "h100:16",
    "h100:16,servers_per_leaf=1,oversubscription=4",
    "torus:4x4,slow=0-1/10",
)


def both(job, target, **options):
    return [job(target, detail=detail, **options) for detail in ("full", "folded")]


def kinds(result):
    return sorted(finding.kind for finding in result.findings)


@pytest.mark.parametrize("seed", range(18))
def test_random_programs_take_the_same_time(seed):
    full, folded = both(rankloom.run_sync, random_program(seed), topology=TOPOLOGIES[seed % 6], data=False)
    assert full.ok and folded.ok and not full.folded
    assert folded.folded and folded.tasks < full.tasks
    assert folded.time_us == pytest.approx(full.time_us, rel=1e-6)


@pytest.mark.parametrize("network", ["nics_per_server=2", "servers_per_leaf=2,oversubscription=4"])
def test_collectives_that_share_a_link_step_by_step_keep_their_time(network):
    """Whether they fall into lockstep turns on tiny delays, and can change the time by a tenth."""

    @rankloom.program(topology=f"h100:64,{network}", data=False, launches=1)
    async def program(rank):
        inner, outer = rank.group(range(rank.id // 4 * 4, rank.id // 4 * 4 + 4)), rank.group(range(rank.id % 4, 64, 4))
        hidden = rank.alloc(114688)
        for _ in range(5):
            inner.all_reduce(hidden).wait()
            outer.all_reduce(rank.alloc(90112), algorithm="nhr")

    full, folded = both(rankloom.run_sync, program)
    assert folded.time_us == pytest.approx(full.time_us, rel=1e-6)


@pytest.mark.parametrize(
    "fault", ["slow_link:src=1,dst=2,factor=8", "delay:rank=5,us=300", "kill:rank=9,us=200", "hang:rank=2,nth=40"]
)
def test_random_programs_suffer_a_fault_alike(fault):
    for seed in (2, 3, 7):
        full, folded = both(rankloom.run_sync, random_program(seed), topology="h100:16", data=False, faults=[fault])
        assert [(each.kind, each.culprit) for each in folded.findings] == [
            (each.kind, each.culprit) for each in full.findings
        ]
        assert not full.ok or folded.time_us == pytest.approx(full.time_us, rel=1e-6)


@pytest.mark.parametrize("odd_rank", [0, 5])
@pytest.mark.parametrize("oddity", ["apart", "unaligned"])
def test_members_whose_buffers_differ_take_the_same_time(oddity, odd_rank):
    @rankloom.program(topology="a2:8", data=False)
    async def program(rank):
        group, whole = rank.group(check_buffers=False), rank.alloc(2**20 + 1)
        buffer = whole[1:] if (rank.id, oddity) == (odd_rank, "unaligned") else whole[: 2**20]
        output = rank.alloc(2**20) if (rank.id, oddity) == (odd_rank, "apart") else buffer
        for _ in range(4):
            group.all_reduce(buffer, output=output).wait()

    full, folded = both(rankloom.run_sync, program)
    assert full.ok and folded.ok and folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    assert bool(folded.folded) == (oddity == "apart")


def test_random_programs_get_the_same_verdict(monkeypatch):
    monkeypatch.setattr("rankloom.jobs.check.trial._unfolded", lambda case, findings: None)
    seen = set()
    for seed in range(12):
        program = random_program(seed, steps=5, counts=(256,), careless=0.3)
        full, folded = both(rankloom.check_sync, program, topology="a2:16", launches=1)
        assert folded.folded and set(kinds(folded)) == set(kinds(full))
        seen.add(full.ok)
    assert seen == {True, False}


@rankloom.program(topology="h100:16", data=False)
async def layers(rank, ending="waits"):
    tensor, world = rank.group(range(rank.id // 8 * 8, rank.id // 8 * 8 + 8)), rank.group()
    hidden, other = rank.alloc(2**20, name="hidden"), rank.alloc(2**20, name="other")
    for layer in range(6):
        rank.main.compute(writes=[hidden], flops=1e9)
        if layer == 4 and rank.id == 3 and ending != "waits":
            if ending == "skips":
                return
            if ending == "swaps":
                hidden, other = other, hidden
            if ending == "shrinks":
                hidden = hidden[:1024]
            if ending == "hangs":
                rank.main.wait(rank.notify("never"))
        work = tensor.all_reduce(hidden)
        if ending == "races" and layer == 4:
            rank.main.sleep(20)
            rank.main.memset(hidden[:16])
        work.wait()
    if ending == "swaps":
        tensor.all_reduce(hidden if rank.id != 3 else other).wait()
        for _ in range(2):
            tensor.all_reduce(other).wait()
    if ending == "forks":
        with rank.fork(1) as (sub,):
            rank.main.compute(flops=1e12)
            tensor.all_reduce(hidden, stream=sub)
    if ending == "synchronizes":
        work = tensor.all_reduce(hidden)
        await rank.main.synchronize()
        world.all_reduce(other)


@pytest.mark.parametrize("ending", ["waits", "forks", "synchronizes"])
def test_repeated_calls_take_the_same_time(ending):
    full, folded = both(rankloom.run_sync, layers, params={"ending": ending})
    assert folded.ok and folded.time_us == pytest.approx(full.time_us, rel=1e-6)


def transfers_stepped(result):
    return int(result.execution.timeline.state.network.tally["folded_transfers"][0])


@rankloom.program(topology="h100:16", data=False)
async def interrupted(rank, launches=8, at_us=0.0, folds=True):
    """Each server all-reduces again and again. Meanwhile, all ranks exchange something once."""
    server, world = rank.group(range(rank.id // 8 * 8, rank.id // 8 * 8 + 8)), rank.group()
    hidden, sent, received = (rank.alloc(2**22) for _ in range(3))
    with rank.fork(1) as (sub,):
        sub.sleep(at_us)
        if folds:
            world.all_to_all(received, sent, stream=sub)
        else:
            world.all_to_all_v(received, sent, [2**18] * 16, [2**18] * 16, stream=sub)
        for _ in range(launches):
            server.all_reduce(hidden).wait()
        rank.main.sleep(50_000)


@pytest.mark.parametrize("folds", [True, False])
def test_a_repeated_launch_is_slowed_by_what_comes_to_its_links_halfway(folds):
    alone = rankloom.run_sync(interrupted, params={"at_us": 20_000, "folds": folds}, detail="folded")
    launch_us = (alone.time_us - 50_000) / 8
    for launches_before in (0.5, 3, 3.3, 5.9):
        params = {"at_us": launches_before * launch_us, "folds": folds}
        full, folded = both(rankloom.run_sync, interrupted, params=params)
        assert folded.time_us == pytest.approx(full.time_us, rel=1e-9) and folded.time_us > alone.time_us + 1


def test_links_that_are_shared_at_another_time_cost_no_more_transfers():
    few, many = (
        rankloom.run_sync(interrupted, params={"launches": launches, "at_us": 20_000}, detail="folded")
        for launches in (8, 40)
    )
    assert many.time_us > few.time_us and transfers_stepped(many) == transfers_stepped(few) > 0


def test_a_call_that_is_waited_for_is_one_task_and_the_result_says_what_it_folded():
    result = rankloom.run_sync(layers, detail="folded")
    assert result.tasks == 16 * (6 + 5 + 5)  # the computes, the first call with its events, and the other calls
    (shape,) = json.loads(json.dumps(result.as_json()))["folded"]
    assert (shape["collective"], shape["ranks"], shape["judged_ranks"], shape["launches"]) == ("all_reduce", 8, 8, 12)
    assert "folded: 12 launches of all_reduce/" in str(result)
    assert result.claim == "all_reduce"


@pytest.mark.parametrize("ending", ["skips", "shrinks", "hangs"])
def test_a_run_blames_the_same_rank(ending):
    full, folded = both(rankloom.run_sync, layers, params={"ending": ending})
    assert folded.folded and not full.ok
    assert [(each.kind, each.culprit) for each in folded.findings] == [
        (each.kind, each.culprit) for each in full.findings
    ]


def test_a_run_sees_a_write_to_a_buffer_in_use():
    full, folded = both(rankloom.run_sync, layers, params={"ending": "races"})
    assert (kinds(full), kinds(folded)) == (["wrong_result"], ["race"])


def test_check_finds_a_race_again_in_full():
    full, folded = both(rankloom.check_sync, layers, params={"ending": "races"})
    assert "race" in kinds(full) and folded.findings == full.findings


@pytest.mark.parametrize("racing", [range(16), [11]])
def test_in_a_large_job_check_finds_a_race_again_on_its_own_ranks(monkeypatch, racing):
    @rankloom.program(topology="h100:16", data=False, launches=1)
    async def program(rank):
        buffer = rank.alloc(1024)
        work = rank.group(range(rank.id // 4 * 4, rank.id // 4 * 4 + 4)).all_reduce(buffer)
        if rank.id in racing:
            rank.main.memset(buffer[:16])
        work.wait()

    monkeypatch.setattr("rankloom.jobs.check.trial.MOST_RANKS_UNFOLDED", 8)
    full, folded = both(rankloom.check_sync, program)
    assert [each.launches for each in folded.folded] == [3]
    assert [each.message for each in folded.findings] == [each.message for each in full.findings] != []


def test_reading_an_input_that_lies_in_place_is_no_race_in_a_large_job(monkeypatch):
    @rankloom.program(topology="flat:16", data=False, launches=1)
    async def program(rank):
        whole, place = rank.alloc(1024), rank.id % 4
        mine = whole[place * 256 : (place + 1) * 256]
        work = rank.group(range(rank.id - place, rank.id - place + 4)).all_gather(whole, mine, algorithm="ring")
        rank.main.compute(reads=[mine], flops=1e6)
        work.wait()

    monkeypatch.setattr("rankloom.jobs.check.trial.MOST_RANKS_UNFOLDED", 8)
    assert [each.ok for each in both(rankloom.check_sync, program)] == [True, True]


@pytest.mark.parametrize("name", ["broken", "mended"])
def test_expect_is_judged_in_full(name):
    full, folded = both(rankloom.check_sync, f"{EXAMPLES}/bugs/missing_sum.py:{name}")
    assert kinds(folded) == kinds(full) and not folded.folded
    assert any("nothing is folded" in note for note in folded.notes)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("target", ["all_reduce", "all_gather/ring", "reduce_scatter/mesh", "all_to_all"])
def test_outputs_are_the_same(target, in_place):
    full, folded = both(rankloom.run_sync, target, topology="a2:16", count=48, dtype="int32", in_place=in_place)
    assert folded.ok and folded.folded and folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    assert np.array_equal(folded.outputs, full.outputs)


def test_links_carry_the_same_load_and_the_trace_has_a_slice_for_each_launch(tmp_path):
    full, folded = both(rankloom.run_sync, layers)
    loads = [{link.name: link.size_bytes for link in each.breakdown().links} for each in (full, folded)]
    assert loads[1] == loads[0]
    assert folded.breakdown().total.time_us == pytest.approx(folded.time_us)
    assert folded.breakdown().total.waiting_us == 0
    folded.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "Folded" and "all_reduce/" in str(event["args"]) for event in events) == 16 * 6
    folded.write_report(tmp_path / "report.html")


@pytest.mark.parametrize("target", ["all_reduce/ring", "all_gather/mesh", "reduce_scatter/hierarchical"])
def test_each_slice_and_the_traffic_chart_have_the_bytes_sent(tmp_path, target):
    full, folded = both(rankloom.run_sync, target, topology="a2:16", count=4096, launches=2, data=False)
    sent, slices = np.zeros((16, 16)), np.zeros(16)
    for result in (full, folded):
        result.write_trace(tmp_path / "trace.json")
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
            args = event.get("args", {})
            if event["name"] == "Folded":
                slices[event["pid"]] += args["size(Byte)"]
            elif "size(Byte)" in args and args["src rank"] != args["dst rank"]:
                sent[args["src rank"], args["dst rank"]] += args["size(Byte)"]
    assert slices.all() and slices.tolist() == sent.sum(axis=1).tolist()
    assert folded_traffic(folded.execution, 1) == [(src, dst, sent[src, dst]) for src, dst in np.argwhere(sent)]


def test_a_fault_unfolds_the_groups_of_its_rank():
    full, folded = both(rankloom.run_sync, layers, faults=["drop:rank=2,task=record,nth=3"])
    assert [each.launches for each in folded.folded] == [6]
    assert [each.message for each in folded.findings] == [each.message for each in full.findings] != []


def test_a_wait_that_might_time_out_is_run_in_full():
    full, folded = both(rankloom.run_sync, layers, timeout_s=1e-6)
    assert not full.ok and kinds(folded) == kinds(full)


def test_auto_folds_only_a_slow_run_without_a_seed(monkeypatch):
    small = rankloom.run_sync(layers)
    assert not small.folded
    monkeypatch.setattr(folder, "SLOW_TASKS", 2000)
    slow = rankloom.run_sync(layers)
    assert slow.folded and slow.time_us == pytest.approx(small.time_us, rel=1e-6)
    assert not rankloom.run_sync(layers, seed=1).folded


def test_an_executor_of_ones_own_is_not_folded_as_the_target():
    assert not rankloom.run_sync(f"{EXAMPLES}/ring.py", detail="folded").folded


def test_an_unknown_detail_is_refused():
    with pytest.raises(rankloom.UsageError, match="folded"):
        rankloom.run_sync("all_reduce", detail="foldet")


def test_an_average_is_divided():
    full, folded = both(rankloom.run_sync, "all_reduce", topology="h100:8", op="avg", dtype="int32", count=40)
    assert folded.folded and folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    assert np.array_equal(folded.outputs, full.outputs)


def test_a_sweep_takes_the_option():
    full, folded = both(rankloom.sweep_sync, "all_reduce/ring", topology="a3:8", size="1MiB")
    assert folded.rows[0].time_us == pytest.approx(full.rows[0].time_us, rel=1e-6)
