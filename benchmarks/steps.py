"""Three training steps as the job grows: CPU seconds and peak memory of the whole command.

`steps.py large` adds 4,096 and 16,384 ranks, which take some minutes and several GB.
The first step also runs from Chakra files, and with `large` on 2,048 ranks too. If ASTRA_SIM names an ASTRA-sim binary
with the analytical network (AstraSim_Analytical_Congestion_Unaware, as of 518bd51), it runs on the same files.
`steps.py chakra` runs that part alone.
"""

import contextlib
import os
import runpy
import sys
import tempfile
from pathlib import Path

from figures import command_cost, figure
from peers import astra_sim

EXAMPLES = Path(__file__).parents[1] / "examples"
RANKLOOM = Path(sys.executable).with_name("rankloom")
BASE_RANKS = 512


def run(target, ranks, *options):
    return command_cost([RANKLOOM, "run", target, "--topology", f"h100:{ranks}", *options])


def growth(name, sizes):
    base = None
    for ranks in sizes:
        cost = run(EXAMPLES / f"{name}.py", ranks)
        beside, target = cost.verdict, ""
        if base and not cost.status:
            beside += (
                f"; {cost.seconds / base.seconds:.1f}x the time, {cost.gigabytes / base.gigabytes:.1f}x the memory"
            )
            target = f"at most {ranks // BASE_RANKS}x those of {BASE_RANKS}"
        if ranks == BASE_RANKS:
            base = cost
        figure(f"{name}, {ranks:,} H100s", str(cost), beside, target)


@contextlib.contextmanager
def chakra_files(ranks):
    with tempfile.TemporaryDirectory() as name:
        astra_sim.write_step(runpy.run_path(str(EXAMPLES / "training_step.py"))["training_step"], ranks, Path(name))
        yield Path(name)


def compile_for_chakra_files():
    with chakra_files(32) as folder:
        for action in ("run", "check"):
            command_cost([RANKLOOM, action, folder, "--topology", "h100:32"])


def from_chakra_files(ranks):
    with chakra_files(ranks) as folder:
        ours = run(folder, ranks)
        figure(f"training_step from Chakra files, {ranks:,} H100s", str(ours), ours.verdict)
        checked = command_cost([RANKLOOM, "check", folder, "--topology", f"h100:{ranks}"])
        figure("  check", str(checked), checked.output.partition(":")[0])
        if not (binary := os.environ.get("ASTRA_SIM")):
            return figure("  ASTRA-sim", "skipped", "ASTRA_SIM names no binary")
        theirs = command_cost(astra_sim.command(binary, ranks, folder))
        if (time_ms := astra_sim.step_ms(theirs.output, ranks)) is None:
            sys.exit(f"ASTRA-sim did not finish:\n{theirs.output[-1000:]}")
        beside = f"{time_ms:.1f} ms of virtual time; {theirs.seconds / ours.seconds:.1f}x Rankloom's CPU time"
        figure("  ASTRA-sim", str(theirs), beside, "10x" if ranks >= BASE_RANKS else "2x")


if __name__ == "__main__":
    run(EXAMPLES / "training_step.py", 32, "--detail", "folded", "--param", "layers=8")  # compiles, if need be
    for name in () if "chakra" in sys.argv[1:] else ("training_step", "fsdp_step", "moe_step"):
        growth(name, (64, BASE_RANKS, 4096, 16_384) if "large" in sys.argv[1:] else (64, BASE_RANKS))
    compile_for_chakra_files()
    for ranks in (64, BASE_RANKS, 2048) if "large" in sys.argv[1:] else (64, BASE_RANKS):
        from_chakra_files(ranks)
