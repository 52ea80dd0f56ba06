"""The options of torchrun. Importing this loads no NumPy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..common import values
from ..common.options import Options, detail_option, option, shared_option

MAX_PROCESSES = 1024


def _processes(value: Any) -> int | None:
    """torchrun's words for "as many as there are devices" leave it to the topology."""
    return None if value in ("auto", "gpu", "cpu", "xpu", "npu") else values.whole(1, MAX_PROCESSES)(value)


def _nodes(value: Any) -> int:
    """Of an elastic range, such as 2:4, the most."""
    return values.whole(1, MAX_PROCESSES)(value.rpartition(":")[2] if isinstance(value, str) else value)


@dataclass(frozen=True, kw_only=True)
class TorchrunOptions(Options):
    nproc_per_node: int | str | None = option(
        None,
        "ranks on each node (as the topology has, or else 1)",
        _processes,
        flag="--nproc-per-node --nproc_per_node",
    )
    nnodes: int | str | None = option(None, "nodes, all of which are simulated here (1)", _nodes)
    module: bool = option(False, "the script is a module, as for python -m", values.truth, "flag", flag="-m --module")
    master_port: int | None = option(
        None, "what the script finds in MASTER_PORT (29500)", values.whole(0, 65535), flag="--master-port --master_port"
    )
    topology: Any = option(
        None, "a preset, such as h100 or a3 (see `list`), or a file (flat)", values.anything, path=True
    )
    soc: str | None = shared_option("soc")
    algorithms: Mapping[str, Any] | None = shared_option("algorithms")
    detail: str = detail_option()
    faults: Iterable[Any] = shared_option("faults")
    timeout_s: float | None = shared_option("timeout_s")
    seed: int | None = option(
        None,
        "seeds the generators that the script does not; other than 0, it also skews ranks and jitters tasks (0)",
        values.whole(),
    )
    check_buffers: bool = option(
        True, "let ranks pass their tensors to like calls in any order", values.truth, "flag", flag="--any-buffer-order"
    )
