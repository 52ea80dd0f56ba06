"""The built-in algorithms."""

import dataclasses
from collections.abc import Mapping

from ...devices.errors import unknown
from ..executor import Executor
from . import all_to_all, birs, mesh, ring

_BY_ALGORITHM: Mapping[str, tuple[Executor, ...]] = {
    "ring": (ring.all_reduce, ring.all_gather, ring.reduce_scatter),
    "double_ring": (ring.double_all_reduce,),
    "mesh": (mesh.all_reduce, mesh.all_gather, mesh.reduce_scatter, all_to_all.mesh),
    "pairwise": (all_to_all.pairwise,),
    "birs": (birs.reduce_scatter,),
}


def _by_collective() -> dict[str, dict[str, Executor]]:
    found: dict[str, dict[str, Executor]] = {}
    for algorithm, executors in _BY_ALGORITHM.items():
        for each in executors:
            collective = str(each.collective.name)
            found.setdefault(collective, {})[algorithm] = dataclasses.replace(each, name=f"{collective}/{algorithm}")
    return found


#: Collective, then algorithm.
ALGORITHMS: Mapping[str, Mapping[str, Executor]] = _by_collective()


def algorithm_named(collective: str, name: str) -> Executor:
    choices = ALGORITHMS.get(collective, {})
    if name not in choices:
        raise unknown(f"algorithm of {collective}", name, choices)
    return choices[name]
