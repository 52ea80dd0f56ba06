"""Blame in a real job that hangs: one finding for each root cause, with the ranks that are only stuck behind it.

A rank is taken to wait for its *front*: its earliest call that has not completed, with the rest of that batch. Its
later calls may only be queued behind those, so they show nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ...scheduler.findings import Finding
from ..causes import MOST_FINDINGS, with_remainder
from ..walks import reach
from ..wording import ranks_phrase
from .mismatch.arguments import different_arguments, sides_of
from .mismatch.calls import Call, CallLog, Ending, Locate
from .mismatch.issue_order import conflicting_orders
from .mismatch.matching import Operation, match_calls
from .mismatch.missing_call import never_issued
from .mismatch.report import Mismatch, odd_one_out, to_finding

#: These cannot complete on any member before all have started them.
_NEED_ALL = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
_DEVICE_HELP = "look for a device error in the logs of these ranks, and in their hosts' kernel logs"


class Diagnosis(NamedTuple):
    findings: list[Finding]
    culprits: list[int]
    #: For each rank that waits, the first call of its front.
    stopped_at: dict[int, Call]


class _Cause(NamedTuple):
    report: Mismatch
    culprits: Sequence[int]
    #: The ranks that it stops itself. Others are stuck behind these.
    stops: Sequence[int]


def blame_hang(logs: Mapping[int, CallLog], without_log: Sequence[int], locate: Locate) -> Diagnosis:
    job = _Job(logs)
    disputes = list(job.disputes())
    causes = [*disputes, *job.stalls(), *job.missing_calls(disputes)]
    for more in (job.stuck_inside, job.cycles):
        causes += more(job.waiting - job.behind(rank for cause in causes for rank in cause.stops))
    if len(causes) == 1 and len(without_log) == 1 and job.awaited_alone(causes[0].stops, without_log[0]):
        causes = [causes[0]._replace(culprits=without_log)]

    culprits = {rank for cause in causes for rank in cause.culprits}
    findings = [_finding(cause, job.behind(cause.stops) - culprits, locate) for cause in causes[:MOST_FINDINGS]]
    stopped_at = {rank: front[0] for rank, front in job.fronts.items()}
    return Diagnosis(with_remainder(findings, len(causes)), sorted(culprits), stopped_at)


def _finding(cause: _Cause, victims: set[int], locate: Locate) -> Finding:
    finding = to_finding(cause.report._replace(culprit=None), locate)
    notes = list(finding.notes)
    if cause.culprits:
        notes.append(f"at fault: {ranks_phrase(cause.culprits)}")
    if victims:
        notes.append(f"{'only stuck behind that' if cause.culprits else 'stuck'}: {ranks_phrase(victims)}")
    culprit = cause.culprits[0] if len(cause.culprits) == 1 else None
    return msgspec.structs.replace(finding, culprit=culprit, victims=sorted(victims), notes=notes)


def _front(pending: Sequence[Call]) -> list[Call]:
    return [pending[0], *itertools.takewhile(lambda call: call.batched, pending[1:])]


class _Job:
    def __init__(self, logs: Mapping[int, CallLog]) -> None:
        self.logs, self.matching = logs, match_calls(logs)
        self.pending = {rank: [call for call in logs[rank].calls if not call.completed] for rank in sorted(logs)}
        self.fronts = {rank: _front(pending) for rank, pending in self.pending.items() if pending}
        self.waiting = set(self.fronts)
        #: The operations at ranks' fronts, and those ranks.
        self.arrived: dict[Operation, list[int]] = defaultdict(list)
        for rank, front in self.fronts.items():
            for call in front:
                self.arrived[self._operation(call)].append(rank)
        #: For each rank, the operations that wait for it.
        self.awaited_by: dict[int, list[Operation]] = defaultdict(list)
        for operation in self.arrived:
            for rank in self._not_completed(operation):
                self.awaited_by[rank].append(operation)

    def _operation(self, call: Call) -> Operation:
        return self.matching.operations[call.group][call.sequence]

    def _completed(self, operation: Operation) -> set[int]:
        """A member that has gone past it, and shows no call for it, has completed it too."""
        latest = self.matching.latest(operation.group)
        reached = {rank for rank, sequence in latest.items() if sequence >= operation.sequence}
        return reached - {call.rank for call in operation.calls if not call.completed}

    def _not_completed(self, operation: Operation) -> set[int]:
        return set(operation.group.ranks) - self._completed(operation)

    def _late(self, operation: Operation) -> set[int]:
        """The members that have not come to it, as far as is known."""
        return self._not_completed(operation) - set(self.arrived[operation])

    def behind(self, ranks: Iterable[int]) -> set[int]:
        """These ranks, and all that wait for them, however indirectly."""
        found = reach(ranks, self._waiting_for, set[int | Operation]())
        return {node for node in found if not isinstance(node, Operation)}

    def _waiting_for(self, node: int | Operation) -> Sequence[int | Operation]:
        """Operations wait for ranks, and ranks for operations."""
        return self.arrived[node] if isinstance(node, Operation) else self.awaited_by.get(node, ())

    def awaited_alone(self, ranks: Sequence[int], absent: int) -> bool:
        """Whether one of these ranks waits for that one and for nobody else."""
        operations = {self._operation(call) for rank in ranks for call in self.fronts.get(rank, ())}
        return any(self._late(operation) == {absent} for operation in operations)

    def _disputed(self, operation: Operation) -> bool:
        disputed = self.matching.disputed.get(operation.group)
        return disputed is not None and disputed.sequence <= operation.sequence

    def disputes(self) -> Iterator[_Cause]:
        for group, operation in self.matching.disputed.items():
            *others, commonest = sides_of(operation)
            minority = sorted(call.rank for side in others for call in side)
            # A rank whose last call this was may have died of it.
            stops = {call.rank for call in operation.calls if call is self.logs[call.rank].calls[-1]}
            for each, ranks in self.arrived.items():
                if each.group is group and self._disputed(each):
                    stops.update(ranks)
            outvoted = len(minority) < len(commonest)
            yield _Cause(different_arguments(operation), minority if outvoted else [], sorted(stops))

    def stalls(self) -> Iterator[_Cause]:
        """A rank took part in an operation, as most of the members have completed it, and yet it never did."""
        stalled = {}
        operations = {self._operation(call) for pending in self.pending.values() for call in pending}
        for operation in operations:
            if operation.calls[0].arguments.operation.startswith(_NEED_ALL) and not self._disputed(operation):
                completed = self._completed(operation)
                if 2 * len(completed) >= len(operation.group.ranks):
                    stalled[operation] = completed
        by_operation: dict[Operation, list[Call]] = defaultdict(list)
        for pending in self.pending.values():
            if call := next((each for each in pending if self._operation(each) in stalled), None):
                by_operation[self._operation(call)].append(call)
        for operation, calls in by_operation.items():
            ranks = [call.rank for call in calls]
            message = (
                f"{operation.title}, {calls[0].name}, completes on {ranks_phrase(stalled[operation])} "
                f"and never on {ranks_phrase(ranks)}"
            )
            yield _Cause(Mismatch(message, calls, _DEVICE_HELP, kind="timeout"), ranks, ranks)

    def missing_calls(self, disputes: Sequence[_Cause]) -> Iterator[_Cause]:
        """Ranks that wait for nothing, while others wait for them."""
        blamed = {rank for cause in disputes for rank in cause.stops}
        # The largest groups come first: they show best who is the odd one out.
        for operation in sorted(self.arrived, key=lambda each: -len(self.arrived[each])):
            absent = [] if self._disputed(operation) else self.matching.absent(operation)
            idle = [rank for rank in absent if self.logs[rank].ending == Ending.FINISHED and rank not in blamed]
            if idle:
                blamed.update(idle)
                present = [call.rank for call in operation.calls]
                message, help = never_issued(operation, idle)
                help = f"look where the host of {ranks_phrase(idle)} is stuck, or why it went another way: {help}"
                last_calls = [call for rank in idle[:1] for call in self.logs[rank].calls[-1:]]
                notes = [f"the second line is rank {call.rank}'s last call" for call in last_calls]
                report = Mismatch(message, [operation.calls[0], *last_calls], help, notes=notes)
                extra_call = self.waiting == {odd_one_out([present, idle])}
                yield _Cause(report, present if extra_call else idle, present if extra_call else idle)

    def stuck_inside(self, ranks: set[int]) -> Iterator[_Cause]:
        """Operations that these ranks have come to, and that wait for no member of which anything is known."""
        for operation, arrived in self.arrived.items():
            late = self._late(operation)
            if not ranks.issuperset(arrived) or late & self.matching.latest(operation.group).keys():
                continue
            if late & self.waiting:
                continue
            what = f"{operation.title}, {operation.calls[0].name}"
            if late:
                message = f"{what}, has {ranks_phrase(arrived)} in it, and there is no record of {ranks_phrase(late)}"
                help = "a rank that dies or freezes leaves no dump: look at its log and its host"
            else:
                message = f"{what}, never completes on {ranks_phrase(arrived)}, though every member has issued it"
                help = "look at the network between them, and at a kernel that may hang before it on one of them"
            calls = [call for call in operation.calls if call.rank == arrived[0]]
            ranks = ranks - self.behind(arrived)
            yield _Cause(Mismatch(message, calls, help, kind="timeout"), [], arrived)

    def cycles(self, ranks: set[int]) -> Iterator[_Cause]:
        """Every rank that is left waits for another of them."""
        while ranks:
            logs = {rank: msgspec.structs.replace(self.logs[rank], calls=self.pending[rank]) for rank in ranks}
            report = next(conflicting_orders(match_calls(logs)), None)
            if report is None:
                calls = [self.fronts[rank][0] for rank in sorted(ranks)]
                message = f"the calls of {ranks_phrase(ranks)} never complete, and the dumps do not show why"
                report = Mismatch(message, calls, "dump again with a larger TORCH_FR_BUFFER_SIZE", kind="timeout")
                stops = sorted(ranks)
            else:
                stops = sorted({call.rank for call in report.shown})
            yield _Cause(report, self._odd_order(report, stops), stops)
            ranks = ranks - self.behind(stops)

    def _odd_order(self, report: Mismatch, stops: Sequence[int]) -> list[int]:
        """In a cycle of two operations, the one rank that has come to the other than all the rest."""
        if report.culprit is not None:
            return [report.culprit]
        operations = {self._operation(self.fronts[rank][0]) for rank in stops}
        if len(operations) != 2:
            return []
        in_both = set.intersection(*(set(each.group.ranks) for each in operations))
        odd = odd_one_out([rank for rank in self.arrived[each] if rank in in_both] for each in operations)
        return [] if odd is None else [odd]
