"""Makes one rank's calls for its nodes that communicate."""

from collections.abc import Hashable, Mapping
from typing import Any

from ....devices.elements import element_type
from ....scheduler.stream import Stream
from ....scheduler.table.handles import Buffer
from ...executor.executor import Executor
from ...executor.rank import Rank
from ...groups.dispatch import Dispatcher
from ...groups.group import Group, How
from ...groups.inline import InlineCall
from ...groups.recorded import RecordedGroup
from .nodes import WORLD, Work
from .ordering import Schedule
from .process_groups import Members


class Caller:
    def __init__(
        self, rank: Rank, groups: Mapping[str, Members], schedule: Schedule, algorithms: Mapping[str, Executor]
    ) -> None:
        self._rank, self._members, self._schedule, self._algorithms = rank, groups, schedule, algorithms
        self._groups: dict[Hashable, RecordedGroup] = {}
        self._operands: dict[Hashable, tuple[Buffer, ...]] = {}

    def call(self, work: Work, operation: int, stream: Stream, site: int) -> None:
        """`stream` is held until the call has ended."""
        group = self._group(work, operation)
        group.site, name = site, work.operation
        operands: tuple[Any, ...]
        if sizes := self._schedule.uneven_sizes.get(operation):
            # A trace does not keep the real splits, so each member sends every other the same.
            received = [-(-size_bytes // group.size) for size_bytes in sizes]
            name, sent = "all_to_all_v", [received[group.id]] * group.size
            operands = *(self._rank.alloc(sum(each), "uint8", name) for each in (received, sent)), received, sent
        elif name in ("reduce_scatter", "scatter") and self._schedule.sizes_differ[operation]:
            # Rounding up to equal blocks could hide the mismatch, so the call's count is the very `comm_size`.
            operands = tuple(self._rank.alloc(work.size_bytes * each, "uint8", name) for each in (1, group.size))
        else:
            operands = self._buffers(work, group)
        if work.is_message:
            operands += (1 - group.id,)
        how: How = {"algorithm": self._algorithms.get("send_recv" if work.is_message else name), "stream": stream}
        getattr(group, name)(*operands, **how)

    def as_inline(self, work: Work) -> InlineCall | None:
        """For a collective that has just been called."""
        return self._groups[work.group].latest_as_inline()

    def _group(self, work: Work, operation: int) -> RecordedGroup:
        """Messages that meet need no tag, as both ends have them in one order. The others keep theirs, as a name."""
        key: Hashable = work.group
        if work.is_message:
            name = "messages" if self._schedule.can_run[operation] else f"tag {work.tag}"
            key = work.peer, name
        if key not in self._groups:
            if work.is_message:
                ranks: Members = tuple(sorted((self._rank.id, work.peer)))
            else:
                ranks, name = self._members[work.group], "world" if work.group == WORLD else work.group
            dispatcher = self._rank.launcher.state(Dispatcher)
            self._groups[key] = RecordedGroup(dispatcher, self._rank.main, ranks, name, check_buffers=False)
        return self._groups[key]

    def _buffers(self, work: Work, group: Group) -> tuple[Buffer, ...]:
        """The call's output and input, or its one buffer. `comm_size` is the input. Alike calls share them."""
        key = group, work.operation, work.size_bytes
        if key not in self._operands:
            element = element_type(self._rank.dtype)
            if work.size_bytes % element.size_bytes:
                element = element_type("uint8")
            count, members = work.size_bytes // element.size_bytes, group.size
            block = -(-count // members)
            counts = {
                "all_gather": (count * members, count),
                "gather": (count * members, count),
                "reduce_scatter": (block, block * members),
                "scatter": (block, block * members),
                "all_to_all": (block * members, block * members),
                "barrier": (),
            }.get(work.operation, (count,))
            self._operands[key] = tuple(self._rank.alloc(each, element.name, work.operation) for each in counts)
        return self._operands[key]
