import gzip
import json
import random
import shlex
from pathlib import Path

import pytest
from chakra_files import ALL_GATHER, ALL_TO_ALL, REDUCE_SCATTER, collective, compute, node, recv, send, write_trace

from rankloom import UsageError, check_sync, run_sync, sweep_sync

EXAMPLES = Path(__file__).parents[3] / "examples"
TWO_GROUPS = {"1": [0, 1], "2": [0, 1]}


def test_the_sample_step_takes_as_long_as_the_program_that_it_was_written_from(shared):
    options = {"topology": "h100:64", "detail": "folded"}
    traced = run_sync(shared / "chakra/training-step-64", **options)
    assert traced.ok
    assert traced.time_us == pytest.approx(run_sync(EXAMPLES / "training_step.py", **options).time_us, rel=0.01)


def test_the_public_samples_are_read(shared):
    assert check_sync(shared / "chakra/synthetic-all-reduce-4").ok
    recorded = check_sync(shared / "chakra/recorded-one-rank.0.et.gz")
    assert recorded.ok
    assert "only rank 0 has a file" in str(recorded)


@pytest.mark.parametrize(
    ("nodes", "time_us"),
    [
        ([compute(1, 100), compute(2, 50)], 150),
        ([compute(1, 100), compute(2, 50, is_cpu_op=True)], 100),
        ([compute(1, 100, stream=7), compute(2, 50, stream=8)], 100),
        ([compute(1, 100), compute(2, 50, is_cpu_op=True, control=[1])], 150),
        ([compute(1, 100, [3]), compute(2, 50), compute(3, 70, is_cpu_op=True)], 170),
    ],
)
def test_compute_nodes_keep_their_times(tmp_path, nodes, time_us):
    assert run_sync(write_trace(tmp_path, [nodes])).time_us == pytest.approx(time_us, abs=0.01)


def test_a_later_node_runs_while_an_earlier_one_waits_for_a_collective(tmp_path):
    nodes = [collective(1, size=2**20), compute(2, 100, [1]), compute(3, 1000)]
    assert run_sync(write_trace(tmp_path, [nodes] * 2)).time_us == pytest.approx(1100, abs=0.01)


@pytest.mark.parametrize("type", range(10))
@pytest.mark.parametrize("size", [0, 1001])
def test_every_collective_runs(tmp_path, type, size):
    assert check_sync(write_trace(tmp_path, [[collective(0, type=type, size=size)]] * 3)).ok


@pytest.mark.parametrize(
    ("type", "name", "size"), [(2, "all_gather", "64MiB"), (6, "all_to_all", "16MiB"), (7, "reduce_scatter", "16MiB")]
)
def test_comm_size_is_a_ranks_input(tmp_path, type, name, size):
    traced = run_sync(write_trace(tmp_path, [[collective(0, type=type, size=2**24)]] * 4))
    bare = run_sync(name, topology="flat:4", size=size, dtype="bf16", data=False)
    assert traced.time_us == pytest.approx(bare.time_us, rel=0.02)


def test_ones_own_algorithm_is_timed_and_judged(tmp_path):
    write_trace(tmp_path, [[collective(0, size=2**24), collective(1, type=ALL_GATHER)]] * 4)
    times = {name: run_sync(tmp_path, algorithms={"all_reduce": name}).time_us for name in ("ring", "tree")}
    assert times["ring"] < times["tree"]
    assert check_sync(tmp_path, algorithms=[f"all_gather={EXAMPLES / 'ring.py'}"]).ok
    mine = tmp_path / "mine.py"
    mine.write_text("import rankloom\n@rankloom.executor('all_reduce')\nasync def idle(rank): pass\n")
    (finding,) = check_sync(tmp_path, algorithms=[f"all_reduce={mine}:idle"]).findings
    assert finding.kind == "wrong_result"
    assert shlex.join(["--algorithm", f"all_reduce={mine}:idle"]) in str(finding)
    with pytest.raises(UsageError, match="--algorithm is for Chakra traces"):
        run_sync("all_reduce", algorithms={"all_reduce": "ring"})


