"""Flags that are cleared, shared or wrapped: what a finding names, and how far the proof and the search go."""

import json

import pytest

import rankloom
from rankloom.checks.happens_before import happens_before
from rankloom.jobs.check import trial
from rankloom.jobs.cluster import history

ONCE = {"count": 1, "launches": 1}


def flag(peer, name="flag", dtype="int32"):
    return peer.window(name, 1, dtype)


def kinds(result):
    return [finding.kind for finding in result.findings]


async def hang_of(target, **options):
    """The one finding of `check`, which its replay must show again."""
    (finding,) = (await rankloom.check(target, **options)).findings
    options.pop("launches", None)
    shown = await rankloom.run(target, replay=finding.replay, **options)
    assert not shown.execution.finished
    assert finding.message == shown.findings[0].message
    return finding


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("clean_next_flags.py:{}", "deadlock"),
        ("counts_in_flags.py:{}", "deadlock"),
        ("lamport_stage.py:{}", "deadlock"),
        ("lamport_stage.py:{}_flags", "race"),
        ("pad_zeroing.py:{}", "deadlock"),
        ("pad_zeroing.py:{}_store", "deadlock"),
        ("stale_barrier.py:{}", "race"),
    ],
)
async def test_reported_bugs_are_found_and_their_mends_are_proved_in_one_pass(shared, case, kind):
    broken, mended = (f"{shared.parent}/cases/protocols/{case.format(each)}" for each in ("broken", "mended"))
    (finding,) = (await rankloom.check(broken)).findings
    assert finding.kind == kind
    assert kind == "race" or " wiped " in finding.message
    assert kind in kinds(await rankloom.run(broken, replay=finding.replay))
    report = await rankloom.check(mended, count=8, launches=7)
    assert report.ok
    assert not happens_before(report.execution).contested


@pytest.mark.parametrize("rises", [False, True])
async def test_a_race_names_a_wait_that_passes_on_the_value_of_an_earlier_launch(rises):
    @rankloom.executor()
    async def exchange(rank):
        other, value = rank.peer(rank.id ^ 1), rank.launch + 1 if rises else 1
        rank.main.write(other.window("inbox", rank.count), rank.input)
        rank.main.store(flag(other), value)
        rank.main.wait_flag(flag(rank), at_least=value)
        rank.main.local_copy(rank.output, rank.window("inbox", rank.count))

    (finding,) = (await rankloom.check(exchange, topology="flat:2")).findings
    assert finding.kind == "race"
    assert any("passes on the old value" in note for note in finding.notes) != rises


@pytest.mark.parametrize("signaller", [0, 1])
@pytest.mark.parametrize("wipe", ["store", "memset", "fill", "local_copy"])
async def test_a_finding_names_what_wiped_a_signal_whichever_ran_first(signaller, wipe):
    @rankloom.executor()
    async def wiped(rank):
        if rank.id == signaller:
            rank.main.store(flag(rank.peer(1 - signaller)), 1)
        else:
            getattr(rank.main, wipe)(flag(rank), flag(rank, "zero") if wipe == "local_copy" else 0)
            rank.main.wait_flag(flag(rank), not_equal=0)

    finding = await hang_of(wiped, topology="flat:2", **ONCE)
    assert [(task.kind, task.rank) for task in finding.tasks[1:]] == [(wipe, 1 - signaller), ("store", signaller)]


@rankloom.executor()
async def epochs(rank, modular=False, dtype="int8", start=0, adds=False):
    epoch = start + rank.launch + 1
    if adds:
        rank.main.add(flag(rank.peer(rank.id ^ 1), dtype=dtype), 1)
    else:
        rank.main.store(flag(rank.peer(rank.id ^ 1), dtype=dtype), epoch)
    rank.main.wait_flag(flag(rank, dtype=dtype), at_least=epoch, modular=modular)


@pytest.mark.parametrize(
    ("params", "launches"),
    [({}, 128), ({"adds": True}, 128), ({"dtype": "uint8"}, 256), ({"dtype": "int32", "start": 2**31 - 3}, 3)],
)
async def test_an_epoch_that_wraps_hangs_unless_its_comparison_is_modular(params, launches):
    options = {"topology": "flat:2", "count": 1}
    finding = await hang_of(epochs, params=params, **options)
    assert " wrapped " in finding.message and "modular=True" in finding.help
    assert finding.tasks[1].launch + 1 in (launches, launches + 1)
    report = await rankloom.check(epochs, params=params | {"modular": True}, **options)
    assert (report.ok, report.launches) == (True, 300)


