"""Runs PyTorch scripts for the tests of torchrun."""

import importlib.util
import textwrap
from pathlib import Path

import pytest

from rankloom import torchrun_sync

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the extra `torch`")
ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = ROOT / "tests" / "jobs" / "torchrun" / "scripts"
_START = """\
import os, sys, torch, torch.distributed as dist
dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
rank, x = dist.get_rank(), torch.ones(8, device="cuda")
"""


def write_script(folder, body):
    """A script that has `rank` and a tensor `x` before its body."""
    path = folder / "script.py"
    path.write_text(_START + textwrap.dedent(body))
    return path


def run_script(folder, body, ranks=3, **options):
    return torchrun_sync(write_script(folder, body), nproc_per_node=ranks, **options)


def sources(finding):
    return [task.source for task in finding.tasks]
