"""The first finding names the rank at fault, for injected faults and for users' own bugs alike."""

import itertools

import pytest

import rankloom
from rankloom import UsageError, faults

SHAPES = [
    ("all_reduce/ring", "a2:4"),
    ("all_reduce/mesh", "a2:3"),
    ("reduce_scatter/birs", "a3:6"),
]
KINDS = {"fail": "task_failed", "hang": "timeout", "drop": "deadlock"}


@pytest.mark.parametrize(("target", "topology"), SHAPES)
@pytest.mark.parametrize("fault", KINDS)
async def test_every_single_fault_is_blamed_on_its_rank(target, topology, fault):
    struck = 0
    for rank in range(int(topology[3:])):
        for nth in itertools.count(1):
            try:
                result = await rankloom.run(
                    target, topology=topology, data=False, faults=[f"{fault}:rank={rank},nth={nth}"]
                )
            except UsageError:
                break
            (finding,) = result.findings
            assert (finding.kind, finding.culprit) == (KINDS[fault], rank), f"nth={nth}\n{result}"
            assert set(finding.victims) == {stuck.next.rank for stuck in result.dump.streams} - {rank}
            struck += 1
    clean = await rankloom.run(target, topology=topology, data=False)
    assert struck == clean.tasks if fault != "drop" else 0.3 * clean.tasks < struck < 0.5 * clean.tasks


@pytest.mark.parametrize(("target", "topology"), SHAPES)
async def test_duplicates_and_corruption_are_blamed_too(target, topology):
    for seed, nth in itertools.product((0, 1), range(1, 9)):
        result = await rankloom.run(target, topology=topology, seed=seed, faults=[faults.Duplicate(rank=1, nth=nth)])
        assert result.findings[0].culprit == 1, str(result)
    clean = await rankloom.run(target, topology=topology)
    result = await rankloom.run(target, topology=topology, faults=["corrupt:rank=2,task=write,nth=2"])
    (finding,) = result.findings
    assert (finding.kind, finding.culprit, finding.tasks[0].rank) == ("wrong_result", 2, 2)
    assert finding.tasks[0].kind.startswith("write")
    assert clean.ok


def ring(slip=lambda rank, step, what: False, sync=False):
    """`slip` says which record or wait to leave out, or where to return; it may also raise."""

    @rankloom.executor("all_gather")
    async def body(rank):
        me, p, n, main = rank.id, rank.size, rank.count, rank.main
        left, right = rank.peer((me - 1) % p), rank.peer((me + 1) % p)
        main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
        for step in range(p - 1):
            if slip(me, step, "return"):
                return
            first = (me - step) % p * n
            if not slip(me, step, "ready"):
                main.record(left.notify("ready"))
            main.wait(rank.notify("ready"))
            main.write(right.output[first : first + n], rank.output[first : first + n])
            if not slip(me, step, "data"):
                main.record(right.notify("data"))
            for _ in range(1 + slip(me, step, "extra wait")):
                main.wait(rank.notify("data"))
            if sync:
                await main.synchronize()

    return body


@pytest.mark.parametrize("action", [rankloom.run, rankloom.check])
@pytest.mark.parametrize("what", ["ready", "data", "return", "extra wait"])
@pytest.mark.parametrize("ranks", [2, 3, 5])
async def test_a_users_own_slip_is_blamed_on_its_rank(action, what, ranks):
    for step in range(ranks - 1):
        result = await action(ring(lambda *at, step=step: at == (1, step, what)), topology=f"flat:{ranks}")
        finding = result.findings[0]
        # With two ranks and no record at all, nothing shows who was meant to send it.
        knowable = ranks > 2 or what in ("return", "extra wait")
        assert (finding.kind, finding.culprit) == ("deadlock", 1 if knowable else None), str(result)


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("step", [0, 2])
async def test_an_executor_that_raises_or_returns_is_blamed(sync, step):
    def raises(rank, at, what):
        if (rank, at) == (2, step):
            raise KeyError("no such slot")
        return False

    (finding,) = (await rankloom.run(ring(raises, sync), topology="flat:5")).findings
    assert (finding.kind, finding.culprit, finding.victims) == ("task_failed", 2, [0, 1, 3, 4])
    assert 'raise KeyError("no such slot")' in finding.traceback
    result = await rankloom.run(ring(lambda *at: at == (2, step, "return"), sync), topology="flat:5")
    assert [(each.kind, each.culprit) for each in result.findings] == [("deadlock", 2)]


async def test_a_slip_on_every_rank_is_one_finding_and_nobodys_fault():
    (finding,) = (await rankloom.run(ring(lambda *at: at[1:] == (3, "data")), topology="flat:5")).findings
    assert (finding.kind, finding.culprit, finding.victims) == ("deadlock", None, [0, 1, 2, 3, 4])


async def test_a_wait_that_nothing_explains_has_no_culprit():
    @rankloom.executor()
    async def lonely(rank):
        if rank.id == 0:
            rank.main.wait(rank.notify("x"))

    for timeout_s in (0, 5):
        result = await rankloom.run(lonely, timeout_s=timeout_s)
        assert [(each.kind, each.culprit, each.victims) for each in result.findings] == [("deadlock", None, [0])]
        assert result.time_us == timeout_s * 1e6


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("delay:rank=2,us=5000", "timeout"),
        ("slow_link:src=2,dst=3,factor=1e6", "timeout"),
        ("kill:rank=2,us=1.5", "task_failed"),
        ("kill:rank=2,us=0", "task_failed"),
    ],
)
@pytest.mark.parametrize("sync", [False, True])
async def test_late_slow_and_dead_ranks(fault, kind, sync):
    (finding,) = (await rankloom.run(ring(sync=sync), topology="flat:5", faults=[fault], timeout_s=0.001)).findings
    assert (finding.kind, finding.culprit, finding.victims) == (kind, 2, [0, 1, 3, 4])
    again = await rankloom.run(ring(sync=sync), topology="flat:5", replay=finding.replay)
    assert again.findings == [finding]


async def test_two_faults_give_two_culprits():
    result = await rankloom.run(ring(), topology="flat:8", faults=["hang:rank=1,task=write", "fail:rank=5,task=write"])
    assert sorted(finding.culprit for finding in result.findings) == [1, 5]


async def test_notify_line_and_launch_narrow_the_choice():
    async def struck(spec):
        return (await rankloom.run(ring(), topology="flat:3", launches=2, faults=[spec])).findings[0].tasks[0]

    by_name = await struck("fail:rank=1,task=record,notify=data,nth=2")
    assert (by_name.index, by_name.launch) == (10, 0)
    assert await struck(f"fail:rank=1,line={by_name.line},nth=2") == by_name
    later = await struck(f"FAIL: rank=1, line={by_name.line}, launch=1, nth=2")
    assert (later.index, later.launch) == (23, 1)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("fial:rank=1", "did you mean 'fail'"),
        ("fail:rank=9", "no rank 9"),
        ("fail:rank=1,task=write,nth=99", "queued 7"),
        ("fail:rank=1,nth=0", "nth"),
        ("fail:rank=1,tusk=write", "did you mean 'task'"),
        ("drop:rank=1,task=write", "strikes only record"),
        ("drop:rank=1,notify=nope", "names no task"),
        ("delay:rank=1", "us"),
        ("slow_link:src=1,dst=1,factor=2", "two different ranks"),
    ],
)
async def test_a_fault_that_names_nothing_is_bad_input(spec, cause):
    with pytest.raises(UsageError, match=cause):
        await rankloom.run(ring(), faults=[spec])
