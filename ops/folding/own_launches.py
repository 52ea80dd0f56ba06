"""Keeps track of which algorithms of one's own a run folds, and of why the others stay in full.

One is folded in all its launches on a communicator, or in none: nothing would judge what a launch in full does to a
folded one beside it.
"""

from collections import defaultdict
from collections.abc import Callable

from ...devices.errors import UsageError
from ..executor.executor import Executor
from .own import Neighbours, OwnAlgorithm
from .plans import Plan
from .restrictions import Restrictions
from .specimen import BeyondDevice, Job, Unfoldable

#: On average, so many values of Python state are compared each time that a program stops.
_WATCHED_VALUES = 1000
_SOME_IN_FULL = "some of its calls cannot be folded"


class OwnLaunches:
    """`from_start` says whether folding has been on since the run's first call. `note` takes a line for the report."""

    def __init__(self, restrictions: Restrictions, note: Callable[[str], None], *, from_start: bool) -> None:
        self._restrictions, self._note, self._from_start = restrictions, note, from_start
        self._algorithms: dict[Executor, OwnAlgorithm] = {}
        self._neighbours, self._stops = Neighbours(), 0
        #: By an algorithm's name: the communicators on which it has been folded, and run in full.
        self._folded_on, self._in_full_on = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)

    def may_fold(self, job: Job, communicator: int) -> bool:
        name = job.executor.name
        if name in self._restrictions.in_full:
            return False
        if job.shape.op == "avg":
            self.keep_in_full(name, "it divides for an average")
            return False
        if communicator not in self._in_full_on[name]:
            return True
        if self._from_start:
            self.keep_in_full(name, _SOME_IN_FULL)
        else:
            self._restrictions.from_start = self._restrictions.are_broken = True
        return False

    def note_folded(self, name: str, communicator: int) -> None:
        self._folded_on[name].add(communicator)

    def note_in_full(self, name: str, communicator: int) -> None:
        self._in_full_on[name].add(communicator)
        if communicator in self._folded_on[name]:
            self.keep_in_full(name, _SOME_IN_FULL)

    def plan(self, job: Job) -> Plan | None:
        if job.executor not in self._algorithms:
            self._algorithms[job.executor] = OwnAlgorithm(job.executor)
        algorithm = self._algorithms[job.executor]
        try:
            plan = algorithm.plan(job, self._neighbours)
        except BeyondDevice:
            raise
        except (Unfoldable, UsageError) as why:
            self.keep_in_full(job.executor.name, str(why))
            return None
        for note in algorithm.notes:
            self._note(note)
        return plan

    def keep_in_full(self, name: str, why: str) -> None:
        """Fold no launch of this algorithm."""
        self._restrictions.in_full.setdefault(name, why)
        self._restrictions.are_broken |= bool(self._folded_on[name])

    def watch_state(self, *, surely: bool = False) -> None:
        """Call it when a program ends or waits, which is when the launches that it has called would be queued."""
        self._stops += 1
        for each in self._algorithms.values():
            is_due = surely or not self._stops % (1 + each.state_size // _WATCHED_VALUES)
            if is_due and each.executor.name not in self._restrictions.in_full:
                try:
                    each.require_same_state()
                except Unfoldable as why:
                    self.keep_in_full(each.executor.name, str(why))

    def is_assumed_repeatable(self, executor: Executor) -> bool:
        """Python code may read a file or a clock. An imported file cannot."""
        return executor in self._algorithms and not self._algorithms[executor].is_imported
