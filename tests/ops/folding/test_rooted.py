"""A rooted collective's members need not wait for each other, folded or in full."""

import pytest

import rankloom
from rankloom.ops.folding import folder


def both(job, target, **options):
    return [job(target, detail=detail, **options) for detail in ("full", "folded")]


def verdict(result):
    return [(each.kind, each.culprit) for each in result.findings]


@rankloom.program(topology="h100:16,nics_per_server=2", data=False, launches=1)
async def rooted(rank, algorithm="", trouble=""):
    """The root runs several launches ahead of the rank before it."""
    group, how = rank.group(range(rank.id % 2, 16, 2)), {"algorithm": algorithm or None}
    weights, whole = rank.alloc(2**16), rank.alloc(2**19)
    for step in range(5):
        if group.id == 2:
            rank.main.sleep(200)
        if (trouble, rank.id, step) == ("hangs", 10, 4):
            rank.main.wait(rank.notify("never"))
        work = group.broadcast(weights, 3, **how)
        if step == 3 and (trouble, group.id) in (("root reads", 3), ("leaf reads", 5)):
            rank.main.compute(reads=[weights])
        work.wait()
    for _ in range(3):
        group.reduce(weights, 1, **how).wait()
        group.scatter(weights, whole, 2).wait()
        group.gather(whole, weights, 7).wait()


@pytest.mark.parametrize("algorithm", ["", "ring", "tree", "star"])
def test_they_take_the_same_time(algorithm):
    full, folded = both(rankloom.run_sync, rooted, params={"algorithm": algorithm})
    assert {each.collective for each in folded.folded} == {"broadcast", "reduce", "scatter", "gather"}
    assert folded.ok and folded.time_us == pytest.approx(full.time_us, rel=1e-6)


def test_a_member_that_never_comes_is_blamed_and_not_one_that_has_left():
    full, folded = both(rankloom.run_sync, rooted, params={"algorithm": "ring", "trouble": "hangs"})
    assert (
        folded.folded and [each.message for each in folded.findings] == [each.message for each in full.findings] != []
    )


def test_only_the_root_may_read_what_is_being_broadcast():
    allowed = rankloom.check_sync(rooted, params={"trouble": "root reads"}, detail="folded")
    assert allowed.ok and allowed.folded
    full, folded = both(rankloom.check_sync, rooted, params={"trouble": "leaf reads"})
    assert verdict(folded) == verdict(full) and not full.ok


def test_a_broadcast_is_no_barrier():
    @rankloom.program(topology="flat:4", data=False, launches=1)
    async def program(rank):
        buffer, mail = rank.alloc(64), rank.window("mail", 8)
        rank.group().broadcast(buffer, 0, algorithm="ring").wait()
        rank.group().all_reduce(buffer).wait()
        if rank.id == 3:
            rank.main.write(rank.peer(0).window("mail", 8), buffer[:8])
        rank.group().broadcast(buffer, 0, algorithm="ring").wait()
        if rank.id == 0:
            rank.main.compute(reads=[mail])

    full, folded = both(rankloom.check_sync, program)
    assert verdict(folded) == verdict(full) and not full.ok


def test_they_stay_in_full_where_values_matter():
    @rankloom.program(topology="flat:4", dtype="int32")
    async def program(rank):
        buffer = rank.alloc(4)
        for step in range(3):
            rank.main.fill(buffer, [step * rank.id] * 4)
            rank.group().broadcast(buffer, 2).wait()
        assert (await rank.main.fetch(buffer) == 4).all()

    for data in (True, False):
        result = rankloom.run_sync(program, data=data, detail="folded")
        assert result.ok and not result.folded


def test_auto_folds_them_once_they_would_be_many_tasks(monkeypatch):
    assert not rankloom.run_sync(rooted).folded
    monkeypatch.setattr(folder, "SLOW_TASKS", 20_000)

    @rankloom.program(topology="h100:16", data=False, launches=1)
    async def program(rank):
        for _ in range(4):
            rank.group().broadcast(rank.alloc(2**27)).wait()

    assert rankloom.run_sync(program).folded


def test_too_many_shapes_are_refused_as_too_many_tasks_are(monkeypatch):
    monkeypatch.setattr(folder, "MAX_TASKS", 2000)

    @rankloom.program(topology="flat:8", data=False, launches=1)
    async def program(rank):
        for count in range(1, 9):
            rank.group().all_reduce(rank.alloc(1024 * count), algorithm="ring").wait()

    with pytest.raises(rankloom.UsageError, match="fewer different sizes"):
        rankloom.run_sync(program, detail="folded")
