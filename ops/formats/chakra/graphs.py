"""The dependencies among one rank's nodes. Ranks whose nodes are wired alike share one graph."""

import graphlib
import heapq
from collections.abc import Hashable, Sequence

import msgspec
import numpy as np

from ....devices.errors import UsageError
from ....scheduler.table.records import Ints
from .nodes import Node, Nodes, RankFile


class Graph(msgspec.Struct, eq=False):
    #: For each node, those that it follows.
    deps: list[tuple[int, ...]]
    #: The same as pairs: `later[i]` follows `earlier[i]`.
    earlier: Ints
    later: Ints
    #: By id, as far as the dependencies allow.
    order: Ints


def graphs_of(files: Sequence[RankFile], nodes: Nodes) -> list[Graph]:
    known: dict[Hashable, Graph] = {}
    graphs = []
    for file in files:
        # Some generators go on counting ids from one rank to the next.
        ids = nodes.rows["id"][file.numbers].view(np.uint64)
        offsets = ids - ids.min() if len(ids) else ids
        key = file.is_recorded, offsets.tobytes(), nodes.rows["wiring"][file.numbers].tobytes()
        if key not in known:
            known[key] = _graph(file, [nodes.objects[number] for number in file.numbers.tolist()])
        graphs.append(known[key])
    return graphs


def _graph(file: RankFile, nodes: list[Node]) -> Graph:
    deps = _dependencies(file, nodes)
    earlier = np.array([each for own in deps for each in own], np.int32)
    later = np.repeat(np.arange(len(deps), dtype=np.int32), list(map(len, deps)))
    ids = [node.id for node in nodes]
    is_in_order = ids == sorted(ids) and bool(np.all(earlier < later))
    order = range(len(ids)) if is_in_order else _order(file.name, ids, deps)
    return Graph(deps, earlier, later, np.array(order, np.int32))


def _dependencies(file: RankFile, nodes: list[Node]) -> list[tuple[int, ...]]:
    """In a trace converted from PyTorch, `ctrl_deps` name an operator's caller, which may be absent, or itself.

    The converter has put the order into `data_deps`, so only those count there.
    """
    places = {node.id: place for place, node in enumerate(nodes)}
    if len(places) < len(nodes):
        twice = next(node.id for place, node in enumerate(nodes) if places[node.id] != place)
        raise UsageError(f"{file.name} has two nodes with the id {twice}")
    deps = []
    for node in nodes:
        ids = node.data_deps if file.is_recorded else node.data_deps + node.ctrl_deps
        try:
            deps.append((places[ids[0]],) if len(ids) == 1 else tuple({places[id] for id in ids}))
        except KeyError as error:
            raise UsageError(
                f"{file.name}: node {node.id} {node.name!r} depends on node {error}, which the file lacks; "
                "is it cut off?"
            ) from None
    return deps


def _order(file: str, ids: list[int], deps: list[tuple[int, ...]]) -> list[int]:
    followers: list[list[int]] = [[] for _ in deps]
    for place, earlier in enumerate(deps):
        for each in earlier:
            followers[each].append(place)
    unmet, order = list(map(len, deps)), []
    ready = sorted((ids[place], place) for place, count in enumerate(unmet) if not count)
    while ready:
        order.append(heapq.heappop(ready)[1])
        for each in followers[order[-1]]:
            unmet[each] -= 1
            if not unmet[each]:
                heapq.heappush(ready, (ids[each], each))
    if len(order) < len(ids):
        try:
            graphlib.TopologicalSorter(dict(enumerate(deps))).prepare()
        except graphlib.CycleError as error:
            cycle = [ids[place] for place in error.args[1][1:]]
            raise UsageError(f"{file}: a cycle of dependencies, so these nodes never start: {cycle[:10]}") from None
    return order
