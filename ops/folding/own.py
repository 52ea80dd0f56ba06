"""The evidence that an algorithm of one's own can be folded, which the built-in ones have by construction.

It must queue the same tasks in every launch, pass its own check, and let no member end before all have begun. Then
launches that are two apart are ordered throughout, so it is enough to judge each pair that can follow each other.
"""

import contextlib
import hashlib
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...devices.errors import UsageError
from ...scheduler.table.kinds import is_on_notify
from ...scheduler.table.rows import Rows
from ...scheduler.table.storage import MAX_TASKS
from ..executor.executor import Executor
from ..executor.python_state import PythonState
from .plans import Plan, is_too_large_to_judge
from .specimen import BeyondDevice, Job, Specimen, Unfoldable

_OWN_PACKAGE = __name__.partition(".")[0]
#: Each pair of them is judged.
_MOST_SIGNALLINGS = 8
#: Input, output and scratch.
_LENT_BUFFERS = 3
_CHANGED_BY_PROGRAM = "the program changes Python state that it can read"


class OwnAlgorithm:
    """One executor of the user's, or one imported file, in one run."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.is_imported = executor.ranks is not None and executor.site is not None
        self._state = PythonState(executor, ())
        #: What it has said for the report.
        self.notes: dict[str, None] = {}
        self._plans: dict[Hashable, Plan] = {}

    def require_same_state(self) -> None:
        if self._state.has_changed():
            raise Unfoldable(_CHANGED_BY_PROGRAM)

    @property
    def state_size(self) -> int:
        return self._state.size

    def plan(self, job: Job, neighbours: "Neighbours") -> Plan:
        """It runs on each group, as it may tell them apart. Groups that get the same tasks share a plan."""
        self._require_suitable(job)
        # On a thread of its own, an executor that uses Trio fails instead of entangling the caller's task.
        with self._watching(), ThreadPoolExecutor(1) as thread:
            return thread.submit(self._plan, job, neighbours).result()

    def _plan(self, job: Job, neighbours: "Neighbours") -> Plan:
        if is_too_large_to_judge(job):
            _require_room_in_full(job)
            raise Unfoldable(f"its launch on {job.size:,} ranks is too large to judge")
        specimen = Specimen(job)
        specimen.cluster.hosts.before_parking.append(_refuse_to_wait)
        rows, digest = _queued(specimen, job, 0)
        signalling = _signalling(specimen, rows)
        if (key := (job.collective.name, job.shape.key, digest)) not in self._plans:
            self._plans[key] = self._judged(specimen, job, rows, digest)
        neighbours.admit(job, signalling)
        return self._plans[key]

    def _require_suitable(self, job: Job) -> None:
        is_wrapped = str(getattr(self.executor.body, "__module__", "")).partition(".")[0] == _OWN_PACKAGE
        if not self._state.is_whole or (is_wrapped and not self.is_imported):
            raise Unfoldable("it may read state that cannot be watched, such as a generator's")
        if job.shape.key is job.shape:
            raise Unfoldable("it is given parameters other than numbers and text")
        self.require_same_state()

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """A specimen must leave no trace in the user's objects, since the launches in full may be yet to come."""
        try:
            yield
        except (Unfoldable, UsageError):
            raise
        except (Exception, SystemExit) as error:
            raise Unfoldable(f"on a cluster of its own it raised {type(error).__name__}") from None
        finally:
            if has_changed := self._state.has_changed():
                self._state.restore()
        if has_changed:
            raise Unfoldable("it keeps Python state from one launch to the next")

    def _judged(self, specimen: Specimen, job: Job, rows: Rows, digest: bytes) -> Plan:
        # Each output of the other collectives has data from every input. A send needs a move between both launches'
        # own buffers, or else the sender could leave the data somewhere and end before the receiver has begun.
        if job.collective.name == "send_recv" and len(specimen.cluster.table.regions) > _LENT_BUFFERS * job.size:
            raise Unfoldable("it sends through memory of its own")
        if _queued(specimen, job, 1)[1] != digest:
            raise Unfoldable("its second launch queues other tasks than its first")
        if specimen.launcher.usage.asked:
            raise Unfoldable("it branches with rank.either")
        deterministic = specimen.judge()
        if specimen.writes_to_input(rows):
            raise Unfoldable("it writes to its input, which a folded collective only reads")
        self.notes |= dict.fromkeys(specimen.launcher.notes)
        return Plan(specimen.schedule(rows), job.size, deterministic)


class Neighbours:
    """The launches of one name on one set of ranks share their notifies, so a signal of one might reach the next."""

    def __init__(self) -> None:
        self._jobs: dict[Hashable, dict[Hashable, Job]] = {}
        self._judged: set[tuple[Hashable, Hashable]] = set()

    def admit(self, job: Job, signalling: Hashable) -> None:
        """Judge it before and after each that signals otherwise. One that signals alike is as its own second launch."""
        known = self._jobs.setdefault((job.executor.name, job.ranks), {})
        if signalling in known:
            return
        if len(known) == _MOST_SIGNALLINGS:
            raise Unfoldable(f"its shapes use their notifies in more than {_MOST_SIGNALLINGS} ways")
        for its_signalling, other in known.items():
            if (signalling, its_signalling) not in self._judged:
                specimen = Specimen(job)
                for number, each in enumerate((job, other, job)):
                    specimen.go_on_with(each)
                    specimen.queue(range(job.size), number)
                specimen.judge()
                self._judged.add((signalling, its_signalling))
        known[signalling] = job


def _require_room_in_full(job: Job) -> None:
    """In full it would be refused only once all its members had run. A root or a leaf may differ from the rest."""
    specimen = Specimen(job)
    tasks = min(len(specimen.queue([member])) for member in (0, job.size // 2, job.size - 1)) * job.size
    if tasks > MAX_TASKS:
        raise BeyondDevice(
            f"{job.executor.name} on {job.size:,} ranks has about {tasks:,} tasks, which are too many to judge and "
            f"fold, and the limit is {MAX_TASKS:,}; use a smaller group, or a built-in algorithm"
        )


def _refuse_to_wait() -> None:
    raise Unfoldable("it waits on the host")


def _queued(specimen: Specimen, job: Job, number: int) -> tuple[Rows, bytes]:
    """A launch's rows; and a digest of them, and of what else they touch, that is the same on whichever ranks."""
    table, first = specimen.cluster.table, len(specimen.cluster.table)
    rows = specimen.queue(range(job.size), number)
    alike, touches = rows.copy(), table.touches_from(first).copy()
    touches["task"] -= first
    digest = hashlib.sha256()
    for each in (*specimen.by_member(alike), alike, touches):
        digest.update(each.tobytes())
    return rows, digest.digest()


def _signalling(specimen: Specimen, rows: Rows) -> Hashable:
    """Each stream's records and waits, and the names of their notifies."""
    signals = rows.compress(is_on_notify(rows["kind"]))
    notifies, places = np.unique(signals["ref"], return_inverse=True)
    names = tuple([specimen.cluster.table.signals[each].name for each in notifies.tolist()])
    columns = *specimen.by_member(signals), places, signals["kind"], signals["options"], signals["ref"]
    return names, hashlib.sha256(b"".join(each.tobytes() for each in columns)).digest()
