"""Traces as generators and converters write them, and as their users name and pack them."""

import gzip
import json
import random
import shutil
import tarfile

import pytest
from chakra_files import ALL_GATHER, ALL_TO_ALL, collective, compute, node, recv, send, write_trace

from rankloom import UsageError, check_sync, load_topology, run_sync
from rankloom.ops.formats.archives import TooLarge, archived_folder


def groups_node(*groups):
    return node(0, 1, name="## process_group:init ##", inputs=f"['{json.dumps(groups)}']")


def test_a_generators_ctrl_deps_bind_though_it_names_a_schema(tmp_path):
    ranks = [[recv(1, peer), node(2, 5, control=[1], comm_dst=peer, comm_size=4096)] for peer in (1, 0)]
    assert not check_sync(write_trace(tmp_path, ranks, schema="a generator")).ok


def test_a_recorded_node_may_name_a_caller_that_is_absent(tmp_path):
    ranks = [[compute(1, 5, control=[7])]]
    assert check_sync(write_trace(tmp_path, ranks, schema="1.1.0", pid=9)).ok
    with pytest.raises(UsageError, match="depends on node 7"):
        check_sync(write_trace(tmp_path, ranks))


@pytest.mark.parametrize(("flops", "size_bytes"), [(10**12, 8), (8, 10**9)])
def test_a_kernel_without_a_time_takes_the_devices_rates(tmp_path, flops, size_bytes):
    device = load_topology("h100:1").machine.device
    write_trace(tmp_path, [[compute(1, 0, num_ops=flops, tensor_size=size_bytes), compute(2, 7, num_ops=flops)]])
    by_hand_us = device.launch_us + max(flops / device.tflops / 1e6, size_bytes / device.memory_gbps / 1e3) + 7
    assert run_sync(tmp_path, topology="h100:1").time_us == pytest.approx(by_hand_us, abs=0.01)


def test_a_groups_ready_collective_overtakes_one_that_must_wait(tmp_path):
    nodes = [compute(1, 1000, is_cpu_op=True), collective(2, [1]), collective(3, size=8), compute(4, 1000, [3])]
    assert run_sync(write_trace(tmp_path, [nodes] * 2)).time_us < 1100
    assert run_sync(write_trace(tmp_path, [nodes] * 2, schema="1.1.0", pid=9)).time_us > 2000


def test_a_recorded_order_of_issue_is_judged(tmp_path):
    ranks = [[collective(1, pg_name=one), collective(2, pg_name=other)] for one, other in ("12", "21")]
    write_trace(tmp_path, ranks, {"1": [0, 1], "2": [0, 1]}, schema="1.1.0", pid=9)
    (finding,) = check_sync(tmp_path, topology="h100:2").findings
    assert "conflicting orders" in finding.message


def test_ranks_whose_ids_go_on_counting_keep_their_own_times(tmp_path):
    ranks = [[compute(id, us), collective(id + 1, [id])] for id, us in ((0, 10), (2, 500), (2**64 - 2, 20))]
    assert 500 < run_sync(write_trace(tmp_path, ranks)).time_us < 550


def test_the_parts_of_a_split_group_may_share_a_name(tmp_path):
    halves = [[0, 1], [0, 1], [2, 3], [2, 3]]
    ranks = [
        [groups_node({"pg_name": "1", "ranks": each}), collective(1, pg_name="1", size=8 << each[0])] for each in halves
    ]
    assert check_sync(write_trace(tmp_path, ranks)).ok


def test_the_size_of_a_recorded_world_shows_missing_last_ranks(tmp_path):
    nodes = [groups_node({"pg_name": "0", "ranks": [], "group_size": 4}), collective(1)]
    with pytest.raises(UsageError, match="missing ranks 2"):
        check_sync(write_trace(tmp_path, [nodes] * 2))


def test_a_prefix_names_a_trace_and_its_own_groups(tmp_path):
    for prefix, members in (("small", [0, 1]), ("gpt.v1.2", [0, 1, 2])):
        write_trace(tmp_path, [[collective(1, comm_group=1)]] * len(members), prefix=prefix)
        (tmp_path / f"{prefix}.json").write_text(json.dumps({"1": members}))
    assert [run_sync(str(tmp_path / prefix)).ranks for prefix in ("small", "gpt.v1.2")] == [2, 3]
    with pytest.raises(UsageError, match="large: no such file"):
        run_sync(str(tmp_path / "large"))
    (tmp_path / "gpt.v1.2.json").write_text('{"1": [0, 1')
    with pytest.raises(UsageError, match=r"2\.json is not a table of groups"):
        run_sync(str(tmp_path / "gpt.v1.2"))
    (tmp_path / "gpt.v1.2.json").unlink()
    with pytest.raises(UsageError, match="unknown group '1'"):
        run_sync(str(tmp_path / "gpt.v1.2"))


