"""Registers Rankloom as a back end of `torch.distributed`, and has it serve whichever one the script asks for."""

import functools
import inspect
import os
import sys
import types
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.distributed_c10d as c10d

from ..records import NewGroup
from . import children, work
from .log import log
from .process_group import ProcessGroup
from .streams import Selection

_NAME = "rankloom"


def _create(options: Any, backend_options: Any) -> ProcessGroup:
    ranks = tuple(options.global_ranks_in_group)
    if list(ranks) != sorted(ranks):
        log.refuse(f"a group whose ranks are not in rising order, {list(ranks)}")
    if not ranks and (options.group_rank, options.group_size) != (log.rank, log.size):
        log.refuse(
            f"init_process_group with rank={options.group_rank} and world_size={options.group_size} "
            f"in the process that torchrun has started as rank {log.rank} of {log.size}"
        )
    children.note_process_group()
    name = options.group_id if ranks else "default"
    return ProcessGroup(options.store, options.group_rank, ranks or tuple(range(options.group_size)), name)


def _in_our_backend(make_group: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(make_group)

    def make(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        asked = given["backend"]
        if "hccl" in asked:
            Selection.kind = "npu"
        config = c10d.BackendConfig(asked)
        for name in set(config.get_device_backend_map().values()) - set(dist.Backend.backend_list):
            raise ValueError(f"unknown back end {name!r}")
        group, store = make_group(**given | {"backend": _NAME, "device_id": None})
        if isinstance(group, ProcessGroup):
            group.backend_name, group.backends = str(asked), dict(config.get_device_backend_map())
            group.bound_device_id = given.get("device_id")
            c10d._world.pg_map[group], c10d._world.pg_backend_config[group] = (asked, store), str(config)
            at_once = group.title == "default" or "gloo" in group.backends.values() or bool(group.bound_device_id)
            log.add(NewGroup(log.here(), group.members, group.title, at_once))
        return group, store

    return make


def _in_one_batch(start_each: Callable[[Sequence[Any]], list[Any]]) -> Callable[[Sequence[Any]], list[Any]]:
    """PyTorch batches messages only for the groups of its own C++ class."""

    @functools.wraps(start_each)
    def start_together(p2p_op_list: Sequence[Any]) -> list[Any]:
        c10d._check_p2p_op_list(p2p_op_list)
        group = p2p_op_list[0].group or c10d._get_default_group()
        group._start_coalescing()
        try:
            return start_each(p2p_op_list)
        finally:
            group._end_coalescing()

    return start_together


def _split_group(parent_pg: Any = None, split_ranks: Any = None, *arguments: Any, **keywords: Any) -> Any:
    parent = parent_pg or c10d._get_default_group()
    members = next((each for each in split_ranks if parent.rank() in each), None)
    if members is None:
        return None
    ranks = [dist.get_global_rank(parent, member) for member in members]
    return dist.new_group(ranks, use_local_synchronization=True, group_desc=keywords.get("group_desc"))


def _rendezvous(file: str, url: str, **keywords: Any) -> Iterator[tuple[dist.Store, int, int]]:
    """All ranks are on this computer, so they share a file, whatever address the script names."""
    query = dict(urllib.parse.parse_qsl(urllib.parse.urlparse(url).query))
    rank, size = (int(query.get(name.lower()) or os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
    yield dist.FileStore(file, -1), rank, size


class _NcclOptions:
    """Takes the settings of a library that is not there."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream, self.config = is_high_priority_stream, types.SimpleNamespace()


def install(store_file: str) -> None:
    dist.Backend.register_backend(_NAME, _create, extended_api=True, devices=["cpu"])
    dist.Backend.register_backend("hccl", _create, extended_api=True, devices=["npu"])
    c10d._new_process_group_helper = _in_our_backend(c10d._new_process_group_helper)
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
    for module in (dist, c10d, dist.device_mesh):
        module.split_group = _split_group
    dist.batch_isend_irecv = c10d.batch_isend_irecv = _in_one_batch(c10d.batch_isend_irecv)
    dist._register_builtin_comm_hook = log.refusing("DDP's hooks in C++; those of ddp_comm_hooks do the same")
    dist.is_nccl_available = dist.is_hccl_available = lambda: True
    dist.ProcessGroupNCCL = type("ProcessGroupNCCL", (), {"Options": _NcclOptions})
    torch.cuda.nccl.version = lambda: (2, 28, 0)
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    handlers["env"] = handlers["tcp"] = functools.partial(_rendezvous, store_file)
    work.install()


#: The operators through which C++ code reaches the calls that it does not look for in a Python group.
_METHODS = {"c10d::_allgather_base_": "all_gather_single", "c10d::_reduce_scatter_base_": "reduce_scatter_single"}


def call_operator(operator: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if operator.name() not in _METHODS:
        log.refuse(f"a direct call of the operator {operator.name()}")
    output, input, group, *rest = arguments
    options = [dist.ReduceOp.unbox(rest[0])] if "reduce" in operator.name() else []
    started = getattr(dist.ProcessGroup.unbox(group), _METHODS[operator.name()])(output, input, *options)
    work.Work.kept.add(started)
    return output, started.boxed()
