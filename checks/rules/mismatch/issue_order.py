"""Ranks that issue operations in orders which no single order suits.

An operation holds part of its device until its peers arrive, and the next may not fit beside it, or may wait behind a
synchronization inside the runtime. So streams and groups make no difference: every rank's order of issue counts.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...walks import cycle_from
from ...wording import counted, ranks_phrase
from .calls import Ending
from .matching import Matching, Operation
from .report import Mismatch, odd_one_out

_MOST_NOTES = 4
Issued = TypeVar("Issued", bound=Hashable)


class _Step(NamedTuple):
    """One rank of a cycle. It stands at `early`, and the rank before it needs it at `late`."""

    rank: int
    early: Operation
    late: Operation


class _Order(NamedTuple):
    """One rank's operations."""

    operations: list[Operation]
    #: For each, the place at which its batch starts.
    starts: list[int]


def conflicting_orders(matching: Matching) -> Iterator[Mismatch]:
    """The earliest cycle, if there is one."""
    orders = {rank: _order_of(matching, rank) for rank in sorted(matching.logs)}
    if cycle := _cycle(orders, _serialize(orders)):
        yield _describe(matching, orders, cycle)


def have_one_order(issued: Mapping[int, Sequence[Hashable]]) -> bool:
    """Whether one order suits all ranks, given each one's operations, even if batches count as calls in a row."""
    return not _serialize({rank: (operations, range(len(operations))) for rank, operations in issued.items()})


def _order_of(matching: Matching, rank: int) -> _Order:
    log, order, start = matching.logs[rank], _Order([], []), 0
    for call in log.calls:
        if not call.batched:
            start = len(order.starts)
        disputed = matching.disputed.get(call.group)
        if disputed is None or call.sequence < disputed.sequence:
            order.operations.append(matching.operations[call.group][call.sequence])
            order.starts.append(start)
    if log.ending == Ending.BLOCKED:
        # Whatever it has yet to issue comes after all that it has issued.
        to_come = [operation for operation, absent in matching.unanswered.items() if rank in absent]
        order.starts.extend([len(order.starts)] * len(to_come))
        order.operations.extend(to_come)
    return order


def _serialize(orders: Mapping[int, tuple[Sequence[Issued], Sequence[int]]]) -> dict[int, tuple[Issued, int]]:
    """Let each rank run one batch at a time. For each that gets stuck: where, and how many operations it has begun."""
    awaited = Counter[Issued]()
    for operations, _ in orders.values():
        awaited.update(operations)
    begun, ended = dict.fromkeys(orders, 0), dict.fromkeys(orders, 0)
    waiters: dict[Issued, list[int]] = {}
    runnable = list(orders)
    while runnable:
        rank = runnable.pop()
        (operations, starts), begin, end = orders[rank], begun[rank], ended[rank]
        while end < len(operations):
            while begin < len(operations) and starts[begin] <= end:
                operation = operations[begin]
                awaited[operation] -= 1
                if not awaited[operation]:
                    runnable += waiters.pop(operation, ())
                begin += 1
            if awaited[operations[end]]:
                waiters.setdefault(operations[end], []).append(rank)
                break
            end += 1
        begun[rank], ended[rank] = begin, end
    return {rank: (operation, begun[rank]) for operation, ranks in waiters.items() for rank in ranks}


def _cycle(orders: dict[int, _Order], stuck: dict[int, tuple[Operation, int]]) -> list[_Step]:
    """Each stuck rank waits for another, so following them from any one leads round a cycle."""
    if not stuck:
        return []
    lowest_to_come: dict[Operation, int] = {}
    for rank in sorted(stuck, reverse=True):
        lowest_to_come |= dict.fromkeys(orders[rank].operations[stuck[rank][1] :], rank)
    ranks = cycle_from(min(stuck), lambda rank: lowest_to_come[stuck[rank][0]], key=int)
    return [_Step(rank, stuck[rank][0], stuck[ranks[at - 1]][0]) for at, rank in enumerate(ranks)]


def _describe(matching: Matching, orders: dict[int, _Order], steps: Sequence[_Step]) -> Mismatch:
    calls, notes, on_host = [], [], False
    for rank, early, late in steps:
        # A message to oneself has both of its calls on one rank.
        calls += [call for each in dict.fromkeys((early, late)) for call in each.calls if call.rank == rank]
        blocked = rank in matching.unanswered.get(late, ()) and matching.ending(rank) == Ending.BLOCKED
        verb = "waits on the host for" if blocked else "issues"
        then = "its other end" if late is early else late.title
        notes.append(f"rank {rank} {verb} {early.title} before {then}")
        on_host |= blocked
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = [f"and so on round {len(steps)} ranks"]
    what = "operations wait for each other" if on_host else "ranks issue operations in conflicting orders"
    return Mismatch(
        f"{what}: {_summary(steps)}",
        calls,
        _help(steps),
        _odd_order(orders, steps[0].early, steps[0].late) if len(steps) == 2 else None,
        [rank for step in steps for rank in step.early.group.ranks],
        notes,
        "deadlock" if on_host else "mismatch",
    )


def _summary(steps: Sequence[_Step]) -> str:
    ranks = ranks_phrase(step.rank for step in steps)
    groups = list(dict.fromkeys(step.early.group for step in steps))
    if not all(group.point_to_point for group in groups):
        if len(groups) == 2 and not any(group.point_to_point for group in groups):
            return f"{groups[0].title} and {groups[1].title}"
        return f"a cycle of {counted(len(steps), 'operation')} on {ranks}"
    if len(steps) == 1:
        return f"{ranks} sends to itself outside a batch"
    if all(step.early.group.ranks[0] == step.rank for step in steps):
        return f"{ranks} each send first"
    if all(step.early.group.ranks[1] == step.rank for step in steps):
        return f"{ranks} each receive first"
    return f"a cycle of {counted(len(steps), 'message')} on {ranks}"


def _help(steps: Sequence[_Step]) -> str:
    """It never offers other streams, groups or tags, which only hide the fault until the job runs on real devices."""
    if len(steps) == 1:
        return "put the send and the recv in one batch_send_recv"
    messages = [step for step in steps if step.early.group.point_to_point and step.late.group.point_to_point]
    if len(messages) == len(steps) and len({step.early.group.ranks for step in steps}) == 1:
        return "receive in the order of the sends"
    help = "issue them in one order on every rank, whatever their streams"
    if any(step.early.group.ranks != step.late.group.ranks for step in messages):
        help += "; or put each rank's send and recv in one batch_send_recv"
    return help


def _odd_order(orders: dict[int, _Order], one: Operation, other: Operation) -> int | None:
    """The one rank that has these two operations the other way round from all the rest."""
    one_first, other_first = [], []
    for rank in set(one.group.ranks) & set(other.group.ranks) & orders.keys():
        starts = dict(zip(*orders[rank], strict=True))
        if one in starts and other in starts:
            if starts[one] < starts[other]:
                one_first.append(rank)
            elif starts[other] < starts[one]:
                other_first.append(rank)
    return odd_one_out([one_first, other_first])
