"""What a folded collective could hide by having no tasks: values, writes to its input, and a device's limits."""

import sys
import types

import numpy as np
import pytest
from random_programs import own_ring

import rankloom


def kinds(result):
    return sorted(finding.kind for finding in result.findings)


def test_a_branch_on_a_sum_is_taken_as_in_full():
    @rankloom.program(topology="h100:8", launches=1)
    async def program(rank):
        overflowed, gradient = rank.alloc(1, "int32"), rank.alloc(64)
        rank.main.fill(overflowed, [1])
        rank.group().all_reduce(overflowed).wait()
        if (await rank.main.fetch(overflowed))[0] > 1 and rank.id:
            rank.group().all_reduce(gradient).wait()

    assert [kinds(rankloom.check_sync(program, detail=each)) for each in ("full", "folded")] == [["mismatch"]] * 2


def test_filled_values_pass_through_every_folded_collective_without_data():
    fetched = {}

    @rankloom.program(topology="a2:4", data=False, launches=1, dtype="int32")
    async def program(rank):
        group, small, large, other = rank.group(), rank.alloc(2), rank.alloc(8), rank.alloc(8)
        rank.main.fill(small, [rank.id, 10 * rank.id + 3])
        group.all_gather(large, small, algorithm=own_ring).wait()
        group.all_to_all(other, large).wait()
        group.reduce_scatter(small, other, "max").wait()
        group.all_reduce(other, op="avg").wait()
        if rank.id < 2:
            (group.recv(small, 0) if rank.id else group.send(small, 1)).wait()
        fetched[rank.id] = [(await rank.main.fetch(each)).tolist() for each in (small, large, other)]

    assert rankloom.run_sync(program, detail="full").ok
    expected = dict(fetched)
    result = rankloom.run_sync(program, detail="folded")
    assert result.ok and len(result.folded) == 5 and fetched == expected


def test_a_sum_with_an_unknown_term_is_not_known():
    @rankloom.program(topology="flat:4", data=False, launches=1)
    async def program(rank):
        loss = rank.alloc(1)
        if rank.id == 0:
            rank.main.fill(loss, [1.0])
        rank.group().all_reduce(loss).wait()
        if rank.id == 0:
            await rank.main.fetch(loss)

    with pytest.raises(rankloom.UsageError, match="only a run with data knows"):
        rankloom.run_sync(program, detail="folded")


@rankloom.executor("reduce_scatter")
async def sums_in_its_input(rank):
    me, p, n = rank.id, rank.size, rank.count
    left, right = rank.peer((me - 1) % p), rank.peer((me + 1) % p)
    for step in range(1, p):
        block = slice((me - step) % p * n, ((me - step) % p + 1) * n)
        rank.exchange(right.input[block], rank.input[block], to=right, source=left, reduce=True)


@rankloom.executor("all_gather")
async def borrows_its_input(rank):
    await own_ring(rank)
    for block in (0, rank.id):
        rank.main.local_copy(rank.input, rank.output[block * rank.count : (block + 1) * rank.count])


@pytest.mark.parametrize("algorithm", [sums_in_its_input, borrows_its_input])
def test_reading_an_input_that_an_algorithm_writes_is_a_race(algorithm):
    @rankloom.program(topology="flat:4", launches=1)
    async def program(rank):
        whole, apart = rank.alloc(256), rank.alloc(64)
        mine, other = (whole[block * 64 : (block + 1) * 64] for block in (rank.id, (rank.id + 2) % 4))
        if algorithm is sums_in_its_input:
            work, read = rank.group().reduce_scatter(mine, whole, algorithm=algorithm), other
        else:
            work, read = rank.group().all_gather(whole, apart, algorithm=algorithm), apart
        rank.main.compute(reads=[read])
        work.wait()

    assert [kinds(rankloom.check_sync(program, detail=each)) for each in ("full", "folded")] == [["race"]] * 2


@pytest.mark.parametrize(
    ("limit", "words"), [("max_streams", "streams"), ("max_notifies", "notifies"), ("max_tasks_per_stream", "tasks")]
)
def test_a_device_has_the_same_limits(limit, words):
    @rankloom.program(data=False, launches=1)
    async def program(rank):
        buffer = rank.alloc(1024)
        for step in range(12):
            rank.group(name=f"group {step % 4}").all_reduce(buffer, algorithm="mesh").wait()

    def run(most, detail):
        topology = {"like": "flat", "ranks": 8, "device": {limit: most}}
        return rankloom.run_sync(program, topology=topology, detail=detail)

    for detail in ("full", "folded"):
        with pytest.raises(rankloom.Unsupported, match=f"more than the 28 {words}"):
            run(28, detail)
    roomy = run(1000, "folded")
    assert roomy.folded and np.isclose(roomy.time_us, run(1000, "full").time_us)


@pytest.mark.parametrize("first", [2**21, 2**21 + 1])
def test_an_output_in_the_allocation_of_its_input_pays_for_being_unaligned(first):
    @rankloom.program(topology="a2:8", data=False, launches=1)
    async def program(rank):
        whole = rank.alloc(2**22)
        rank.group().all_reduce(whole[: 2**20], output=whole[first : first + 2**20], algorithm="ring").wait()

    full, folded = (rankloom.run_sync(program, detail=each) for each in ("full", "folded"))
    assert np.isclose(folded.time_us, full.time_us) and bool(folded.folded) == (first % 2 == 0)


def test_starting_over_leaves_alone_a_library_from_another_environment(monkeypatch):
    library = types.ModuleType("library")
    library.__file__, library.calls = "/other/lib/site-packages/library.py", []
    monkeypatch.setitem(sys.modules, "library", library)
    own_calls = []

    @rankloom.program(topology="flat:2", data=False, launches=1)
    async def program(rank):
        library.calls.append(rank.id)
        own_calls.append(rank.id)
        buffer = rank.alloc(1)
        rank.main.fill(buffer, [1.0])
        rank.group().all_reduce(buffer).wait()
        await rank.main.fetch(buffer)

    assert rankloom.run_sync(program, detail="folded").ok
    assert (own_calls, library.calls) == ([0, 1], [0, 1, 0, 1])