async def test_a_wrap_past_the_launches_that_are_judged_is_foreseen():
    report = await rankloom.check(epochs, params={"dtype": "int16"}, topology="flat:2", count=1)
    assert report.ok
    assert any("int16 in about launch 32,768" in each for each in report.coverage.not_covered)
    report = await rankloom.check(epochs, params={"dtype": "int16", "modular": True}, topology="flat:2", count=1)
    assert not any("int16" in each for each in report.coverage.not_covered)


@rankloom.executor("all_gather")
async def counted_gather(rank, style):
    """Two barriers on counters that every rank adds to."""
    me, p, n, main = rank.id, rank.size, rank.count, rank.main
    for name in ("begun", "written"):
        for peer in map(rank.peer, range(p)):
            if name == "written":
                main.write(peer.output[me * n : (me + 1) * n], rank.input)
            main.add(flag(peer, name, "int8"), -1 if style == "down" else 1)
        if style == "modular":
            main.wait_flag(flag(rank, name, "int8"), at_least=p * (rank.launch + 1), modular=True)
            continue
        main.wait_flag(flag(rank, name, "int8"), equal=-p if style == "down" else p)
        if style == "credits":
            main.add(flag(rank, name, "int8"), -p)
        else:
            main.memset(flag(rank, name, "int8"))


@pytest.mark.parametrize("style", ["credits", "reset", "down", "modular"])
async def test_counters_that_are_paid_back_reset_or_wrapped_are_proved_in_one_pass(style):
    report = await rankloom.check(counted_gather, params={"style": style}, topology="flat:24", count=1, launches=12)
    assert report.ok
    assert not happens_before(report.execution).contested


@rankloom.executor()
async def any_worker(rank, all_wait=True):
    """Any worker may tell rank 1 that rank 0 has written."""
    data = rank.peer(1).window("data", rank.count)
    if rank.id == 0:
        rank.main.write(data, rank.input)
        for worker in range(2, rank.size):
            rank.main.record(rank.peer(worker).notify("go"))
    elif rank.id == 1:
        rank.main.wait_flag(flag(rank), equal=1)
        rank.main.local_copy(rank.output, data)
    elif all_wait or rank.id < rank.size - 1:
        rank.main.wait(rank.notify("go"))
        rank.main.store(flag(rank.peer(1)), 1)
    else:
        rank.main.store(flag(rank.peer(1)), 1)
        rank.main.wait(rank.notify("go"))


async def test_a_flag_that_many_ranks_set_orders_what_all_of_them_follow():
    assert (await rankloom.check(any_worker, topology="flat:64", **ONCE)).ok
    options = {"topology": "flat:64", "params": {"all_wait": False}, "count": 1}
    (finding,) = (await rankloom.check(any_worker, launches=1, **options)).findings
    assert finding.kind == "race"
    assert kinds(await rankloom.run(any_worker, replay=finding.replay, **options)) == ["race"]


@rankloom.executor("gather")
async def through_one_notify(rank, waits_short=0):
    root, main, n = rank.peer(0), rank.main, rank.count
    if rank.id:
        main.write(root.window(("inbox", rank.id), n), rank.input)
        main.record(root.notify("landed"), blocking=True)
        main.wait(rank.notify("taken"))
        return
    for _ in range(1 + waits_short, rank.size):
        main.wait(rank.notify("landed"))
    for peer in range(rank.size):
        main.local_copy(rank.output[peer * n : (peer + 1) * n], rank.window(("inbox", peer), n) if peer else rank.input)
    for _ in range(waits_short):
        main.wait(rank.notify("landed"))
    for peer in range(1, rank.size):
        main.record(rank.peer(peer).notify("taken"))


async def test_blocking_records_of_many_ranks_order_the_last_wait_after_all():
    options = {"topology": "flat:8", "count": 1, "launches": 4}
    report = await rankloom.check(through_one_notify, **options)
    assert (report.ok, report.deterministic) == (True, True)
    assert kinds(await rankloom.check(through_one_notify, params={"waits_short": 1}, **options)) == ["race"]


@rankloom.executor("reduce")
async def under_a_lock(rank, overwrites=False):
    """A notify is the lock on rank 0's output. The last rank may copy, which is right only if it comes first."""
    root, main = rank.peer(0), rank.main
    if rank.id == 0:
        main.memset(rank.output)
        for peer in range(1, rank.size):
            main.record(rank.peer(peer).notify("go"))
        for _ in range(1, rank.size):
            main.wait(rank.notify("done"))
            main.wait(rank.notify("lock"))
        main.local_reduce(rank.output, rank.input)
    else:
        main.wait(rank.notify("go"))
        main.record(root.notify("lock"), blocking=True)
        (main.write if overwrites and rank.id == 1 else main.write_reduce)(root.output, rank.input)
        main.record(root.notify("done"))


