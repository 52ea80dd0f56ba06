"""A schedule: the rows of one collective, kept once for all the groups and launches in which it is folded."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .kinds import OVERHEADS, READS, Kind, Option, family_test, has_peer, is_on_notify
from .records import Bools, Ints
from .rows import ROW, Rows

_MOVES = (Kind.LOCAL_COPY, Kind.LOCAL_REDUCE, Kind.WRITE, Kind.WRITE_REDUCE, *READS)
_is_plain = family_test((*_MOVES, Kind.TRAFFIC, Kind.RECORD, Kind.WAIT, Kind.SLEEP, *OVERHEADS))


def can_schedule(rows: Rows) -> bool:
    """Whether tracks can run these rows. They know moves, traffic, delays, and notifies without timeouts."""
    signals = rows[is_on_notify(rows["kind"])]
    if not _is_plain(rows["kind"]).all() or (signals["amount"] >= 0).any():
        return False
    # A notify that a record blocks on must be a FIFO's slot: one stream sets it, always so, and at no cost.
    records = signals[(signals["kind"] == Kind.RECORD) & np.isin(signals["ref"], signals["ref"][_blocks(signals)])]
    has_one_stream = len(np.unique(records[["ref", "stream"]])) == len(np.unique(records["ref"]))
    return has_one_stream and bool((_blocks(records) & (records["options"] & Option.UNTIMED != 0)).all())


def _blocks(rows: Rows) -> Bools:
    blocks: Bools = (rows["kind"] == Kind.RECORD) & (rows["options"] & Option.BLOCKING != 0)
    return blocks


def _with_credits(rows: Rows) -> tuple[Rows, Ints]:
    """Have each blocking record first wait for a credit, which each wait for its notify gives back.

    Credits are notifies with negative numbers. Also returns the row that each new row came from.
    """
    is_guarded = is_on_notify(rows["kind"]) & np.isin(rows["dst"], rows["dst"][_blocks(rows)])
    sources = np.arange(len(rows)).repeat(np.where(is_guarded, 2, 1))
    firsts, rows = sources.searchsorted(np.flatnonzero(is_guarded)), rows.take(sources)
    is_wait = rows["kind"][firsts] == Kind.WAIT
    added = np.where(is_wait, firsts + 1, firsts)
    rows["kind"][added], rows["options"][added] = np.where(is_wait, Kind.RECORD, Kind.WAIT), Option.UNTIMED
    rows["dst"][added] = ~rows["dst"][added]
    return rows, sources


class Traffic(NamedTuple):
    """What the first `period` members send in one launch. In the rows, `stream` is the member that queues it."""

    rows: Rows
    period: int
    #: In a mesh, the bytes that each member sends to each other. The rows then only load the links as those would.
    pair_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Schedule:
    """The rows of the first `period` members. Each later period does the same, with its peers as much further on."""

    #: By track, as `Folds.rows` says. Tracks are by member, with the one for its main stream first.
    rows: Rows
    track_starts: Ints
    #: Each member's first track, and then the number of tracks.
    member_starts: Ints
    notifies: int
    #: Where a delay stands for the transfers, this gives them, for whoever wants the links' load.
    traffic: Callable[[], Traffic] | None = None
    #: How many of the notifies, the first ones, are set from the start.
    credits: int = 0
    #: Whether a member may end before all have begun, as the root of a broadcast does.
    is_rooted: bool = False

    @classmethod
    def of(cls, rows: Rows, members: Ints, tracks: Ints, period: int) -> "Schedule":
        """`members` has each row's, and `tracks` sorts a member's streams, from 0 for its main one.

        In the rows, `ref` is a member, and a notify task's `dst` is any number that tells its notify from the others.
        """
        if _blocks(rows).any():
            rows, sources = _with_credits(rows)
            members, tracks = members[sources], tracks[sources]
        timed = ~has_peer(rows["kind"]) | (rows["options"] & Option.UNTIMED == 0)
        keys, width = tracks[timed].astype(np.int64), int(tracks.max(initial=0)) + 1
        keys += members[timed] * np.int64(width)
        order = np.argsort(keys, kind="stable")
        rows, keys = rows.take(np.flatnonzero(timed)[order]), keys[order]
        mains = np.arange(period + 1) * width
        track_keys = np.union1d(keys, mains)
        signals = np.flatnonzero(is_on_notify(rows["kind"]))
        notifies, rows["dst"][signals] = np.unique(rows["dst"][signals], return_inverse=True)
        starts = keys.searchsorted(track_keys), track_keys.searchsorted(mains)
        return cls(rows, *starts, len(notifies), credits=int(np.count_nonzero(notifies < 0)))

    @classmethod
    def of_delay(
        cls, delay_ps: int, traffic: Callable[[], Traffic] | None = None, overheads: Rows | None = None
    ) -> "Schedule":
        """Every member takes so long: between a protocol's two `overheads`, if there are any."""
        rows = np.zeros(1, ROW)
        rows["kind"], rows["amount"] = Kind.SLEEP, delay_ps
        if overheads is not None:
            rows = np.concatenate((overheads[:1], rows, overheads[1:]))
        return cls(rows, np.array([0, len(rows)]), np.array([0, 1]), 0, traffic)

    @property
    def period(self) -> int:
        return len(self.member_starts) - 1

    @functools.cached_property
    def track_counts(self) -> list[int]:
        return list(map(int, np.diff(self.member_starts)))

    @functools.cached_property
    def transfers(self) -> int:
        return int(np.count_nonzero(has_peer(self.rows["kind"])))


class FoldedCollective(NamedTuple):
    """A schedule on the ranks of one communicator."""

    schedule: Schedule
    ranks: Sequence[int]
    communicator: int
    #: The `ref` of its first member's FOLDED tasks. The other members follow.
    first_member: int
    #: Its tracks, and then its gate.
    streams: range
    #: What traces call it.
    name: str
