"""A folded collective needs no peer's buffers. So in a run without data, each call is queued as soon as it is made."""

import enum
from collections.abc import Hashable

from ...devices.errors import UsageError
from ...scheduler.table.kinds import Kind
from ...scheduler.table.operands import operand_touches
from ...scheduler.table.schedule import FoldedCollective
from ...scheduler.table.table import TaskTable
from ..algorithms.selector import usual_algorithm
from ..collectives.regular import COLLECTIVES
from ..collectives.shape import Shape
from ..folding.folder import FOLDABLE, Folder
from ..folding.specimen import BeyondDevice, Job
from .buffers import lie_in_place
from .calls import Call, Terms
from .communicator import Communicator, PendingCollective
from .preparing import shape_of


class Arrangement(enum.Enum):
    """How one member's input and output lie."""

    APART = enum.auto()
    IN_PLACE = enum.auto()
    #: Unaligned, or otherwise in one allocation. What the call costs then depends on the other members' buffers too.
    OTHER = enum.auto()


class EarlyFolding:
    def __init__(self, folder: Folder, table: TaskTable, scratch_bytes: int) -> None:
        self._folder, self._topology, self._scratch_bytes = folder, table.topology, scratch_bytes
        self._has_alignment = bool(table.topology.machine.device.align_bytes)
        self._folds: dict[Hashable, FoldedCollective | None] = {}

    def fold_of(self, pending: PendingCollective, member: int, call: Call) -> FoldedCollective | None:
        """The first member that can fold a collective decides for all. None for a member that disagrees with it."""
        terms = call.terms
        if terms.operation not in FOLDABLE or terms.parameters:
            return None
        arrangement = self.arrangement(pending.communicator, member, call)
        manner = (arrangement, terms.algorithm) if terms.algorithm else arrangement
        pending.manner = pending.manner or manner
        if pending.terms and not terms.agree(pending.terms):
            return None
        if manner != pending.manner:
            self._folder.restrictions.late.add((terms.operation, terms.count, terms.type))
            self._folder.restrictions.are_broken |= pending.folded is not None
        elif pending.folded is None and self._folder.is_on and arrangement is not Arrangement.OTHER:
            pending.folded = self._fold(pending.communicator, terms, arrangement is Arrangement.IN_PLACE)
            pending.terms = pending.folded and terms
        return pending.folded

    def arrangement(self, communicator: Communicator, member: int, call: Call) -> Arrangement:
        terms, input, output = call.terms, call.input, call.output
        if self._has_alignment and not self._folder.is_aligned([each for each in (input, output) if each is not None]):
            return Arrangement.OTHER
        if input is None or output is None or input.region is not output.region:
            return Arrangement.APART
        if input is output:
            return Arrangement.IN_PLACE
        shape = Shape(len(communicator.ranks), terms.count or 0, input.element)
        layout = COLLECTIVES[terms.operation].layout(shape, member)
        return Arrangement.IN_PLACE if lie_in_place(layout, input, output) else Arrangement.OTHER

    def _fold(self, communicator: Communicator, terms: Terms, in_place: bool) -> FoldedCollective | None:
        if (terms.operation, terms.count, terms.type) in self._folder.restrictions.late:
            return None
        if terms.algorithm and terms.algorithm.defaults.get("in_place", in_place) != in_place:
            return None
        key = communicator, terms.operation, terms.count, terms.type, terms.reduction, terms.algorithm, in_place
        if key not in self._folds:
            try:
                self._folds[key] = self._new_fold(communicator, terms, in_place)
            except BeyondDevice:
                raise
            except UsageError:  # it is raised again, with its place, when all members have called
                self._folds[key] = None
        return self._folds[key]

    def _new_fold(self, communicator: Communicator, terms: Terms, in_place: bool) -> FoldedCollective | None:
        ranks, collective = communicator.ranks, COLLECTIVES[terms.operation]
        shape = shape_of(collective, terms, len(ranks), in_place=in_place)
        algorithm = terms.algorithm or usual_algorithm(terms.operation, self._topology, ranks, shape)
        job = Job(algorithm, collective, shape, self._scratch_bytes, self._topology, ranks)
        return self._folder.fold(job, communicator.streams[0].main.id)


def touches_of(call: Call, rank: int) -> list[bytes]:
    """What a folded call uses for as long as it runs."""
    reads = () if call.input is None or call.input is call.output else (call.input,)
    return operand_touches(Kind.FOLDED, rank, reads, () if call.output is None else (call.output,))[0]
