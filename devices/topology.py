"""Ranks placed on a machine."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .errors import UsageError
from .machine import Level, Machine

MAX_RANKS = 131_072


def require_rank_count(ranks: int) -> None:
    if not 1 <= ranks <= MAX_RANKS:
        raise UsageError(f"a topology has from 1 to {MAX_RANKS:,} ranks, not {ranks:,}")


class Place(NamedTuple):
    super_pod: int
    server: int
    device: int


@dataclass(frozen=True, eq=False)
class Topology:
    name: str
    machine: Machine
    places: tuple[Place, ...]

    @classmethod
    def filled(cls, machine: Machine, ranks: int, name: str | None = None) -> "Topology":
        """`ranks` ranks that fill the machine's servers in order."""
        require_rank_count(ranks)
        if machine.graph_level and not machine.repeats_graph and ranks > machine.graph_devices:
            raise UsageError(f"the links of {machine.name!r} join {machine.graph_devices:,} ranks, not {ranks:,}")
        per_server, per_pod = machine.ranks_per_server or ranks, machine.servers_per_super_pod or ranks
        places = (Place(rank // per_server // per_pod, *divmod(rank, per_server)) for rank in range(ranks))
        return cls(name or f"{machine.name}:{ranks}", machine, tuple(places))

    @property
    def size(self) -> int:
        return len(self.places)

    @functools.cached_property
    def servers(self) -> tuple[tuple[int, ...], ...]:
        """The ranks of each server. Servers are numbered from 0 in the order of their lowest rank."""
        members: dict[int, list[int]] = {}
        for rank, place in enumerate(self.places):
            members.setdefault(place.server, []).append(rank)
        return tuple(map(tuple, members.values()))

    @functools.cached_property
    def domains(self) -> tuple[int, ...]:
        """Each rank's NVLink domain: the ranks that it reaches without RDMA. It is a server, or a rack of NVL72."""
        direct = [level for level in self.machine.levels if level.transport != "RDMA"]
        return tuple(self.groups(direct[-1]) if direct else (place.server for place in self.places))

    def groups(self, level: Level) -> list[int]:
        """Each rank's group at a level, as small numbers."""

        def key(place: Place) -> object:
            if isinstance(level.within, int):
                return place.server, place.device // level.within
            return {"server": place.server, "super_pod": place.super_pod, "cluster": 0}[level.within]

        return renumbered(map(key, self.places))


def renumbered(keys: Iterable[object]) -> list[int]:
    """Each key as a number from 0, in the order in which the keys first appear."""
    numbers: dict[object, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