def test_other_files_in_the_folder_are_passed_over(tmp_path):
    write_trace(tmp_path, [[collective(1, pg_name="1")]] * 2, {"1": [0, 1]})
    (tmp_path / "topology.json").write_text('{"logical-dims": [8]}')
    for name in ("._groups.json", "._job.0.et", "profile.json"):
        (tmp_path / name).write_bytes(b"\0\x05\x16\xff")
    assert check_sync(tmp_path).ok


def test_a_collective_over_some_dimensions_is_refused(tmp_path):
    assert check_sync(write_trace(tmp_path, [[collective(1, involved_dim=[True, True])]] * 2)).ok
    with pytest.raises(UsageError, match=r"job.0.et: node 1 'node' spans only some dimensions"):
        check_sync(write_trace(tmp_path, [[collective(1, involved_dim=[True, False])]] * 2))


def test_a_rank_without_nodes_is_idle_unless_another_needs_it(tmp_path):
    result = check_sync(write_trace(tmp_path, [[send(1, 2)], [], [recv(1, 0)]]))
    assert result.ok
    assert "no nodes on rank 1" in str(result)
    for needing in (send(1, 1), collective(1)):
        with pytest.raises(UsageError, match=r"job\.1\.et has no nodes"):
            check_sync(write_trace(tmp_path, [[needing], [], [compute(1, 5)]]))


def layers(rank, seed, odd_layer=None):
    """Kernels that wait for collectives of two groups, and others beside them."""
    chance, nodes = random.Random(seed), [compute(0, 5)]
    for layer in range(30):
        id, type, size = 3 * layer, chance.choice([0, ALL_GATHER, ALL_TO_ALL]), chance.choice([2**16, 2**20])
        size += 64 if layer == odd_layer else 0
        nodes.append(collective(id + 1, [id], type, size, pg_name=chance.choice(["0", str(1 + rank // 2)])))
        beside = "0" if chance.random() < 0.2 else str(3 + rank % 2)
        nodes += [collective(id + 2, [id], size=2**22, pg_name=beside), compute(id + 3, 20 + 9 * rank, [id + 1])]
    return nodes


@pytest.mark.parametrize("seed", range(3))
def test_a_folded_trace_has_the_time_and_the_verdict_of_a_full_one(tmp_path, seed):
    groups = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    write_trace(tmp_path, [layers(rank, seed) for rank in range(4)], groups)
    full, folded = (run_sync(tmp_path, topology="h100:4", detail=detail) for detail in ("full", "folded"))
    assert folded.ok
    assert folded.tasks < full.tasks / 3
    assert folded.time_us == pytest.approx(full.time_us, rel=0.02)
    write_trace(tmp_path, [layers(rank, seed, 25 if rank == 3 else None) for rank in range(4)], groups)
    for job in (run_sync, check_sync):
        full, folded = (job(tmp_path, topology="h100:4", detail=detail) for detail in ("full", "folded"))
        assert [each.message for each in folded.findings] == [each.message for each in full.findings]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "traces").mkdir()
    write_trace(tmp_path / "traces", [[compute(1, 70), collective(2, [1], pg_name="1")]] * 2, {"1": [0, 1]})
    plain = tmp_path / "traces/job.1.et"
    plain.with_suffix(".et.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    return tmp_path / "traces"


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_an_archive_stands_for_its_folder(folder, format):
    archive = shutil.make_archive(folder, format, folder.parent, folder.name)
    assert run_sync(archive).time_us == run_sync(folder).time_us


def test_an_archive_that_is_cut_off_or_too_large_is_refused(folder):
    archive = folder.with_suffix(".tar")
    shutil.make_archive(folder, "tar", folder)
    with tarfile.open(archive) as opened:
        last = opened.getmembers()[-1]
    content = archive.read_bytes()
    for length in (0, last.offset, last.offset_data + 3):
        with pytest.raises(UsageError, match="is damaged"):
            archived_folder("traces.tar", content[:length], 2**20)
    with pytest.raises(TooLarge):
        archived_folder("traces.tar", content, (folder / "job.0.et").stat().st_size + 30)
