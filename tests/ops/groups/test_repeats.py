"""A built-in algorithm's later launches come from a template. They must be the tasks that it would have queued."""

import dataclasses
import random

import numpy as np
import pytest

import rankloom
from rankloom.ops.algorithms import ALGORITHMS
from rankloom.ops.executor import forecast
from rankloom.scheduler.table import storage

COUNT, RANKS = 96, 4


def random_program(seed, repeatable):
    """The same few shapes again and again, on buffers that lie apart, side by side, or in place."""

    @rankloom.program
    async def program(rank):
        chance, group, whole = random.Random(seed), rank.group(), RANKS * COUNT
        pools = [rank.alloc(3 * whole) for _ in range(2)]
        for pool in pools:
            rank.main.fill(pool, np.arange(len(pool)) % 5 + rank.id)
        for _ in range(24):
            name = chance.choice(["all_reduce", "all_gather", "reduce_scatter"])
            algorithm = ALGORITHMS[name][chance.choice(["ring", "mesh", "nhr"])]
            how = {"algorithm": dataclasses.replace(algorithm, repeatable=repeatable)}
            one, other = (chance.choice(pools)[chance.randrange(3) * whole :][:whole] for _ in range(2))
            own = other[rank.id * COUNT :][:COUNT]
            if name == "all_reduce":
                group.all_reduce(one, "max", output=other, **how).wait()
            elif name == "all_gather":
                group.all_gather(one, own, **how).wait()
            else:
                group.reduce_scatter(own, one, "max", **how).wait()

    return program


@pytest.mark.parametrize("seed", range(4))
async def test_repeated_calls_queue_what_the_algorithm_would(seed):
    kept, anew = [await rankloom.run(random_program(seed, each), topology=f"a3:{RANKS}") for each in (True, False)]
    assert kept.ok and anew.ok
    assert kept.execution.rows.tolist() == anew.execution.rows.tolist()
    assert kept.execution.table.touches.tolist() == anew.execution.table.touches.tolist()


@pytest.mark.parametrize(("repeatable", "runs"), [(True, 1), (False, 5)])
async def test_only_a_repeatable_executor_is_run_once(repeatable, runs):
    ran = []

    @rankloom.executor("all_reduce")
    async def counting(rank):
        ran.append(rank.id)
        await ALGORITHMS["all_reduce"]["ring"](rank)

    assert not counting.repeatable
    algorithm = dataclasses.replace(counting, repeatable=repeatable)

    @rankloom.program
    async def program(rank):
        for _ in range(5):
            rank.group().all_reduce(rank.alloc(COUNT), algorithm=algorithm).wait()

    assert (await rankloom.run(program, topology="flat:2")).ok
    assert ran.count(0) == ran.count(1) == runs


@pytest.fixture
def low_limit(monkeypatch):
    for module in (forecast, storage):
        monkeypatch.setattr(module, "MAX_TASKS", 40_000)


def busy_program(started, size, calls):
    @rankloom.program(data=False)
    async def program(rank):
        started.append(rank.id)
        first = rank.id - rank.id % size
        group, buffer = rank.group(range(first, first + size)), rank.alloc(1024)
        for _ in range(calls(rank.id)):
            group.all_reduce(buffer, algorithm="ring").wait()

    return program


async def test_a_program_past_the_task_limit_is_refused_before_most_ranks_have_run(low_limit):
    started = []
    with pytest.raises(rankloom.UsageError, match="the limit is 40,000"):
        await rankloom.run(busy_program(started, 8, lambda rank: 2), topology="flat:1024")
    assert len(started) < 200


async def test_a_group_that_passes_the_task_limit_gives_one_message(low_limit):
    with pytest.raises(rankloom.UsageError, match="the limit is 40,000"):
        await rankloom.run(busy_program([], 64, lambda rank: 3), topology="flat:64")


async def test_busy_first_ranks_do_not_stand_for_the_rest(low_limit):
    program = busy_program([], 2, lambda rank: 400 if rank < 2 else 0)
    assert (await rankloom.run(program, topology="flat:512")).ok


async def test_a_rank_that_would_queue_for_minutes_is_cut_short():
    started = []
    with pytest.raises(rankloom.UsageError, match="more than 50,000 tasks on each of 2,048 ranks"):
        await rankloom.run(busy_program(started, 8, lambda rank: 10**9), topology="flat:2048")
    assert started == [0, 1024, 2047]


async def test_a_program_whose_first_rank_alone_is_busy_runs_whole():
    started = []

    @rankloom.program(data=False)
    async def program(rank):
        started.append(rank.id)
        for _ in range(1 if rank.id else 60_000):
            rank.main.sleep(1)

    result = await rankloom.run(program, topology="flat:2048")
    assert result.ok and result.time_us >= 60_000 and started == list(range(2048))


async def test_tasks_that_the_memory_cannot_hold_are_refused_early(monkeypatch):
    monkeypatch.setattr(forecast, "free_bytes", lambda: 2**27)
    with pytest.raises(rankloom.UsageError, match=r"0\.1 GiB are free"):
        await rankloom.run(busy_program([], 8, lambda rank: 2000), topology="flat:2048")
