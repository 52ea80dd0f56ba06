"""Whole programs: functions of a rank that allocate, compute, and call the collectives of groups."""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, overload

from ...devices.errors import UsageError, unknown
from ...devices.memory import require_memory
from ...scheduler.table.handles import Buffer
from ..collectives.regular import NO_CLAIM
from ..executor.executor import Body, Executor
from ..executor.rank import Rank
from .calls import Work
from .dispatch import Dispatcher
from .group import Group
from .judging import judge
from .members import members_of

_DEFAULTS = ("topology", "count", "dtype", "scratch_bytes", "launches", "data")


class ProgramRank(Rank):
    """A `Rank` that also has groups."""

    def __init__(self, rank: Rank, dispatcher: Dispatcher) -> None:
        super().__init__(rank.collective_launch, rank, rank.collective_launch.peers, rank.members)
        self._dispatcher = dispatcher
        self._works: list[Work] = []
        self._uses = dict[object, int]()

    def alloc(self, count: int, dtype: object = None, name: str = "buffer") -> Buffer:
        """New, poisoned memory on this rank. Without data it costs nothing. A name used before gets a number."""
        site = self.main.table.sites[self.main.table.here()]
        uses = self._uses
        uses[name], uses[site] = uses.get(name, 0) + 1, uses.get(site, 0) + 1
        buffer = super().alloc(count, dtype, name if uses[name] == 1 else sys.intern(f"{name}#{uses[name]}"))
        self._dispatcher.note_origin(buffer.region.id, (site, uses[site]))
        if self.main.cluster.memory:
            self._dispatcher.allocated_bytes += buffer.size_bytes
            require_memory(self._dispatcher.allocated_bytes)
        return buffer

    def group(
        self, ranks: Iterable[int] | None = None, name: str | None = None, *, check_buffers: bool = True
    ) -> Group:
        """The group of these ranks (all, unless given), this one among them. Only its members need make it.

        The same ranks and name give the same group. Another name gives another, whose operations run beside these.
        Unless `check_buffers` is off, ranks that pass the same allocations in different orders are a `mismatch`.
        """
        members = members_of(ranks, self.size)
        if self.id not in members:
            raise UsageError(f"rank {self.id} is not among the ranks of this group; make a group on its members only")
        return Group(self._dispatcher, self.main, members, name, self._works, check_buffers, self.resources)

    def join_all(self, site: int) -> None:
        for work in self._works:
            work.join(site, self.main)


class Program(Executor):
    """A launch of it ends when all the operations that it issued have."""

    def __call__(self, rank: Rank, /, **params: Any) -> Awaitable[None]:
        launcher = rank.launcher
        if not rank.collective_launch.borrowed or rank.members is not rank.collective_launch.operation.ranks:
            raise UsageError(f"{self.name} is a program, so it cannot be a step of an executor")
        dispatcher = launcher.state(Dispatcher)
        if dispatcher.run != launcher.runs:
            dispatcher.start_run(rank.scratch.size_bytes)
            launcher.judges.append(functools.partial(judge, dispatcher))
        return self._run(ProgramRank(rank, dispatcher), params)

    async def _run(self, rank: ProgramRank, params: dict[str, Any]) -> None:
        try:
            await self.body(rank, **params)
        finally:
            rank.launcher.state(Dispatcher).pause()
        rank.join_all(self.definition(rank.main.table.sites))


@overload
def program(body: Body, /) -> Executor: ...
@overload
def program(**defaults: Any) -> Callable[[Body], Executor]: ...
def program(body: Body | None = None, /, **defaults: Any) -> Executor | Callable[[Body], Executor]:
    """Make an async function of a `ProgramRank` a target. Each operation in it is held to its collective.

    `@program(topology="a3:64", data=False)` gives it defaults: topology, count, dtype, scratch_bytes, launches, data.
    """
    for name in sorted(defaults.keys() - set(_DEFAULTS)):
        raise unknown("default of a program", name, _DEFAULTS)

    def decorate(body: Body) -> Executor:
        name = getattr(body, "__name__", "program")
        if not inspect.iscoroutinefunction(body) or not inspect.signature(body).parameters:
            raise UsageError(
                f"a program is an async function of a rank, under @rankloom.program: async def {name}(rank)"
            )
        notes = () if defaults.get("data", True) else ("this program runs without data",)
        return Program(body, NO_CLAIM, name, defaults={**defaults, "sized": False}, notes=notes)

    return decorate if body is None else decorate(body)
