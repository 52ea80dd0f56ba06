"""A folder's files as one trace: a graph for each rank, and the members of each group."""

from typing import NamedTuple

import numpy as np

from ....checks.wording import ranks_phrase
from ....devices.errors import Unsupported, UsageError
from ....devices.topology import MAX_RANKS
from ....scheduler.table.records import Ints
from ..documents import RANK_FILE, Document, FolderFile
from .graphs import Graph, graphs_of
from .nodes import Nodes, RankFile, Reader, Work
from .process_groups import Members, ProcessGroups


class Trace(NamedTuple):
    nodes: Nodes
    #: These three are by rank. The last has the groups that its nodes name.
    files: list[RankFile]
    graphs: list[Graph]
    groups: list[dict[str, Members]]

    def works_of(self, rank: int) -> Ints:
        """For each of its nodes, a place in `nodes.works`."""
        return self.nodes.rows["work"][self.files[rank].numbers]


def read_trace(document: Document) -> Trace:
    reader, (prefix, found) = Reader(), _rank_files(document)
    files = [reader.read(file.read(), file.name) for file in found]
    nodes = reader.nodes()
    if not nodes.objects:
        raise _no_nodes(files[0])
    trace = Trace(nodes, files, graphs_of(files, nodes), [{} for _ in files])
    groups = ProcessGroups(document, prefix, files, nodes)
    for rank in range(len(files)):
        works, places = np.unique(trace.works_of(rank), return_index=True)
        for place, number in sorted(zip(places.tolist(), works.tolist(), strict=True)):
            if (work := nodes.works[number]).is_message:
                _require_peer(trace, rank, place, work)
            elif work.operation and work.group not in trace.groups[rank]:
                trace.groups[rank][work.group] = _members(trace, groups, rank, place, work.group)
    _require_nodes_of_members(trace)
    return trace


def _rank_files(document: Document) -> tuple[str, list[FolderFile]]:
    """Their prefix, and the files by rank."""
    named = [(match, file) for file in document.files if (match := RANK_FILE.fullmatch(file.base_name))]
    if len(prefixes := sorted({match["prefix"] for match, _ in named})) > 1:
        raise UsageError(f"{document.name} holds several traces ({', '.join(prefixes[:5])}); name one file of one")
    files: dict[int, FolderFile] = {}
    for match, file in named:
        if match["rank"] is None or int(match["rank"]) >= MAX_RANKS:
            raise UsageError(f"{file.name}: only its name gives a Chakra file's rank, so call it PREFIX.RANK.et")
        if (other := files.setdefault(int(match["rank"]), file)) is not file:
            raise UsageError(f"{document.name} has two files for rank {match['rank']}: {other.name} and {file.name}")
    if missing := [rank for rank in range(max(files)) if rank not in files]:
        raise UsageError(f"{document.name} is missing {ranks_phrase(missing)}: no {prefixes[0]}.{missing[0]}.et")
    return prefixes[0], [files[rank] for rank in range(len(files))]


def _node(trace: Trace, rank: int, place: int) -> str:
    return f"{trace.files[rank].name}: {trace.nodes.objects[trace.files[rank].numbers[place]]}"


def _members(trace: Trace, groups: ProcessGroups, rank: int, place: int, name: str) -> Members:
    if (members := groups.members(rank, name)) is None:
        node = trace.nodes.objects[trace.files[rank].numbers[place]]
        raise UsageError(
            f"{trace.files[rank].name}: node {node.id} {node.name!r} names the unknown group {name!r}; "
            f'put its ranks in a file groups.json beside the trace, as {{"{name}": [0, 1]}}'
        )
    if rank not in members:
        raise UsageError(f"{_node(trace, rank, place)}, but rank {rank} is not in that group")
    return members


def _require_peer(trace: Trace, rank: int, place: int, work: Work) -> None:
    own = work.src if work.operation == "send" else work.dst
    if own not in (rank, None):
        raise UsageError(f"{_node(trace, rank, place)}, is marked as rank {own}'s, and this is the file of rank {rank}")
    if work.peer >= len(trace.files):
        raise UsageError(f"{_node(trace, rank, place)}, but the file of rank {work.peer} is missing")
    if work.peer == rank:
        raise Unsupported(f"{_node(trace, rank, place)}, and a message to oneself is not supported")
    if not len(trace.files[work.peer].numbers):
        raise _no_nodes(trace.files[work.peer])


def _require_nodes_of_members(trace: Trace) -> None:
    """A file without nodes is that of an idle rank, unless another rank counts on it."""
    if idle := {rank for rank, file in enumerate(trace.files) if not len(file.numbers)}:
        for members in dict.fromkeys(members for own in trace.groups for members in own.values()):
            if needed := idle.intersection(members):
                raise _no_nodes(trace.files[min(needed)])


def _no_nodes(file: RankFile) -> UsageError:
    return UsageError(f"{file.name} has no nodes: it is cut off, or is not a Chakra trace")