async def test_each_order_of_a_lock_is_judged():
    report = await rankloom.check(under_a_lock, topology="flat:4", **ONCE)
    assert (report.ok, report.deterministic) == (True, False)
    options = {"topology": "flat:4", "params": {"overwrites": True}, "count": 1}
    (finding,) = (await rankloom.check(under_a_lock, launches=1, **options)).findings
    assert finding.kind == "wrong_result"
    assert "wrong_result" in kinds(await rankloom.run(under_a_lock, replay=finding.replay, **options))


async def test_past_the_budget_check_refuses_or_judges_fewer_launches(monkeypatch):
    monkeypatch.setattr(trial, "BUDGET_STEPS", 100_000)
    with pytest.raises(rankloom.Undecidable, match=r"test_any_flag.py:\d+: .*100,000 steps.*rankloom stress"):
        await rankloom.check(under_a_lock, topology="flat:12", **ONCE)
    report = await rankloom.check(under_a_lock, topology="flat:3", count=1)
    assert report.ok and report.launches < 10


async def test_a_value_is_taken_when_its_task_starts_and_may_be_stale_when_it_lands():
    """Only if rank 1 reads 0, and stores it after rank 0's 1, does the wait hang."""

    @rankloom.executor()
    async def stale(rank):
        source, target = flag(rank.peer(1), "source"), flag(rank.peer(1), "target")
        if rank.id == 0:
            rank.main.store(source, 1)
            rank.main.store(target, 1)
        else:
            rank.main.store(target, source)
            rank.main.wait_flag(target, equal=1)

    assert " wiped " in (await hang_of(stale, topology="flat:2", **ONCE)).message


async def test_control_that_depends_on_which_store_came_last_is_refused():
    @rankloom.executor()
    async def last_writer(rank):
        rank.main.store(flag(rank.peer(0)), rank.id)
        rankloom.Barrier(rank)()
        if rank.id == 0:
            await rank.main.fetch(flag(rank))

    with pytest.raises(rankloom.Undecidable, match="reach this fetch"):
        await rankloom.check(last_writer, topology="flat:2", **ONCE)


async def test_a_count_that_a_flag_carries_can_be_fetched():
    @rankloom.executor("all_gather")
    async def sized(rank):
        me, other, n = rank.id, rank.peer(rank.id ^ 1), rank.count
        rank.main.write(other.window("inbox", n), rank.input)
        rank.main.add(flag(other), -n - 1)
        rank.main.wait_flag(flag(rank), not_equal=0)
        count = -int((await rank.main.fetch(flag(rank)))[0]) - 1
        rank.main.local_copy(rank.output[other.id * n :][:count], rank.window("inbox", n)[:count])
        rank.main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
        rank.main.store(flag(rank), 0)
        rankloom.Barrier(rank)()

    assert (await rankloom.check(sized, topology="flat:2", count=5, launches=3)).ok


async def test_cleared_flags_take_faults_and_survive_export_and_the_trace(tmp_path):
    options = {"params": {"style": "reset"}, "topology": "a2:4", "count": 4, "launches": 3}
    dropped = await rankloom.run(counted_gather, faults=["drop:rank=2,task=add,nth=9"], **options)
    assert [(finding.kind, finding.culprit) for finding in dropped.findings] == [("deadlock", 2)]
    (await rankloom.run(counted_gather, **options)).write_trace(tmp_path / "trace.json")
    assert "memset" in {each.get("cat") for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    await rankloom.export(counted_gather, output=tmp_path / "p.json", **options | {"params": {"style": "modular"}})
    assert (await rankloom.check(tmp_path / "p.json")).ok


@pytest.mark.parametrize("data", [True, False])
async def test_an_open_cluster_keeps_cleared_flags_right_while_it_drops_old_tasks(data, monkeypatch):
    monkeypatch.setattr(history, "COMPACT_AFTER_TASKS", 1)

    @rankloom.executor()
    async def sets(rank):
        rank.main.memset(flag(rank, "later"), 5)

    @rankloom.executor()
    async def waits(rank):
        rank.main.wait_flag(flag(rank, "later"), equal=5)

    async with rankloom.open_cluster("flat:3", data=data) as cluster:
        for target in (sets, *[counted_gather] * 12, waits):
            params = {"style": "reset"} if target is counted_gather else {}
            assert (await cluster.run(target, params=params, count=4)).ok
        assert cluster.timeline.flags.has_dropped_tasks
