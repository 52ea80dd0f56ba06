"""The algorithm that a machine's vendor library would choose."""

from ...devices.topology import Topology
from ..executor import Executor
from ..shape import Shape
from . import ALGORITHMS


def usual_algorithm(collective: str, topology: Topology, members: tuple[int, ...], shape: Shape) -> Executor:
    """For this call, among these ranks of the topology."""
    return next(iter(ALGORITHMS[collective].values()))
