"""Starts a script on simulated ranks."""

import ast
import dataclasses
import functools
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import psutil

from ...devices.errors import Unsupported, UsageError, require_extra
from ...devices.files import PathLike, read_bytes
from ...devices.lookup import load_topology, resized
from ...devices.topology import Topology
from ..common.blocking import block_on
from .options import MAX_PROCESSES, TorchrunOptions
from .processes import started

if TYPE_CHECKING:
    from ..common.results import RunResult

_MAX_SCRIPT_BYTES = 2**26
#: What a rank that does little comes to hold for itself, besides the pages that all share.
_LEAST_RANK_BYTES = 20 * 2**20


async def torchrun(script: PathLike, arguments: Sequence[object] = (), **options: Any) -> "RunResult":
    """Run an unchanged PyTorch script on simulated ranks. The options are those of `rankloom torchrun`."""
    return await torchrun_job(script, arguments, TorchrunOptions.read(options))


def torchrun_sync(script: PathLike, arguments: Sequence[object] = (), **options: Any) -> "RunResult":
    """`torchrun`, for code that is not async."""
    return block_on(functools.partial(torchrun, script, arguments, **options))


async def torchrun_job(
    script: PathLike,
    arguments: Sequence[object],
    options: TorchrunOptions,
    while_judging: AbstractContextManager[object] | None = None,
) -> "RunResult":
    """`while_judging` is entered once the script has ended."""
    require_extra("torchrun", "torch", "torch")
    if not hasattr(os, "fork"):
        raise Unsupported("torchrun forks its ranks, which this system cannot do")
    if isinstance(arguments, str):
        raise UsageError(f"arguments: expected a list of words, not {arguments!r}")
    script = os.fspath(script)
    if not options.module:
        _require_python(script)
    topology, ranks_per_node = _placement(options)
    with started(script, [str(each) for each in arguments], options, topology.size, ranks_per_node) as processes:
        from .verdict import run_and_judge  # slow to import, so it is done while the other process imports PyTorch

        return await run_and_judge(script, processes, topology, options, while_judging or nullcontext())


def _require_python(script: str) -> None:
    if not Path(script).is_file():
        raise UsageError(f"cannot read {script}: there is no such file")
    try:
        ast.parse(read_bytes(script, "a script", _MAX_SCRIPT_BYTES), script)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot run {script}: {type(error).__name__}: {error}") from None


def _placement(options: TorchrunOptions) -> tuple[Topology, int]:
    """The topology, with NCCL's way of matching messages; and the ranks on each node."""
    nodes, spec = int(options.nnodes or 1), options.topology
    ranks = nodes * int(options.nproc_per_node or 1)
    if spec is None or (options.nproc_per_node and isinstance(spec, str) and spec.isalnum()):
        spec = resized(spec or "flat", ranks)
    topology = load_topology(spec, options.soc)
    if options.nproc_per_node is None:
        nodes = int(options.nnodes or (len(topology.servers) if len(set(map(len, topology.servers))) == 1 else 1))
        ranks = topology.size // nodes * nodes
    if ranks != topology.size:
        raise UsageError(f"--nnodes and --nproc-per-node make {ranks} ranks, and {topology.name} has {topology.size}")
    if ranks > MAX_PROCESSES:
        raise Unsupported(f"each rank is a process, and {ranks:,} are more than the limit of {MAX_PROCESSES:,}")
    if ranks * _LEAST_RANK_BYTES > (free := psutil.virtual_memory().available):
        raise UsageError(f"each rank is a process, and {ranks:,} do not fit the {free / 2**30:.1f} GiB that are free")
    machine = msgspec.structs.replace(topology.machine, ignores_tags=True)
    return dataclasses.replace(topology, machine=machine), ranks // nodes
