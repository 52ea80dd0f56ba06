"""Flags and the barrier, under `run`, `check` and faults. test_flag_proof.py has the brute force."""

import json
from pathlib import Path

import numpy as np
import pytest

import rankloom
from rankloom.checks.flags import counters as flag_counters

BUGS = Path(__file__).parents[3] / "examples" / "bugs"


def flag(peer, place=0, dtype="int32"):
    return peer.window("flags", 4, dtype)[place : place + 1]


def executor_of(body):
    @rankloom.executor()
    async def target(rank):
        body(rank)

    return target


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize("data", [True, False])
@pytest.mark.parametrize(
    ("value", "write"),
    [
        (-3, lambda rank, window: rank.main.memset(window, -3)),
        (7, lambda rank, window: rank.main.fill(window[0:2], [6, 7])),
        (0x01010101, lambda rank, window: rank.main.memset(window.view("int8"), 1)),
        (0x02000005, lambda rank, window: rank.main.memset(window.view("int8")[7:8], 2)),
        (9, lambda rank, window: rank.main.local_copy(window[0:2], window[2:4])),
        (10, lambda rank, window: rank.main.local_reduce(window[1:2], window[1:2])),
    ],
)
async def test_writing_over_a_flag_gives_it_that_value_and_wakes_its_wait(data, value, write):
    def body(rank):
        window = rank.window("flags", 4, "int32")
        with rank.fork(1) as (sub,):
            rank.main.fill(window[2:4], [8, 9])
            rank.main.store(flag(rank, 1), 5)
            write(rank, window)
            sub.wait_flag(flag(rank, 1), equal=value)

    assert (await rankloom.run(executor_of(body), topology="flat:1", data=data)).ok
    assert (await rankloom.check(executor_of(body), topology="flat:1", launches=1, count=1)).ok


async def test_a_flag_that_a_compute_task_writes_needs_data():
    def body(rank):
        rank.main.compute(lambda out: out.fill(4), writes=flag(rank))
        rank.main.wait_flag(flag(rank), equal=4)

    assert (await rankloom.run(executor_of(body), topology="flat:1")).ok
    assert "other input data" in str(await rankloom.check(executor_of(body), topology="flat:1", count=1))
    with pytest.raises(rankloom.Undecidable, match="only a run with data knows"):
        await rankloom.run(executor_of(body), topology="flat:1", data=False)


@pytest.mark.parametrize("action", [rankloom.run, rankloom.check])
async def test_a_flag_starts_with_what_was_written_before_any_task_named_it(action):
    @rankloom.executor()
    async def late(rank):
        rank.main.memset(rank.window("flags", 4, "int32"), 3)
        await rank.main.synchronize()
        rank.main.add(flag(rank), 1)
        rank.main.wait_flag(flag(rank), equal=4)

    assert (await action(late, topology="flat:1", launches=2, count=1)).ok


async def test_a_flag_can_be_read_and_its_neighbours_written():
    def body(rank):
        window = rank.window("flags", 4, "int32")
        rank.main.store(flag(rank, 1), 5)
        rank.main.memset(window[0:1], 4)
        rank.main.memset(window[2:4], 6)
        rank.main.local_copy(rank.output, window)

    options = {"topology": "flat:1", "count": 4, "dtype": "int32"}
    assert (await rankloom.run(executor_of(body), **options)).outputs[0].tolist() == [4, 5, 6, 6]
    assert (await rankloom.check(executor_of(body), **options)).ok


@pytest.mark.parametrize("byte", [0, 1, 3])
async def test_flags_that_overlap_are_refused(byte):
    def body(rank):
        rank.main.store(flag(rank), 256)
        rank.main.wait_flag(rank.window("flags", 4, "int32").view("int8")[byte : byte + 1], at_least=0)

    with pytest.raises(rankloom.UsageError, match=r"overlap|cannot also be a flag of int8"):
        await rankloom.run(executor_of(body), topology="flat:1")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("step", [1, -1])
async def test_a_flag_wraps_in_its_type(dtype, step):
    limits = np.iinfo(dtype)
    start, end = (limits.max, limits.min)[::step]

    def body(rank):
        rank.main.store(flag(rank, 0, dtype), start)
        rank.main.add(flag(rank, 0, dtype), step)
        rank.main.wait_flag(flag(rank, 0, dtype), equal=end)
        rank.main.wait_flag(flag(rank, 0, dtype), not_equal=start)
        rank.main.wait_flag(flag(rank, 0, dtype), at_least=start if step > 0 else end, modular=True)
        rank.main.local_copy(rank.output, flag(rank, 0, dtype))

    options = {"topology": "flat:1", "count": 1, "dtype": dtype, "launches": 2}
    assert (await rankloom.run(executor_of(body), **options)).outputs[0].tolist() == [end]
    assert (await rankloom.check(executor_of(body), **options)).ok


@pytest.mark.parametrize(
    "given", [{}, {"equal": 1, "not_equal": 0}, {"at_least": 1, "not_equal": 0}, {"equal": 1, "modular": True}]
)
async def test_a_wait_takes_one_comparison(given):
    with pytest.raises(rankloom.UsageError, match="at_least="):
        await rankloom.run(executor_of(lambda rank: rank.main.wait_flag(flag(rank), **given)), topology="flat:1")


async def test_a_flag_that_is_set_to_one_in_every_launch_guards_only_the_first():
    def body(rank):
        data = rank.peer(1).window("data", rank.count)
        if rank.id:
            rank.main.wait_flag(flag(rank), at_least=1)
            rank.main.local_copy(rank.output, data)
        else:
            rank.main.write(data, rank.input)
            rank.main.store(flag(rank.peer(1)), 1)

    assert (await rankloom.check(executor_of(body), topology="flat:2", launches=1)).ok
    assert kinds(await rankloom.check(executor_of(body), topology="flat:2")) == ["race"]


