"""Folded collectives, as arrays of records. Compiled code reads this module.

A *schedule* is the rows of one collective, kept once and outside the table. Each group that runs it has *tracks*: spare
streams that step through those rows, and leave no record of them.
"""

from typing import NamedTuple

from numpy.typing import NDArray

from .table.records import Bool, Int32, Int64, Ints, Record, layout
from .table.rows import Rows

#: A folded notify is this; or the number of the track that waits for it, plus one; or `~ps`, if it is set from then on.
CLEAR = 0


class FoldedGroup(Record):
    """One schedule on one communicator."""

    #: How long a launch takes if all members arrive together and it has its links to itself; NONE until one has.
    known_ps: Int64
    #: Until when the present launch has its links reserved, or NONE.
    reserved_ps: Int64
    launches: Int64
    first_end_ps: Int64
    first_notify: Int64
    #: Every `period` members repeat the same rows, on `notifies` notifies of their own.
    period: Int32
    notifies: Int32
    first_member: Int32
    size: Int32
    #: Its part of `Folds.links`.
    first_link: Int32
    end_link: Int32
    #: A stream that acts at the end of the instant at which a launch's first member arrives. Until then it `gathers`.
    gate: Int32
    arrived: Int32
    ended: Int32
    last_arrival: Int32  # a task
    gathers: Bool
    may_repeat: Bool


class FoldedMember(Record):
    started_ps: Int64
    group: Int32
    rank: Int32
    #: Streams. The first stands for the member's main stream.
    first_track: Int32
    tracks: Int32
    #: The stream that is in the member's FOLDED task, or NONE.
    stream: Int32
    has_started: Bool


class Track(Record):
    #: When it comes to `row`, which may be later than the clock says.
    reached_ps: Int64
    next_ready: Int32
    first_row: Int32
    end_row: Int32
    row: Int32
    member: Int32
    #: The first member of its period. Its rows count members from there.
    origin: Int32


GROUP, MEMBER, TRACK = layout(FoldedGroup), layout(FoldedMember), layout(Track)


class Folds(NamedTuple):
    #: `ref` is the member at the other end, and a signal's `dst` is its number among that member's period's notifies.
    rows: Rows
    groups: NDArray[FoldedGroup]
    members: NDArray[FoldedMember]
    #: By stream.
    tracks: NDArray[Track]
    notifies: Ints
    #: The slots of each group's links.
    links: Ints
    #: By slot: the group that reserved the link last, and its last place in `links`; each plus one.
    reservers: Ints
    listed: Ints
