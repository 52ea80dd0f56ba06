import json
import random

import numpy as np
import pytest
from exports import assert_same_outputs
from mscclpp_plans import interpret, plan

import rankloom
from rankloom import Unsupported, check_sync, export_sync, run_sync
from rankloom.cli import invoke
from rankloom.ops.formats import Document


def assert_loadable(loaded):
    for gpu in loaded["gpus"]:
        assert len(gpu["threadblocks"]) <= 108 and len(gpu["semaphores"]) <= 16
        for block in gpu["threadblocks"]:
            assert len(block["ops"]) <= 64
            assert all(len(each["channel_ids"]) <= 16 for each in block["channels"])
            assert all(len(each["remote_buffer_ids"]) <= 16 for each in block["remote_buffer_refs"])
            for op in block["ops"]:
                assert all(len(op.get(key, ())) <= 8 for key in ("channel_ids", "src_buff", "dst_buff"))
                assert op.get("barrier_id", 0) < 16


def assert_same_bits(target, **options):
    text = export_sync(target, format="mscclpp", **options).text
    assert_loadable(loaded := json.loads(text))
    inputs, wanted, _ = assert_same_outputs(Document("plan.json", text), target, **options)
    for seed in range(2):
        assert np.array_equal(interpret(text, inputs, len(wanted[0]), random.Random(seed)), wanted)
    return loaded


def channel_types(loaded):
    return {each["channel_type"] for gpu in loaded["gpus"] for each in gpu["channels"]}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    "target", ["all_reduce/ring", "all_reduce/mesh", "all_reduce/rhd", "all_gather/nhr", "reduce_scatter/mesh"]
)
def test_built_in_algorithms_keep_their_bits(target, in_place):
    loaded = assert_same_bits(target, topology="flat:6", count=6 * 1024, in_place=in_place)
    assert loaded["inplace"] == in_place and channel_types(loaded) == {"memory"}


@pytest.mark.parametrize("target", ["all_reduce/hierarchical", "all_to_all/mesh"])
def test_other_servers_are_reached_through_ports(target):
    assert channel_types(assert_same_bits(target, topology="h100:16", count=16 * 128)) == {"memory", "port"}


def test_a_long_algorithm_goes_on_in_further_blocks():
    loaded = assert_same_bits("all_reduce/ring", topology="flat:12", count=12 * 128)
    assert all(gpu["semaphores"] for gpu in loaded["gpus"])


def test_a_synthesised_schedule_keeps_its_bits_and_its_pace(tmp_path):
    path = str(tmp_path / "schedule.json")
    rankloom.synth_sync("all_gather", topology="torus:3x3", count=1024, chunks=4, output=path)
    assert_same_bits(path, topology="torus:3x3")
    rankloom.synth_sync("all_gather", topology="torus:3x3", count=2**24, chunks=4, output=path)
    plan_text = export_sync(path, format="mscclpp", topology="torus:3x3").text
    targets = path, Document("plan.json", plan_text)
    source, exported = (run_sync(each, topology="torus:3x3", count=2**24, data=False).time_us for each in targets)
    assert exported < 1.2 * source


def test_packets_become_plain_puts():
    assert_same_bits(
        plan("ppkt i0 > S0; repkt i0 s0 > o0", collective="allreduce", protocol="LL", use_double_scratch_buffer=True),
        count=64,
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_keep_their_bits(seed):
    """One move at a time, among three ranks that pass a token."""
    rng = random.Random(seed)
    moves = [
        (
            rng.randrange(3),
            rng.randrange(3),
            rng.randrange(2),
            rng.randrange(2, 4),
            rng.random() < 0.5,
            rng.choice((1, 2)),
        )
        for _ in range(40)
    ]

    @rankloom.executor()
    async def program(rank):
        main, barrier = rank.main, rankloom.Barrier(rank)
        main.local_copy(rank.output, rank.input)
        for step, (src, dst, low, high, reduces, size) in enumerate(moves):
            barrier()
            first, second = (slice(4 * at, 4 * (at + size)) for at in ((low, high + 1), (high + 1, low))[step % 2])
            if rank.id == src:
                (main.write_reduce if reduces else main.write)(rank.peer(dst).output[first], rank.output[second])
        barrier()

    assert_same_bits(program, topology="flat:3", count=24, launches=1)


def test_a_rooted_plan_is_not_named_so_that_a_selector_would_take_it_for_any_root():
    options = {"format": "mscclpp", "topology": "flat:4", "root": 2}
    text = export_sync("broadcast/tree", **options).text
    assert json.loads(text)["collective"] == "broadcast_one_root"
    assert (report := check_sync(Document("plan.json", text))).ok and report.claim == "broadcast"
    assert json.loads(export_sync("broadcast/tree", fixed_root=True, **options).text)["collective"] == "broadcast"


def test_different_plans_have_different_names():
    texts = (
        export_sync("all_gather/ring", format="mscclpp", topology="flat:2", in_place=mode).text
        for mode in (False, True)
    )
    assert len({json.loads(text)["name"] for text in texts}) == 2


@rankloom.executor()
async def back_and_forth(rank):
    for _ in range(300):
        rank.main.local_copy(rank.output, rank.input)
        rank.main.local_copy(rank.input, rank.output)


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("all_reduce/ring", {"op": "max"}, "every reduction is a sum"),
        ("all_reduce/ring", {"op": "avg"}, "cannot hold op avg; use op sum"),
        ("all_gather/ring", {"count": 1_000_003}, "8 chunks of 4,000,012 bytes, .* such as 1007616"),
        ("all_reduce/ring", {"count": 1001, "topology": "flat:3"}, "1,001 chunks of 4 bytes, .* such as 3072"),
        ("all_to_all_v", {}, "all_to_all_v cannot be exported"),
        (back_and_forth, {"topology": "flat:1"}, r"test_export_mscclpp.py:\d+: .* use fewer steps"),
    ],
)
def test_what_a_plan_cannot_hold_is_refused(target, options, words):
    with pytest.raises(Unsupported, match=words):
        export_sync(target, format="mscclpp", **options)


def test_a_small_count_may_stand_for_larger_ones():
    exported = export_sync("all_gather/ring", count=1, format="mscclpp")
    assert exported.notes[0].endswith("8 chunks of a multiple of 16 bytes, which count 1 does not")
    check_sync(Document("plan.json", exported.text), count=4).raise_if_failed()


def test_a_target_with_findings_is_not_written(tmp_path, capsys):
    source, output = tmp_path / "broken.json", tmp_path / "out.json"
    source.write_text(plan("put i0 > O0").text)
    assert invoke(["export", str(source), "--format", "mscclpp", "-o", str(output)]) == 1
    assert not output.exists() and "race" in capsys.readouterr().out
    assert invoke(["export", "all_gather/ring", "--format", "mscclpp", "-o", str(output)]) == 0
    assert invoke(["check", str(output)]) == 0