CORRECT = {
    "independent groups in other orders": [
        [collective(1, pg_name="1"), collective(2, pg_name="2")],
        [collective(1, pg_name="2"), collective(2, pg_name="1")],
    ],
    "independent send and receive": [[send(1, 1), recv(2, 1)], [send(1, 0), recv(2, 0)]],
    "tags in other orders": [
        [send(1, 1, tag=1, size=8), send(2, 1, tag=2)],
        [recv(1, 0, tag=2), recv(2, 0, tag=1, size=8)],
    ],
    "a receive posted early": [
        [recv(1, 1), compute(2, 5, [1]), compute(3, 5), send(4, 1, [3])],
        [recv(1, 0), send(2, 0, [1])],
    ],
    "uneven all-to-all": [[collective(1, type=ALL_TO_ALL, size=size)] for size in (4096, 512)],
}
BROKEN = {
    "sizes": ([[collective(1)], [collective(1, size=8)]], "count"),
    "sizes that round alike": ([[collective(1, type=REDUCE_SCATTER, size=size)] for size in (4096, 4094)], "4094"),
    "operations": ([[collective(1)], [collective(1, type=ALL_GATHER)]], "all_gather"),
    "a missing call": ([[collective(1), collective(2, [1])], [collective(1)]], "node 2"),
    "tags": ([[send(1, 1, tag=1)], [recv(1, 0, tag=2)]], "tag 1"),
    "both receive first": ([[recv(1, 1), send(2, 1, [1])], [recv(1, 0), send(2, 0, [1])]], "each receive first"),
    "crossed groups": (
        [[collective(1, pg_name=one), collective(2, [1], pg_name=other)] for one, other in ("12", "21")],
        "conflicting orders",
    ),
}


@pytest.mark.parametrize("topology", ["flat:2", "h100:2"])
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_graph_raises_no_alarm(tmp_path, name, topology):
    check_sync(write_trace(tmp_path, CORRECT[name], TWO_GROUPS), topology=topology).raise_if_failed()


@pytest.mark.parametrize("topology", ["flat:2", "h100:2"])
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_graph_is_found_with_its_node(tmp_path, name, topology):
    ranks, words = BROKEN[name]
    result = check_sync(write_trace(tmp_path, ranks, TWO_GROUPS), topology=topology)
    assert {finding.kind for finding in result.findings} == {"mismatch"}
    assert words in str(result)
    assert "job.0.et:" in str(result)


def can_finish(needs):
    """`needs` has, for each operation, those that any of its ranks must finish first."""
    done = set()
    while ready := {each for each, earlier in needs.items() if earlier <= done} - done:
        done |= ready
    return len(done) == len(needs)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_have_a_finding_just_when_they_cannot_finish(tmp_path, seed):
    chance = random.Random(seed)
    members = {number: chance.sample(range(3), chance.choice([2, 2, 3])) for number in range(1, 8)}
    needs, ranks = {number: set() for number in members}, []
    for rank in range(3):
        own = [number for number in members if rank in members[number]]
        chance.shuffle(own)
        ids, nodes = dict(zip(own, chance.sample(range(50), len(own)), strict=True)), [compute(50, 10)]
        for place, number in enumerate(own):
            earlier = [each for each in own[:place] if chance.random() < 0.3]
            needs[number].update(earlier)
            id, first, second = ids[number], *members[number][:2]
            nodes.append(compute(id + 100, chance.randrange(50), [ids[each] for each in earlier]))
            if len(members[number]) == 3 or number % 2:
                nodes.append(collective(id, [id + 100], pg_name=str(number)))
            else:
                nodes.append(
                    send(id, second, [id + 100], number) if rank == first else recv(id, first, [id + 100], number)
                )
        ranks.append(nodes)
    assert check_sync(write_trace(tmp_path, ranks, members), topology="h100:3").ok == can_finish(needs)


