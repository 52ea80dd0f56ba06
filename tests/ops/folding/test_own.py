"""An algorithm of one's own is folded only on evidence, and gets the same verdict either way."""

import itertools

import pytest
import trio
from msccl_files import ring_all_reduce
from random_programs import own_ring

import rankloom
from rankloom.jobs.common.targets import find_algorithms
from rankloom.ops.folding import folder


def gathering(algorithm, counts=(256,) * 4, between=lambda rank: None):
    """Two groups of four."""

    @rankloom.program(topology="h100:8", data=False, launches=1)
    async def program(rank):
        group = rank.group(range(rank.id // 4 * 4, rank.id // 4 * 4 + 4))
        input, output = rank.alloc(max(counts)), rank.alloc(4 * max(counts))
        for count in counts:
            rank.main.sleep(rank.id)
            chosen = algorithm if isinstance(algorithm, rankloom.Executor) else algorithm(rank)
            group.all_gather(output[: 4 * count], input[:count], algorithm=chosen).wait()
            if waiting := between(rank):
                await waiting

    return program


def folded_like_full(make_program, job=rankloom.check_sync):
    full, folded = (job(make_program(), detail=detail) for detail in ("full", "folded"))
    assert [each.message for each in folded.findings] == [each.message for each in full.findings]
    if job is rankloom.run_sync:
        assert folded.time_us == pytest.approx(full.time_us, rel=1e-6)
    return folded


def why_in_full(result):
    assert not result.folded
    (note,) = (note for note in result.notes if "is not folded" in note)
    return note


@pytest.mark.parametrize("job", [rankloom.run_sync, rankloom.check_sync])
def test_a_sound_one_is_folded_and_the_result_says_what_was_assumed(job):
    result = folded_like_full(lambda: gathering(own_ring, (256, 512, 256)), job)
    assert result.ok and [(each.algorithm, each.launches) for each in result.folded] == [
        ("own_ring", 4),
        ("own_ring", 2),
    ]
    assert "launches of own_ring unlike its first two" in " ".join(result.coverage.not_covered)


def ring_that(is_careless):
    @rankloom.executor("all_gather")
    async def ring(rank):
        if is_careless(rank):
            rank.main.write(rank.peer((rank.id + 1) % rank.size).output[:1], rank.input[:1])
        await own_ring(rank)

    return ring


def counting(count):
    def is_careless(rank):
        return count() >= 24

    return ring_that(is_careless)


def with_a_list():
    calls = []
    return counting(lambda: calls.append(0) or len(calls))


def with_a_generator():
    numbers = (number for number in itertools.count())
    return counting(lambda: next(numbers))


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: ring_that(lambda rank: True), "a finding of its own (race"),
        (lambda: ring_that(lambda rank: rank.main.rank == 6), "a finding of its own (race"),
        (lambda: ring_that(lambda rank: rank.launch == 3), "the number of the launch"),
        (lambda: ring_that(lambda rank: not rank.either("tidy")), "rank.either"),
        (lambda: ring_that(lambda rank: 1 / 0), "raised ZeroDivisionError"),
        (with_a_list, "keeps Python state"),
        (with_a_generator, "cannot be watched"),
    ],
)
def test_a_buggy_one_gives_the_same_findings(make, why):
    result = folded_like_full(lambda: gathering(make()))
    assert not result.ok and why in why_in_full(result)


def test_one_that_each_rank_makes_for_itself_stays_in_full():
    result = folded_like_full(lambda: gathering(lambda rank: ring_that(lambda _: rank.id == 2)))
    assert not result.ok and "defines it anew" in why_in_full(result)


def test_one_whose_state_the_program_changes_for_a_while_stays_in_full():
    def make():
        steps = {}

        def between(rank):
            steps[rank.id] = steps.get(rank.id, 0) + 1
            flags["careless"] = steps[rank.id] == 2
            return rank.main.synchronize()

        flags = {"careless": False}
        return gathering(ring_that(lambda rank: flags["careless"]), between=between)

    result = folded_like_full(make)
    assert not result.ok and "the program changes" in why_in_full(result)


def test_a_signal_of_one_shape_that_reaches_the_next_is_found():
    @rankloom.executor("all_gather")
    async def ring(rank):
        """Each shape is sound after itself. The large one ends with the notify with which the small one begins."""
        after = rank.peer((rank.id + 1) % rank.size)
        first, last = ("a", "b") if rank.count == 256 else ("c", "a")
        rank.main.record(after.notify(first))
        rank.main.wait(rank.notify(first))
        await own_ring(rank)
        rank.main.record(after.notify(last))
        rank.main.wait(rank.notify(last))

    assert folded_like_full(lambda: gathering(ring, (512, 512))).folded
    result = folded_like_full(lambda: gathering(ring, (512, 256)))
    assert not result.ok and "a finding of its own" in why_in_full(result)


