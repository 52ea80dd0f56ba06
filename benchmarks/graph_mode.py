"""Executing a loaded operation again, beside `run` without data."""

import statistics
import time

import trio

import rankloom

CASES = [
    ("all_reduce/ring", "a3:8"),
    ("all_reduce/ring", "a3:64"),
    ("all_reduce/mesh", "a3:64"),
    ("all_reduce/nhr", "a3:64"),
    ("all_to_all/pairwise", "a3:64"),
    ("all_reduce/ring", "a3:256"),
]
COUNT, REPEATS, TARGET = 2**16, 15, 2


async def seconds(action):
    started = time.process_time()
    (await action()).raise_if_failed()
    return time.process_time() - started


async def compare(target, topology):
    async with rankloom.open_cluster(topology, data=False) as cluster:
        loaded = await cluster.load(target, count=COUNT)
        actions = loaded.execute, lambda: rankloom.run(target, topology=cluster.topology, count=COUNT, data=False)
        rounds = [[await seconds(action) for action in actions] for _ in range(1 + REPEATS)]
    execute_s, run_s = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"{target} on {topology}, {loaded.plan.tasks:,} tasks: execute {execute_s * 1e3:.2f} ms, "
        f"run without data {run_s * 1e3:.2f} ms, {run_s / execute_s:.1f}x as fast (target {TARGET}x)"
    )


if __name__ == "__main__":
    for case in CASES:
        trio.run(compare, *case)
