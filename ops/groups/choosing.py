"""What `algorithm=` means."""

from collections.abc import Mapping
from typing import Any

from ...devices.errors import UsageError
from ..algorithms import algorithm_named
from ..executor.executor import Executor

#: Shared by millions of calls, none of which changes it.
NO_PARAMETERS: dict[str, Any] = {}


def require_serves(executor: Executor, collective: str, ranks: int) -> None:
    """One that claims nothing will do: the call holds it to the collective."""
    if executor.defaults.get("sized") is False:
        raise UsageError(f"{executor.name} is a program, so it cannot be the algorithm of an operation")
    if executor.collective.name not in (collective, None):
        raise UsageError(f"{executor.name} claims {executor.collective.name}, so it cannot serve {collective}")
    if executor.ranks not in (ranks, None):
        raise UsageError(f"{executor.name} is for {executor.ranks} ranks, and the operation has {ranks}")


def algorithm_for(
    collective: str, algorithm: object, params: Mapping[str, Any] | None, ranks: int
) -> tuple[Executor | None, dict[str, Any]]:
    """The executor and its parameters. None stands for the machine's usual algorithm."""
    if params is not None and not isinstance(params, Mapping):
        raise UsageError(f"params takes a mapping of names to values, not {params!r}")
    if algorithm is None:
        if params:
            raise UsageError("params are for an algorithm; name one with algorithm=")
        return None, NO_PARAMETERS
    if isinstance(algorithm, str):
        name = algorithm.strip().lower().replace("-", "_").removeprefix(f"{collective}/")
        if name == "auto":
            raise UsageError(f"a program names its algorithms; `rankloom run {collective}/auto` shows the fastest")
        algorithm = algorithm_named(collective, name)
    if not isinstance(algorithm, Executor):
        hint = "; put @rankloom.executor(...) above it" if callable(algorithm) else ""
        raise UsageError(
            f"algorithm takes a name or an executor, not {getattr(algorithm, '__name__', algorithm)!r}{hint}"
        )
    require_serves(algorithm, collective, ranks)
    return algorithm, algorithm.bind(params or {})
