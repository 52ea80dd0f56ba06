"""Makes a rank's recorded calls on Rankloom's groups."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import msgspec

from ...checks.rules.mismatch.calls import Arguments
from ...devices.errors import UsageError
from ...ops.executor.executor import Executor
from ...ops.groups.calls import Terms, Work
from ...ops.groups.dispatch import Dispatcher
from ...ops.groups.group import Group, How
from ...ops.groups.recorded import RecordedGroup
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer
from .records import Call, Issue, Record, Span

#: A call's input and output.
Operands = tuple[Buffer | None, Buffer | None]
_SCALED_SUMS = ("avg", "premul_sum")
_UNEVEN = {"all_to_all": "all_to_all_v"}


class UnevenCountsDisagree(Exception):
    """The members' split sizes do not fit together. That is bad input for an executor, and a fault in a script."""


class _ScaledTerms(Terms, frozen=True):
    """A sum to the algorithm, but not to a member that has asked for a plain one."""

    asked: str

    def arguments(self) -> Arguments:
        return msgspec.structs.replace(super().arguments(), reduction=self.asked)


class _ScriptGroup(RecordedGroup):
    def _terms(
        self, how: How, operation: str, count: int | None, dtype: str, op: str | None, root: int | None
    ) -> Terms:
        if op is None or op not in _SCALED_SUMS:
            return super()._terms(how, operation, count, dtype, op, root)
        terms = super()._terms(how, operation, count, dtype, "sum", root)
        return _ScaledTerms(**msgspec.structs.asdict(terms), asked=op)


def as_uneven(issue: Issue) -> Issue:
    """With each all-to-all as one that has split sizes. No rank can tell whether the others have given theirs."""
    calls = [msgspec.structs.replace(call, name=_UNEVEN.get(call.name, call.name)) for call in issue.calls]
    return msgspec.structs.replace(issue, calls=calls)


def match_all_to_alls(logs: Sequence[list[Record]]) -> None:
    """Where one member gives split sizes to an all-to-all, change the others' calls to have theirs too."""
    meetings = collections.defaultdict[Hashable, list[Call]](list)
    for log in logs:
        turns = collections.defaultdict[Hashable, Iterator[int]](itertools.count)
        for issue in (record for record in log if type(record) is Issue):
            for call in (call for call in issue.calls if call.name.startswith("all_to_all")):
                group = issue.ranks, issue.group
                meetings[group, next(turns[group])].append(call)
    for calls in meetings.values():
        if len({call.name for call in calls}) > 1:
            for call in calls:
                call.name = "all_to_all_v"


def operands_of(call: Call, allocate: Callable[[Span], Buffer]) -> Operands:
    """Bytes that stand for a call's tensors, and overlap as those do, so that an algorithm can work in place."""
    input, output = call.input, call.output
    if input and output and input.storage == output.storage:
        start = min(input.offset_bytes, output.offset_bytes)
        end = max(span.offset_bytes + span.size_bytes for span in (input, output))
        if end - start < input.size_bytes + output.size_bytes:
            whole = allocate(Span(input.storage, start, end - start))
            one, other = (whole[span.offset_bytes - start :][: span.size_bytes] for span in (input, output))
            return one.view(call.dtype), other.view(call.dtype)
    first, second = (None if span is None else allocate(span).view(call.dtype) for span in (input, output))
    return first, second


class Caller:
    """One rank's groups."""

    def __init__(
        self, dispatcher: Dispatcher, main: Stream, algorithms: Mapping[str, Executor], check_buffers: bool
    ) -> None:
        self._dispatcher, self._main = dispatcher, main
        self._algorithms, self._check_buffers = algorithms, check_buffers
        self._groups: dict[tuple[tuple[int, ...], str], _ScriptGroup] = {}

    def issue(self, issue: Issue, operands: Sequence[Operands], site: int, stream: Stream | None) -> list[Work]:
        if (key := (issue.ranks, issue.group)) not in self._groups:
            self._groups[key] = _ScriptGroup(self._dispatcher, self._main, *key, check_buffers=self._check_buffers)
        group, works, messages = self._groups[key], [], []
        group.site = site
        for call, (input, output) in zip(issue.calls, operands, strict=True):
            if call.name in ("send", "recv"):
                messages.append((call.name, input if output is None else output, call.member, call.tag))
            else:
                works.append(_collective(group, call, input, output, self._how(call.name, stream)))
        if messages:
            works.append(group.batch_send_recv(messages, **self._how("send_recv", stream)))
        return works

    def _how(self, collective: str, stream: Stream | None) -> How:
        return {"algorithm": self._algorithms.get(collective), "stream": stream}


def _collective(group: Group, call: Call, input: Buffer | None, output: Buffer | None, how: How) -> Work:
    arguments = {
        "all_reduce": (input, call.op),
        "broadcast": (input if output is None else output, call.member),
        "reduce": (input, call.member, call.op),
        "all_gather": (output, input),
        "reduce_scatter": (output, input, call.op),
        "scatter": (output, input, call.member),
        "gather": (output, input, call.member),
        "all_to_all": (output, input),
        "barrier": (),
        "all_gather_v": (output, input, call.recv_counts),
        "reduce_scatter_v": (output, input, call.send_counts, None, call.op),
        "all_to_all_v": (output, input, call.recv_counts, call.send_counts),
    }[call.name]
    try:
        work: Work = getattr(group, call.name)(*arguments, **how)
    except UsageError as error:
        if call.name.endswith("_v") and "counts: " in str(error):
            raise UnevenCountsDisagree(str(error).replace("counts: ", "")) from None
        raise
    return work
