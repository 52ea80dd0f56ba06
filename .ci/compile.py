"""Compiles, in one process, what the tests need. Otherwise each of their processes compiles a share."""

import tempfile
from pathlib import Path

import rankloom

BUGS = Path(__file__).parents[1] / "examples" / "bugs"


def compile_for_the_tests(folder: Path) -> None:
    rankloom.run_sync("all_reduce/ring", topology="a3:4").write_report(folder / "report.html")
    rankloom.check_sync("all_reduce/ring", topology="a3:4", count=8).write_report(folder / "report.html")
    rankloom.run_sync("all_reduce/ring", topology="a3:4", faults=["kill:rank=1,us=5"])
    rankloom.check_sync(f"{BUGS}/birs_ready.py:broken", topology="a3:8")
    for example in ("wait_first", "early_read", "barrier_equal", "barrier_one_by_one"):
        rankloom.check_sync(f"{BUGS / example}.py:broken", topology="flat:3", count=8)
    rankloom.synth_sync("all_gather", topology="dgx1", size="1MiB")


with tempfile.TemporaryDirectory() as temporary:
    compile_for_the_tests(Path(temporary))
