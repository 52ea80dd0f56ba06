"""open_cluster."""

from contextlib import AbstractAsyncContextManager

from ..devices.files import PathLike
from ..devices.lookup import load_topology
from ..devices.topology import Topology
from ..scheduler.timeline import DEFAULT_TIMEOUT_S
from .workbench import Workbench


class OpenCluster(Workbench):
    """The long-lived scheduler, for many operations, groups and hand-made streams."""


def open_cluster(
    topology: PathLike | Topology = "flat:8",
    *,
    soc: str | None = None,
    data: bool = True,
    seed: int = 0,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> AbstractAsyncContextManager[OpenCluster]:
    """`async with open_cluster("a3:16") as cluster:`."""
    return OpenCluster.open(load_topology(topology, soc), data=data, seed=seed, timeout_s=timeout_s)
