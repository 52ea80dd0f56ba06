"""Brings a table's folded collectives into the timeline's arrays."""

import numpy as np

from ..fold_state import GROUP, MEMBER, TRACK, Folds
from ..state import State
from ..table.kinds import Kind
from ..table.rows import NONE, ROW
from ..table.schedule import FoldedCollective, Schedule
from ..table.storage import grown
from ..table.table import TaskTable
from .tracks import list_links


def no_folds() -> Folds:
    records = (np.zeros(0, each) for each in (ROW, GROUP, MEMBER, TRACK, np.int64, np.int32, np.int32, np.int32))
    return Folds._make(records)


class FoldLoader:
    def __init__(self, table: TaskTable) -> None:
        self._table = table
        #: Off where a launch need not go as the one before did, though its links are its own.
        self.may_repeat = True
        self._first_rows: dict[Schedule, int] = {}
        self._groups = self._rows = self._notifies = self._listed = 0

    def load(self, state: State) -> State:
        """Call it when the timeline has taken in the table's streams and tasks."""
        table, folds = self._table, state.folds
        folds = folds._replace(
            groups=grown(folds.groups, len(table.folded)),
            members=grown(folds.members, table.folded_members),
            tracks=grown(folds.tracks, len(table.stream_ranks)),
            reservers=grown(folds.reservers, len(state.network.links)),
            listed=grown(folds.listed, len(state.network.links)),
        )
        for folded in table.folded[self._groups :]:
            folds = self._with_group(folds, folded)
            state.heap.streams["is_track"][folded.streams.start : folded.streams.stop] = True
        state = state._replace(folds=folds)
        return self._with_links(state) if self._listed < self._groups and self._expects_repeats(state) else state

    def _expects_repeats(self, state: State) -> bool:
        clock = state.heap.clock[0]
        if not self.may_repeat or not clock["timed"] or clock["seed"]:
            return False
        if len(state.fabric.slow_pairs) and len(state.fabric.arcs):  # a route may pass a link that a fault slows later
            return False
        return bool(
            self._listed or np.count_nonzero(state.rows["kind"] == Kind.FOLDED) > 2 * self._table.folded_members
        )

    def _with_links(self, state: State) -> State:
        """List the links of the new groups, so that their launches can reserve them."""
        while (needed := list_links(state, self._listed, self._groups)) > len(state.folds.links):
            state.folds.listed[:] = 0
            state = state._replace(folds=state.folds._replace(links=grown(state.folds.links, needed)))
        self._listed = self._groups
        return state

    def _with_group(self, folds: Folds, folded: FoldedCollective) -> Folds:
        schedule, size = folded.schedule, len(folded.ranks)
        if schedule not in self._first_rows:
            self._first_rows[schedule], self._rows = self._rows, self._rows + len(schedule.rows)
            folds = folds._replace(rows=grown(folds.rows, self._rows))
            folds.rows[self._first_rows[schedule] : self._rows] = schedule.rows
        group = folds.groups[self._groups]
        group["known_ps"], group["first_notify"], group["gate"] = NONE, self._notifies, folded.streams[-1]
        group["first_member"], group["reserved_ps"] = folded.first_member, NONE
        group["period"], group["notifies"], group["size"] = schedule.period, schedule.notifies, size
        self._fill_members(folds, folded)
        self._groups += 1
        self._notifies += size // schedule.period * schedule.notifies
        notifies = grown(folds.notifies, self._notifies)
        notifies[group["first_notify"] :][: schedule.credits] = ~0  # set, since the time 0
        return folds._replace(notifies=notifies)

    def _fill_members(self, folds: Folds, folded: FoldedCollective) -> None:
        schedule, size, streams = folded.schedule, len(folded.ranks), folded.streams
        periods, first_row = size // schedule.period, self._first_rows[schedule]
        counts = np.tile(np.diff(schedule.member_starts), periods)
        members = folds.members[folded.first_member : folded.first_member + size]
        members["group"], members["rank"], members["stream"] = self._groups, folded.ranks, NONE
        members["first_track"], members["tracks"] = streams.start + counts.cumsum() - counts, counts
        tracks, owners = folds.tracks[streams.start : streams.stop - 1], np.arange(size).repeat(counts)
        tracks["first_row"] = np.tile(first_row + schedule.track_starts[:-1], periods)
        tracks["end_row"] = np.tile(first_row + schedule.track_starts[1:], periods)
        tracks["member"], tracks["origin"] = folded.first_member + owners, owners - owners % schedule.period
        folds.tracks[streams[-1]]["member"] = folded.first_member