def test_groups_come_from_a_metadata_node_and_files_may_be_gzipped(tmp_path):
    groups = json.dumps([{"pg_name": "0", "ranks": []}, {"pg_name": "5", "ranks": [0, 2]}])
    start = node(1, 1, name="## process_group:init ##", inputs=f"['{groups}']")
    write_trace(tmp_path, [[start, collective(2, pg_name="5")], [start], [start, collective(2, pg_name="5")]])
    (tmp_path / "system.json").write_text('{"scheduling-policy": "LIFO"}')
    plain = tmp_path / "job.1.et"
    (tmp_path / "job.1.et.gz").write_bytes(gzip.compress(plain.read_bytes()))
    with pytest.raises(UsageError, match="two files for rank 1"):
        run_sync(tmp_path)
    plain.unlink()
    assert check_sync(tmp_path).ok


def test_one_file_chooses_among_a_folders_traces(tmp_path):
    write_trace(tmp_path, [[compute(1, 10)]], prefix="short")
    write_trace(tmp_path, [[compute(1, 10)], [compute(1, 90)]], prefix="long")
    with pytest.raises(UsageError, match=r"several traces \(long, short\)"):
        run_sync(tmp_path)
    assert run_sync(tmp_path / "long.0.et").time_us == pytest.approx(90, abs=0.01)


def test_a_file_that_is_cut_anywhere_is_never_ok(tmp_path):
    file = write_trace(tmp_path, [[compute(1, 5, name="x" * 130), collective(2, [1])]] * 2) / "job.1.et"
    content, between_nodes = file.read_bytes(), 0
    for length in range(len(content)):
        file.write_bytes(content[:length])
        try:
            assert not run_sync(tmp_path).ok
            between_nodes += 1
        except UsageError as error:
            assert "job.1.et" in str(error)
    assert between_nodes == 1


@pytest.mark.parametrize(
    ("nodes", "groups", "message"),
    [
        ([collective(1, pg_name="9")], None, "job.0.et: node 1 'node' names the unknown group '9'"),
        ([collective(1, pg_name="1")], {"1": [0, 1]}, "is missing rank 1, of group '1'"),
        ([collective(1)], {"1": "all"}, "groups.json is not a table of groups"),
        ([send(1, 3)], None, "the file of rank 3 is missing"),
        ([node(1, 5, comm_size=8)], None, "has no comm_dst"),
        ([collective(1, type=12)], None, "unknown comm_type 12"),
        ([compute(1, 5, [2])], None, "depends on node 2, which the file lacks"),
        ([compute(1, 5, [2]), compute(2, 5, [1])], None, "a cycle of dependencies"),
        ([compute(1, 5), compute(1, 6)], None, "two nodes with the id 1"),
        ([b"\xff\xff"], None, "job.0.et is damaged"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, nodes, groups, message):
    with pytest.raises(UsageError, match=message):
        run_sync(write_trace(tmp_path, [nodes], groups))


def test_a_missing_rank_is_named(tmp_path):
    (write_trace(tmp_path, [[collective(1)]] * 3) / "job.1.et").unlink()
    with pytest.raises(UsageError, match=r"missing rank 1: no job\.1\.et"):
        run_sync(tmp_path)


@pytest.mark.parametrize(
    ("job", "options"), [(run_sync, {"size": "1MiB"}), (check_sync, {"count": 8}), (sweep_sync, {"size": "1MiB"})]
)
def test_a_trace_takes_no_other_size(tmp_path, job, options):
    with pytest.raises(UsageError, match="sizes of its own"):
        job(write_trace(tmp_path, [[collective(1)]] * 2), **options)


def test_a_sweep_compares_topologies_and_faults(tmp_path):
    write_trace(tmp_path, [[compute(1, 10), collective(2, [1], size=2**24)]] * 2)
    topologies, fault = ["h100:2", "a100:2"], "slow_link:src=0,dst=1,factor=4"
    rows = sweep_sync(tmp_path, topology=topologies, faults=[fault], workers=1).rows
    runs = [run_sync(tmp_path, topology=each, faults=faults) for each in topologies for faults in ([], [fault])]
    assert [row.time_us for row in rows] == [run.time_us for run in runs]
