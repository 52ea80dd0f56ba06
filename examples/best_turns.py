"""Finds the best number of turns for AllGatherAdd: `python examples/best_turns.py [TOPOLOGY]`.

More turns hide more of the add under the transfer, and each pays for its own latency and flags.
"""

import sys

import rankloom

SHAPE = {"rows": 4096, "columns": 4096}
TURNS = (1, 2, 4, 8, 16, 32, 64, 128)


def main(topology: str = "a3:2") -> int:
    times_us = {}
    for turns in TURNS:
        result = rankloom.run_sync("all_gather_add", topology=topology, params={**SHAPE, "turns": turns}, data=False)
        result.raise_if_failed()
        times_us[turns] = result.time_us
        print(f"turns {turns:3}: {result.time_us:8.1f} µs, {result.breakdown().hidden:4.0%} of transfer under the add")
    best = min(TURNS, key=times_us.__getitem__)
    print(f"best on {topology}: turns={best}, {times_us[1] / times_us[best]:.2f} times as fast as one turn")
    return best


if __name__ == "__main__":
    main(*sys.argv[1:2])