def counted_gather(missing):
    """An all-gather with a sub stream for each peer, whose two barriers are counters."""

    @rankloom.executor("all_gather")
    async def gather(rank):
        me, p, n, wanted = rank.id, rank.size, rank.count, rank.size * (rank.launch + 1)
        for peer in range(p):
            rank.main.add(flag(rank.peer(peer), 0), 1)
        rank.main.wait_flag(flag(rank, 0), at_least=wanted)
        with rank.fork(p) as streams:
            for peer, stream in enumerate(streams):
                stream.write(rank.peer(peer).output[me * n : (me + 1) * n], rank.input)
                stream.add(flag(rank.peer(peer), 1), 1)
        rank.main.wait_flag(flag(rank, 1), at_least=wanted - missing)

    return gather


async def test_a_counter_guards_every_write_only_if_it_waits_for_every_add():
    report = await rankloom.check(counted_gather(0), topology="a3:12", count=1024, launches=4)
    assert report.ok
    assert set(kinds(await rankloom.check(counted_gather(1), topology="a3:12", count=1024, launches=4))) == {"race"}


async def test_counters_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(flag_counters, "_MAX_STEPS", 1000)
    assert (await rankloom.check(counted_gather(0), topology="flat:4", count=8)).ok  # whole rounds have no such limit
    with pytest.raises(rankloom.Undecidable, match="too many to check"):
        await rankloom.check(counted_gather(1), topology="flat:4")


@pytest.mark.parametrize("fault", ["drop:rank=2,task=add,nth=2", "drop:rank=2,task=add,nth=6"])
async def test_a_dropped_add_is_blamed_on_its_sender(fault):
    result = await rankloom.run(counted_gather(0), topology="flat:4", faults=[fault])
    assert [(finding.kind, finding.culprit) for finding in result.findings] == [("deadlock", 2)]


@rankloom.executor("all_gather")
async def barrier_gather(rank, waits=True):
    me, n, barrier = rank.id, rank.count, rankloom.Barrier(rank)
    barrier()
    for peer in range(rank.size):
        rank.main.write(rank.peer(peer).output[me * n : (me + 1) * n], rank.input)
    barrier.post()
    rank.main.compute(flops=1e9, name="busy")
    if waits:
        barrier.wait()


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
async def test_the_barrier_orders_all_ranks_in_every_launch(ranks):
    assert (await rankloom.check(barrier_gather, topology=f"a2:{ranks}", count=1024, launches=4)).ok
    inputs = list(np.arange(ranks * 3, dtype=np.float32).reshape(ranks, 3))
    result = await rankloom.run(barrier_gather, inputs=inputs, launches=3, seed=ranks)
    assert result.ok
    assert all(np.array_equal(output, np.concatenate(inputs)) for output in result.outputs)


async def test_a_post_alone_orders_nothing_for_the_rank_that_posts():
    assert set(kinds(await rankloom.check(barrier_gather, topology="flat:3", params={"waits": False}))) == {"race"}


async def test_sub_groups_have_barriers_of_their_own():
    def body(rank):
        pair = rank.subgroup([rank.id & ~1, rank.id | 1])
        for _ in range(1 + rank.id // 2):
            rankloom.Barrier(pair)()
        rankloom.Barrier(rank)()

    assert (await rankloom.check(executor_of(body), topology="flat:6", count=1024, launches=4)).ok


async def test_a_barrier_refuses_another_ranks_stream():
    with pytest.raises(rankloom.UsageError, match="takes a stream of that rank"):
        await rankloom.run(executor_of(lambda rank: rankloom.Barrier(rank)(rank.peer(1).resources.main)))


async def test_a_dropped_store_is_blamed_at_the_callers_line_and_the_flags_are_dumped():
    result = await rankloom.run(barrier_gather, topology="flat:3", faults=["drop:rank=1,task=store,nth=3"])
    (finding,) = result.findings
    assert (finding.kind, finding.culprit, finding.victims) == ("deadlock", 1, [2])
    assert finding.tasks[0].source == "barrier.post()"
    assert [value for name, value in result.dump.flags.items() if name.startswith("rank 2")] == [2, 1, 2]


async def test_flags_and_compute_are_in_the_trace(tmp_path):
    (await rankloom.run(barrier_gather, topology="a2:2")).write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"store", "add", "wait_flag", "compute"} <= {event.get("cat") for event in events}


@pytest.mark.parametrize(
    ("name", "kind", "clean"),
    [
        ("barrier_one_by_one", "deadlock", {"topology": "flat:2"}),
        ("barrier_equal", "deadlock", {"launches": 1}),
        ("compute_too_early", "race", {"count": 0}),
        ("double_buffer_third_launch", "race", {"launches": 2}),
        ("double_buffer_size_change", "race", {"count": 1024}),
    ],
)
async def test_each_bug_is_caught_and_replayed_and_hides_where_its_example_says(name, kind, clean):
    broken, mended = (f"{BUGS / name}.py:{each}" for each in ("broken", "mended"))
    (finding,) = (await rankloom.check(broken, topology="a2:4")).findings
    assert finding.kind == kind
    assert kind in kinds(await rankloom.run(broken, topology="a2:4", replay=finding.replay))
    assert (await rankloom.check(broken, **clean)).ok
    assert (await rankloom.check(mended, topology="a2:4", launches=6)).ok
