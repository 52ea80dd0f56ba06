"""The bytes behind folded collectives, whose transfers are in no row of the table."""

import functools

import numpy as np

from ..scheduler.execution import Execution
from ..scheduler.table.kinds import Option, has_peer, is_read
from ..scheduler.table.records import Floats, Ints
from ..scheduler.table.schedule import Schedule


def _transfers(schedule: Schedule) -> tuple[Ints, Ints, Floats, int]:
    """The sender, the receiver and the bytes of each transfer of a launch's first period; and that period."""
    if schedule.traffic:
        rows, period, _ = schedule.traffic()
        members = rows["stream"]
    else:
        rows, period = schedule.rows, schedule.period
        members = np.arange(period).repeat(np.diff(schedule.track_starts[schedule.member_starts]))
    crosses = has_peer(rows["kind"]) & (rows["ref"] != members) & (rows["options"] & Option.UNTIMED == 0)
    members, peers, reads = members[crosses], rows["ref"][crosses], is_read(rows["kind"][crosses])
    return np.where(reads, peers, members), np.where(reads, members, peers), rows["amount"][crosses] * 1.0, period


def _pair_bytes(schedule: Schedule) -> int:
    return schedule.traffic().pair_bytes if schedule.traffic else 0


def sent_bytes(execution: Execution) -> Ints:
    """By the `ref` of a FOLDED task: what that member sends to the others in one launch."""

    @functools.cache
    def of_period(schedule: Schedule, members: int) -> Ints:
        if pair_bytes := _pair_bytes(schedule):
            return np.array([pair_bytes * (members - 1)])
        senders, _, sizes, period = _transfers(schedule)
        return np.bincount(senders % period, sizes, period).astype(np.int64)

    sizes = (np.resize(of_period(each.schedule, len(each.ranks)), len(each.ranks)) for each in execution.table.folded)
    return np.concatenate([np.zeros(0, np.int64), *sizes])


def folded_traffic(execution: Execution, block: int) -> list[tuple[int, int, float]]:
    """With the ranks in blocks of so many: the bytes that each block sent to each other, in all launches."""
    blocks, transfers = -(-execution.topology.size // block), functools.cache(_transfers)
    totals = np.zeros((blocks, blocks))
    for folded, group in zip(execution.table.folded, execution.timeline.state.folds.groups, strict=False):
        homes = np.asarray(folded.ranks) // block
        if pair_bytes := _pair_bytes(folded.schedule):
            members = np.bincount(homes, minlength=blocks)
            totals += (np.outer(members, members) - np.diag(members)) * float(pair_bytes * group["launches"])
            continue
        senders, receivers, sizes, period = transfers(folded.schedule)
        for origin in range(0, len(homes), period):
            ends = (homes[(origin + members) % len(homes)] for members in (senders, receivers))
            np.add.at(totals, tuple(ends), sizes * group["launches"])
    return [(src, dst, float(totals[src, dst])) for src, dst in np.argwhere(totals).tolist()]
