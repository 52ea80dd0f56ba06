"""The built-in algorithms."""

from collections.abc import Mapping

from ...devices.errors import unknown
from ..executor import Executor
from . import ring

#: Collective, then algorithm.
ALGORITHMS: Mapping[str, Mapping[str, Executor]] = {
    "all_reduce": {"ring": ring.all_reduce},
    "all_gather": {"ring": ring.all_gather},
}


def algorithm_named(collective: str, name: str) -> Executor:
    choices = ALGORITHMS.get(collective, {})
    if name not in choices:
        raise unknown(f"algorithm of {collective}", name, choices)
    return choices[name]
