"""Fault runs, each ending in the default timeout of 1,836 virtual seconds, with its diagnosis."""

import itertools
import time

import trio
from figures import figure

import rankloom

SPECS = [
    (rank, f"{kind}:rank={rank},task={task},nth={nth}")
    for (kind, task), rank, nth in itertools.product(
        (("fail", "write"), ("hang", "write"), ("drop", "record")), range(8), range(1, 14)
    )
]


async def runs_per_second(data):
    start = time.perf_counter()
    for rank, spec in SPECS:
        result = await rankloom.run("all_reduce/ring", topology="a2:8", faults=[spec], data=data)
        assert result.findings[0].culprit == rank and result.time_us > 1836e6
    return len(SPECS) / (time.perf_counter() - start)


if __name__ == "__main__":
    for data in (False, True):
        rate = max(trio.run(runs_per_second, data) for _ in range(3))
        figure(
            f"fault runs of an 8-rank ring, {'with' if data else 'without'} data", f"{rate:.0f} a second", target="500"
        )
