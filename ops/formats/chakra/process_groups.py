"""The members of a trace's groups, from JSON files beside it and from its process_group:init nodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ....checks.wording import ranks_phrase
from ....devices.errors import UsageError
from ....devices.files import as_text
from ....devices.topology import MAX_RANKS
from ...groups.members import members_of
from ..documents import JSON_FILE, Document, FolderFile
from .nodes import WORLD, Nodes, RankFile

Members = tuple[int, ...]


class _Group(NamedTuple):
    members: Members
    #: Where it is defined.
    source: str


class _ProcessGroup(msgspec.Struct):
    """As PyTorch records it. It lists no ranks for a group of all."""

    pg_name: str | int
    ranks: list[int]
    group_size: int = 0


class ProcessGroups:
    """A rank's own definition of a name comes first, since PyTorch may give the parts of a split group one name."""

    def __init__(self, document: Document, prefix: str, files: Sequence[RankFile], nodes: Nodes) -> None:
        self._trace_name, self._world = document.name, members_of(None, len(files))
        self._interned = {tuple(self._world): self._world}
        self._in_files = {WORLD: _Group(self._world, "Chakra, where it is every rank")}
        used = {work.group for work in nodes.works}
        for file, table in _tables(document.files, prefix):
            for name, ranks in table.items():
                if name in used or name.isdecimal():
                    self._in_files.setdefault(name, self._group(file.name, name, ranks))
        #: What each rank's own nodes define, and what the lowest rank that defines a name has for it.
        self._own: list[Mapping[str, _Group]] = [{}] * len(files)
        self._in_nodes: dict[str, _Group] = {}
        if nodes.definitions:
            self._read_nodes(files, nodes)

    def members(self, rank: int, name: str) -> Members | None:
        group = self._own[rank].get(name) or self._in_files.get(name) or self._in_nodes.get(name)
        return group.members if group else None

    def _read_nodes(self, files: Sequence[RankFile], nodes: Nodes) -> None:
        is_defining = np.zeros(len(nodes.objects), bool)
        is_defining[list(nodes.definitions)] = True
        known: dict[tuple[bytes, ...], dict[str, _Group]] = {}
        for rank, file in enumerate(files):
            texts = tuple(nodes.definitions[number] for number in file.numbers[is_defining[file.numbers]].tolist())
            if texts not in known:
                known[texts] = {name: group for text in texts if text for name, group in self._parsed(text, file.name)}
                for name, group in known[texts].items():
                    self._in_nodes.setdefault(name, group)
            self._own[rank] = known[texts]

    def _parsed(self, text: bytes, file: str) -> Iterator[tuple[str, _Group]]:
        try:
            groups = msgspec.json.decode(text, type=list[_ProcessGroup])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{file}: cannot read the groups of process_group:init: {error}") from None
        for group in groups:
            size = min(max(group.group_size, len(self._world)), MAX_RANKS)
            yield str(group.pg_name), self._group(file, str(group.pg_name), group.ranks or range(size))

    def _group(self, source: str, name: str, ranks: Sequence[int]) -> _Group:
        members = tuple(sorted(ranks)) or self._world
        if members[0] < 0 or len(set(members)) < len(members):
            raise UsageError(f"{source}: group {name!r} must list different ranks, from 0")
        if missing := [rank for rank in members if rank >= len(self._world)]:
            raise UsageError(f"{self._trace_name} is missing {ranks_phrase(missing)}, of group {name!r} in {source}")
        if (other := self._in_files.get(name)) and other.members != members:
            raise UsageError(f"group {name!r} has other ranks in {source} than in {other.source}")
        if members not in self._interned:
            self._interned[members] = members_of(members, len(self._world))
        return _Group(self._interned[members], source)


def _tables(files: Sequence[FolderFile], prefix: str) -> list[tuple[FolderFile, dict[str, list[int]]]]:
    """PREFIX.json alone, if it is a table of groups. Or else all that are: ASTRA-sim's other settings are JSON too."""
    named = [(match["prefix"] == prefix, file) for file in files if (match := JSON_FILE.fullmatch(file.base_name))]
    if own := [(file, table) for is_own, file in named if is_own and (table := _table(file, must_be_json=True))]:
        return own
    return [(file, table) for is_own, file in named if not is_own and (table := _table(file, must_be_json=False))]


def _table(file: FolderFile, *, must_be_json: bool) -> dict[str, list[int]] | None:
    """None if it is something else, unless its name says that it has groups."""
    try:
        return msgspec.json.decode(as_text(file.read(), file.name), type=dict[str, list[int]])
    except (UsageError, msgspec.DecodeError) as error:
        if "group" in file.base_name.lower() or (must_be_json and not isinstance(error, msgspec.ValidationError)):
            raise UsageError(f'{file.name} is not a table of groups, such as {{"1": [0, 1]}}: {error}') from None
        return None
