"""Reads the arguments of `rank.expect` into an `Expectation`, and queues it."""

import operator
from collections.abc import Iterable, Sequence

from ...devices.elements import divisor_of, reduction_code
from ...devices.errors import Unsupported, UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.entries import Action
from ...scheduler.table.expectation import Expectation
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from .launch import CollectiveLaunch


def queue_expect(stream: Stream, site: int, buffer: Buffer, expectation: Expectation) -> None:
    action = Action("expect", reads=(buffer,), expectation=expectation)
    stream.queue_action(site, Kind.EXPECT, action, dst=buffer.item_bytes)


def expectation_of(
    members: tuple[int, ...], offsets_bytes: tuple[int, ...], op: str, made_by: str | None = None
) -> Expectation:
    return Expectation(members, offsets_bytes, reduction_code(op), made_by, divisor_of(op, len(members)))


def of_inputs(launch: CollectiveLaunch, buffer: Buffer, sources: Sequence[Buffer], op: str) -> Expectation:
    if not any(each.operation is launch.operation for each in reversed(launch.launcher.cluster.table.launches)):
        raise Unsupported("an executor that expects ranges of inputs cannot be cut into passes; leave buffer_bytes out")
    members, offsets_bytes = [], []
    for source in sources:
        if type(source) is not Buffer:
            raise UsageError(f"expect takes ranges of inputs, such as rank.peer(0).input[:4], not {source!r}")
        member = launch.member_of.get(source.rank, 0)
        input = launch.members[member][1][0]
        offset_bytes = source.address - input.address
        if source.region is not input.region or not 0 <= offset_bytes <= input.size_bytes - source.size_bytes:
            raise UsageError(f"expect takes ranges of the launch's inputs, and {source} is not one; see made_by=")
        if source.count != buffer.count or source.element is not buffer.element:
            raise UsageError(
                f"expect: {buffer} is {buffer.count} of {buffer.dtype}, "
                f"but {source} is {source.count} of {source.dtype}"
            )
        members.append(member)
        offsets_bytes.append(offset_bytes)
    return expectation_of(tuple(members), tuple(offsets_bytes), op)


def of_computes(members: Sequence[int], buffer: Buffer, made_by: str, offset: int | None, op: str) -> Expectation:
    if not isinstance(made_by, str):
        raise UsageError(f"expect: made_by= takes the name of a compute task, not {made_by!r}")
    if offset is None:
        return expectation_of(tuple(members), (), op, made_by)
    if not _is_whole(offset) or not 0 <= offset < 2**40:
        raise UsageError(f"expect: offset= takes a whole number of elements, 0 or more, not {offset!r}")
    return expectation_of(tuple(members), (int(offset) * buffer.item_bytes,) * len(members), op, made_by)


def read_ranks(on: int | Iterable[int], size: int) -> list[int]:
    ranks = list(on) if isinstance(on, Iterable) else [on]
    if not ranks or not all(_is_whole(rank) and 0 <= rank < size for rank in ranks):
        raise UsageError(f"expect: on= takes a rank, or several, from 0 to {size - 1}, not {on!r}")
    return list(map(operator.index, ranks))


def _is_whole(number: object) -> bool:
    return hasattr(number, "__index__") and not isinstance(number, bool)
