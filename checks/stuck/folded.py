"""Whom a stream that stands in a folded collective is waiting for."""

import functools

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.state import Outcome
from ...scheduler.table.kinds import Kind
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE


class AbsentMembers:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._found: dict[int, tuple[int, int]] = {}

    @functools.cached_property
    def _next_tasks(self) -> dict[int, int]:
        """For each member, its first FOLDED task that has not completed."""
        rows, steps = self._execution.rows, self._execution.steps
        tasks = np.flatnonzero((rows["kind"] == Kind.FOLDED) & (steps["outcome"] != Outcome.DONE))
        members, firsts = np.unique(rows["ref"][tasks], return_index=True)
        return dict(zip(members.tolist(), tasks[firsts].tolist(), strict=True))

    @functools.cached_property
    def _completed(self) -> Ints:
        """For each member, how many of its launches have."""
        rows, steps = self._execution.rows, self._execution.steps
        members = rows["ref"][(rows["kind"] == Kind.FOLDED) & (steps["outcome"] == Outcome.DONE)]
        return np.bincount(members, minlength=self._execution.table.folded_members)

    def first_of(self, task: int) -> tuple[int, int]:
        """The rank of the first member that never came to a task's launch; and its own task, or NONE if it has none."""
        folded = self._execution.table.folded_of(int(self._execution.rows[task]["ref"]))
        if folded.first_member not in self._found:
            members = slice(folded.first_member, folded.first_member + len(folded.ranks))
            is_away = self._execution.timeline.state.folds.members[members]["stream"] == NONE
            # Some members of a rooted collective may have been and gone.
            absent = int(np.lexsort((self._completed[members], ~is_away))[0])
            its_task = self._next_tasks.get(folded.first_member + absent, NONE)
            self._found[folded.first_member] = folded.ranks[absent], its_task
        return self._found[folded.first_member]
