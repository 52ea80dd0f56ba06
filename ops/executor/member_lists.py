"""What all the ranks of a group would work out alike from its list of members, worked out once."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...devices.topology import Topology, renumbered
from .repeats import remember

_MOST_LISTS = 1024
#: A longer list is shortened in its name.
_MOST_SHOWN = 4


class Servers(NamedTuple):
    #: For each server that has any: its members, by their places in the list.
    members: list[list[int]]
    #: For each member: its server's place in `members`.
    homes: list[int]


class MemberLists:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        #: By a list's id. The list is kept too, so that no other can take that id.
        self._servers: dict[Hashable, tuple[Sequence[int], Servers]] = {}
        self._names: set[str] = set()
        self._subgroups: dict[tuple[int, ...], tuple[tuple[int, ...], str]] = {}

    def servers(self, members: Sequence[int]) -> Servers:
        if id(members) not in self._servers:
            homes = renumbered(self._topology.places[rank].server for rank in members)
            servers: list[list[int]] = [[] for _ in set(homes)]
            for member, home in enumerate(homes):
                servers[home].append(member)
            remember(self._servers, id(members), (members, Servers(servers, homes)), _MOST_LISTS)
        return self._servers[id(members)][1]

    def subgroup(self, members: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
        """The one copy of a list of members, and a name that no other list has."""
        if members not in self._subgroups:
            shown = members if len(members) <= _MOST_SHOWN else (*members[:2], "…", members[-1])
            name = f"sub-group {','.join(map(str, shown))}"
            taken = len(members) > _MOST_SHOWN and name in self._names
            self._names.add(name)
            self._subgroups[members] = members, f"{name} #{len(self._subgroups)}" if taken else name
        return self._subgroups[members]