def test_one_that_waits_on_the_host_stays_in_full():
    @rankloom.executor("all_gather")
    async def ring(rank):
        await own_ring(rank)
        await rank.main.synchronize()

    result = folded_like_full(lambda: gathering(ring), rankloom.run_sync)
    assert result.ok and "waits on the host" in why_in_full(result)


def test_one_that_starts_trio_tasks_stays_in_full():
    @rankloom.executor("all_gather")
    async def ring(rank):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(own_ring, rank)

    result = folded_like_full(lambda: gathering(ring), rankloom.run_sync)
    assert result.ok and why_in_full(result)


def test_a_run_that_turns_out_slow_folds_it_from_the_start(monkeypatch):
    program = gathering(own_ring, between=lambda rank: rank.main.synchronize())
    assert not rankloom.run_sync(program).folded
    monkeypatch.setattr(folder, "SLOW_TASKS", 600)
    assert [each.launches for each in rankloom.run_sync(program).folded] == [8]


def test_a_run_that_is_too_large_in_full_says_why_it_is_not_folded(monkeypatch):
    monkeypatch.setattr("rankloom.scheduler.table.storage.MAX_TASKS", 2000)
    with pytest.raises(rankloom.UsageError, match="ring is not folded, since it has a finding of its own"):
        rankloom.run_sync(gathering(ring_that(lambda rank: True), (256,) * 40), detail="folded")


def calling(algorithm, topology):
    @rankloom.program(topology=topology, data=False, launches=1)
    async def program(rank):
        group = rank.group(range(rank.id // 4 * 4, rank.id // 4 * 4 + 4))
        buffer = rank.alloc(2**16)
        for step in range(6):
            rank.main.sleep(step % 2 * 7 * rank.id)
            group.all_reduce(buffer, algorithm=algorithm).wait()

    return program


@pytest.mark.parametrize("topology", ["h100:8", "a2:8"])
@pytest.mark.parametrize("format", ["xml", "json"])
def test_an_imported_file_is_folded_with_nothing_assumed(tmp_path, format, topology):
    path = tmp_path / "ring.xml"
    path.write_text(ring_all_reduce(4, proto="Simple").text)
    if format == "json":
        path = tmp_path / "ring.json"
        rankloom.export_sync("all_reduce/ring", topology="flat:4", count=2**16, in_place=True, output=path)
    (algorithm,) = find_algorithms({"all_reduce": str(path)}).values()
    full, folded = (rankloom.run_sync(calling(algorithm, topology), detail=each) for each in ("full", "folded"))
    assert folded.ok and folded.folded and folded.time_us == pytest.approx(full.time_us, rel=0.002)
    assert folded.coverage == full.coverage
    assert folded_like_full(lambda: calling(algorithm, topology)).folded


@pytest.mark.parametrize("staged", [False, True])
def test_a_send_is_folded_unless_it_has_memory_of_its_own(staged):
    @rankloom.executor("send_recv")
    async def send(rank):
        sender, receiver = rank.peer(0), rank.peer(1)
        if rank.id == sender.id:
            source = rank.alloc(rank.count) if staged else rank.scratch[: rank.count]
            rank.main.local_copy(source, rank.input)
            rank.channel(to=receiver, source=None).write(receiver.output, source)
        else:
            with rank.channel(to=None, source=sender):
                pass

    @rankloom.program(topology="flat:2", dtype="int32")
    async def program(rank):
        buffer, group = rank.alloc(64), rank.group()
        rank.main.memset(buffer, 0)
        (group.recv if rank.id else group.send)(buffer, 1 - rank.id, algorithm=send).wait()

    result = folded_like_full(lambda: program, rankloom.run_sync)
    assert result.ok and ("memory of its own" in why_in_full(result) if staged else result.folded)


def test_one_that_cannot_fit_is_refused_at_its_first_call():
    began = []

    @rankloom.program(topology="h100:4096", data=False, launches=1)
    async def program(rank):
        began.append(rank.id)
        rank.group().all_gather(rank.alloc(64 * rank.size), rank.alloc(64), algorithm=own_ring)

    with pytest.raises(rankloom.UsageError, match="too many to judge and fold"):
        rankloom.run_sync(program, detail="folded")
    assert began == [0]
