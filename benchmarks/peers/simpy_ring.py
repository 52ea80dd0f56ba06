"""A bare SimPy model of a ring all-reduce: `python simpy_ring.py RANKS` prints one JSON object.

One process per rank. In each of the 2(p-1) steps a rank tells its left neighbour that it is ready, waits for the
same from its right, sends a chunk (a timeout), tells its right, and waits for the chunk from its left.
The links are those of `flat:N`. There is no data, no link sharing and no record of tasks.
"""

import argparse
import json
import time
from collections.abc import Iterator

import simpy

LATENCY_US = 1.0
BYTES_PER_US = 100e3


def simulate(ranks: int, chunk_bytes: int) -> float:
    """The all-reduce's simulated time in µs."""
    env = simpy.Environment()
    transfer_us = LATENCY_US + chunk_bytes / BYTES_PER_US
    # One pending event per rank and signal. The handshake keeps a signal from coming before the last was taken.
    ready = [env.event() for _ in range(ranks)]
    data = [env.event() for _ in range(ranks)]

    def rank(me: int) -> Iterator[simpy.Event]:
        left, right = (me - 1) % ranks, (me + 1) % ranks
        for _ in range(2 * (ranks - 1)):
            ready[left].succeed()
            yield ready[me]
            ready[me] = env.event()
            yield env.timeout(transfer_us)
            data[right].succeed()
            yield data[me]
            data[me] = env.event()

    for me in range(ranks):
        env.process(rank(me))
    env.run()
    return env.now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=int)
    parser.add_argument("--chunk-bytes", type=int, default=4096, help="what one step sends")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run counts")
    options = parser.parse_args()
    simulate(8, options.chunk_bytes)
    seconds = []
    for _ in range(options.repeats):
        start = time.perf_counter()
        time_us = simulate(options.ranks, options.chunk_bytes)
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": min(seconds), "time_us": time_us}))


if __name__ == "__main__":
    main()
