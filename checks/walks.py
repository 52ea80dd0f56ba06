"""Walks over a wait-for graph, whether its nodes are a run's tasks or a real job's ranks and operations."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Node = TypeVar("Node", bound=Hashable)


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]], seen: set[Node]) -> list[Node]:
    """The starts and all that they lead to, without passing through a node of `seen`. They are added to `seen`."""
    found, pending = [], list(starts)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            found.append(node)
            pending += neighbours(node)
    return found


def cycle_from(start: Node, following: Callable[[Node], Node], key: Callable[[Node], Any]) -> list[Node]:
    """The cycle that `start` leads into, where every node has one that follows it. Its least by `key` comes first."""
    places: dict[Node, int] = {}
    node = start
    while node not in places:
        places[node] = len(places)
        node = following(node)
    cycle = list(places)[places[node] :]
    first = cycle.index(min(cycle, key=key))
    return cycle[first:] + cycle[:first]
