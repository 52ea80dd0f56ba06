"""Whole jobs and single collectives at real sizes: CPU seconds and peak memory of the whole command.

`scale.py large` adds the rows of 16,384 ranks, which take some minutes and 4 GB.
"""

import sys
from pathlib import Path

from figures import command_cost, figure

from rankloom.devices.lookup import PRESETS

STEP = Path(__file__).parents[1] / "examples" / "training_step.py"


def measure(what, line, target):
    cost = command_cost([Path(sys.executable).with_name("rankloom"), "run", *line.split()])
    figure(what, str(cost), cost.verdict, target)


def step(ranks, target):
    measure(f"training step, {ranks:,} H100s", f"{STEP} --topology h100:{ranks}", target)


def bare(topology, target):
    for collective in ("all_reduce", "all_gather", "all_to_all"):
        line = f"{collective} --size 1GiB --no-data --topology {topology}"
        measure(f"{collective} of 1 GiB, {topology}", line, target)


if __name__ == "__main__":
    measure("compiling, if need be", f"{STEP} --topology h100:32 --detail folded --param layers=8", "")
    step(512, "2 s, 0.4 GB")
    step(2048, "8 s, 1 GB")
    line = "--size 1GiB --no-data --topology"
    measure("hierarchical all-reduce of 1 GiB, 8,192 H100s", f"all_reduce/hierarchical {line} h100:8192", "2 s, 0.5 GB")
    if "large" in sys.argv[1:]:
        step(16_384, "60 s, 4 GB")
        for machine in PRESETS:
            bare("torus:32x32x16" if machine == "torus" else f"{machine}:16384", "5 s, 1 GB")
        bare("h100:16384,servers_per_leaf=32,oversubscription=4", "5 s, 1 GB")
        bare("a3:131072", "40 s, 8 GB")
