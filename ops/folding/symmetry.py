"""Where every server does what the first does, with its peers as much further on, one server's rows serve for all."""

from typing import NamedTuple

import numpy as np

from ...scheduler.table.kinds import Kind, has_bytes, has_peer, is_on_notify
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE, Rows
from ...scheduler.table.schedule import Schedule
from .specimen import Job, Specimen

_MOST_PERIODS = 64
_COMPARED = ("kind", "options", "ref")


class Symmetric(NamedTuple):
    """Periods differ in their sizes if the count does not divide evenly. If none do, these three are one object."""

    #: Each task at the smallest, the mean and the largest size that it has in the periods that were compared.
    smallest: Schedule
    mean: Schedule
    largest: Schedule


def by_rank_or_server(job: Job, specimen: Specimen) -> Symmetric | None:
    servers = specimen.launcher.member_lists.servers(job.ranks).members
    for period in (1, len(servers[0])) if len(servers) > 1 else (1,):
        if not job.size % period and (found := symmetric_schedule(job, specimen, period)):
            return found
    return None


def symmetric_schedule(job: Job, specimen: Specimen, period: int) -> Symmetric | None:
    """Queues the first `period` members, the rest of their server, the periods that they signal, and a few more."""
    periods = job.size // period
    first = _Period(job, specimen, 0, period)
    signalled = np.unique(first.rows["ref"][first.rows["kind"] == Kind.RECORD] // period).tolist()
    if len(signalled) > _MOST_PERIODS:
        return None
    neighbours = range(1, min(len(job.topology.servers[0]) // period + 1, _MOST_PERIODS, periods))
    waited_for = {0: first.notifies}
    for number in sorted({*signalled, *neighbours, 1, periods // 3, periods - 1} - {0}):
        other = _Period(job, specimen, number, period)
        if not first.take_in(other):
            return None
        waited_for[number] = other.notifies
    return first.schedules(waited_for)


class _Period:
    """The rows of some members in a row, with `ref` counted from the first of them."""

    def __init__(self, job: Job, specimen: Specimen, number: int, period: int) -> None:
        origin, self._period = number * period, period
        self.rows: Rows = specimen.queue(range(origin, origin + period))
        members, self._tracks = specimen.by_member(self.rows)
        self._members, kinds = members - origin, self.rows["kind"]
        addressed = is_on_notify(kinds) | has_peer(kinds)
        self.rows["ref"][addressed] = (self.rows["ref"][addressed] - origin) % job.size
        self.rows["ref"][~addressed] = 0
        waits = self.rows["dst"][kinds == Kind.WAIT]
        #: Its own notifies, in the order in which they are first waited for. That order names them in every period.
        self.notifies: Ints = waits[np.sort(np.unique(waits, return_index=True)[1])]
        self._waits = _places(self.notifies, waits)
        self._moves = has_bytes(kinds) & (kinds != Kind.TRAFFIC)
        alignment = max(job.topology.machine.device.align_bytes, 1)
        unaligned = self._moves & ((self.rows["dst"] | self.rows["src"]) % alignment != 0)
        #: Of each row: its amount, and 1 if it is not aligned.
        self._least = self._most = self._total = np.array([self.rows["amount"], unaligned])
        self._periods = 1

    def take_in(self, other: "_Period") -> bool:
        """Note another period's sizes. Returns whether it is alike in all else."""
        pairs = [(self.rows[column], other.rows[column]) for column in _COMPARED]
        pairs += [(self._members, other._members), (self._tracks, other._tracks), (self._waits, other._waits)]
        if not all(np.array_equal(*pair) for pair in pairs):
            return False
        self._least, self._most = np.minimum(self._least, other._least), np.maximum(self._most, other._most)
        self._total, self._periods = self._total + other._total, self._periods + 1
        return True

    def schedules(self, waited_for: dict[int, Ints]) -> Symmetric | None:
        """None unless each notify gets as many records as it has waits."""
        rows = self.rows
        records, waits = np.flatnonzero(rows["kind"] == Kind.RECORD), rows["kind"] == Kind.WAIT
        targets, places = rows["ref"][records] // self._period, np.full(len(records), NONE)
        for number, notifies in waited_for.items():
            places[targets == number] = _places(notifies, rows["dst"][records[targets == number]])
        if not np.array_equal(np.sort(places), np.sort(self._waits)):
            return None
        rows["dst"][records], rows["dst"][waits] = places, self._waits
        largest = self._schedule(self._most)
        if np.array_equal(self._least, self._most):
            return Symmetric(largest, largest, largest)
        return Symmetric(self._schedule(self._least), self._schedule(np.round(self._total / self._periods)), largest)

    def _schedule(self, sizes: np.ndarray) -> Schedule:
        """A track needs no more of a move's addresses than whether they are aligned."""
        rows = self.rows
        rows["amount"], rows["src"][self._moves], rows["dst"][self._moves] = sizes[0], sizes[1][self._moves], 0
        return Schedule.of(rows, self._members, self._tracks, self._period)


def _places(listed: Ints, wanted: Ints) -> Ints:
    """Where each wanted number is in a list of distinct ones, or NONE."""
    if not len(listed):
        return np.full(len(wanted), NONE)
    order = np.argsort(listed)
    places = order[np.minimum(np.searchsorted(listed, wanted, sorter=order), len(listed) - 1)]
    return np.where(listed[places] == wanted, places, NONE)
