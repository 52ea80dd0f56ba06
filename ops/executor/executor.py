"""An executor: the function that one rank runs, and what it claims."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...devices.errors import UsageError, unknown
from ...devices.units import TRUTHS, parse_size
from ...scheduler.table.sites import Site, Sites
from ..collectives.regular import NO_CLAIM, collective_named
from ..collectives.shape import Collective
from .launch import CollectiveLaunch
from .rank import Rank

Body = Callable[..., Awaitable[None]]


@dataclass(frozen=True, eq=False)
class Executor:
    """Calling it runs its body, so that one executor can be a step of another."""

    body: Body
    collective: Collective
    name: str
    #: The one number of ranks that it serves, if it is an imported program.
    ranks: int | None = None
    #: Values for options that the caller leaves unset: count, dtype, op, root, in_place, scratch_bytes, launches.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Things that a report should say about it.
    notes: tuple[str, ...] = ()
    #: Where an imported program says that it was defined.
    site: Site | None = None
    #: Whether its tasks follow from the shape and the buffers alone, so that a later launch can repeat the first's.
    repeatable: bool = False

    def __call__(self, rank: Rank, /, **params: Any) -> Awaitable[None]:
        return self.body(rank, **params)

    def run_member(self, launch: CollectiveLaunch, id: int) -> Awaitable[None]:
        return self(Rank(launch, launch.peers[id], launch.peers, launch.operation.ranks), **launch.shape.params)

    def definition(self, sites: Sites) -> int:
        """The line at which it is defined."""
        if self.site:
            return sites.of_list(self._sites)
        code = getattr(self.body, "__code__", None)
        return sites.of_code(code) if code and self.ranks is None else sites.of_file(self.name, 0)

    @functools.cached_property
    def _sites(self) -> list[Site]:
        return [self.site] if self.site else []

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.body).parameters.items())[1:])

    def bind(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Check parameters against the body's keyword arguments, and read those given as text."""
        named = {name: each for name, each in self.parameters.items() if each.kind != each.VAR_KEYWORD}
        for name in params:
            if name not in named and len(named) == len(self.parameters):
                raise unknown(f"parameter of {self.name}", name, named)
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in params:
                raise UsageError(f"{self.name} needs a value for its parameter {name!r}: --param {name}=...")
        return {name: _read(name, value, named.get(name)) for name, value in params.items()}


def _read(name: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    """Text stays text for a parameter that is text; otherwise it is a truth value, a number, a size or a list."""
    default = parameter.default if parameter else None
    hint = parameter.annotation if parameter else None
    if not isinstance(value, str) or isinstance(default, str) or hint in (str, "str"):
        return value
    if isinstance(default, tuple | list):
        return type(default)(_read(name, each.strip(), None) for each in value.split(",") if each.strip())
    if value.lower() in TRUTHS:
        return TRUTHS[value.lower()]
    for reader in (int, float, parse_size):
        try:
            number = reader(value)
        except ValueError:
            continue
        if type(default) is not int or number % 1 == 0:
            return int(number) if type(default) is int else number
    if isinstance(default, int | float) or hint in (int, float, "int", "float"):
        wanted = "whole number" if type(default) is int else "number"
        raise UsageError(f"parameter {name} takes a {wanted}, not {value!r}")
    return value


def executor(claim: str | Collective | None = None) -> Callable[[Body], Executor]:
    """Make an async function of a `Rank` a target. `run` and `check` hold it to the collective that it claims."""
    if callable(claim):
        raise UsageError('write @rankloom.executor("all_reduce"), or @rankloom.executor() to claim nothing')
    collective = NO_CLAIM if claim is None else claim if isinstance(claim, Collective) else collective_named(claim)

    def decorate(body: Body) -> Executor:
        name = getattr(body, "__name__", "executor")
        if not inspect.iscoroutinefunction(body) or not inspect.signature(body).parameters:
            raise UsageError(f"an executor is an async function of a rank: async def {name}(rank)")
        return Executor(body, collective, name)

    return decorate
