"""Queues what a rank has recorded, as a program."""

import functools
import itertools
import linecache
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from ...devices.elements import element_type
from ...ops.collectives.regular import NO_CLAIM
from ...ops.executor.executor import Executor
from ...ops.executor.rank import Rank
from ...ops.groups.dispatch import Dispatcher
from ...ops.groups.program import Program
from ...scheduler.findings import Finding, TaskRef, base_name
from ...scheduler.stream import Stream
from ...scheduler.table.entries import Action
from ...scheduler.table.handles import Buffer, Event, OnDemand
from ...scheduler.table.kinds import Kind
from ...scheduler.table.operands import compute_ps
from ...scheduler.table.rows import NONE, Mode
from ...scheduler.table.sites import Site
from . import records
from .calls import Caller, Operands, UnevenCountsDisagree, operands_of
from .records import HOST, Record, Span, Touch

#: A strided tensor with more separate runs of bytes counts as all that lies between its ends.
MAX_RUNS = 2**14
#: Only so that ranges are shown in the tensor's own elements.
_TYPE_OF_SIZE = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


class ScriptFailed(Exception):
    """Stands for what ended a rank's process."""


class Script:
    """The ranks' records, and what their replays share."""

    def __init__(
        self, name: str, logs: Sequence[list[Record]], algorithms: Mapping[str, Executor], check_buffers: bool
    ) -> None:
        self.logs, self.algorithms, self.check_buffers = logs, algorithms, check_buffers
        lines = {(each.file, each.number) for log in logs for each in log if type(each) is records.Line}
        #: The first stands for a line that is not known.
        self.sites = [Site(name, 0, ""), *(Site(*line, linecache.getline(*line).strip()) for line in sorted(lines))]
        self.places = {(site.file, site.line): place for place, site in enumerate(self.sites)}
        self.program = Program(self._replay, NO_CLAIM, name, defaults={"sized": False}, site=self.sites[0])
        self.forget_replay()

    def forget_replay(self) -> None:
        #: What the replay has found, that no check can.
        self.findings: list[Finding] = []
        #: The tasks at which a collective uses the script's tensors, and its name.
        self.uses: dict[int, str] = {}
        #: For each rank that has come to its end, the line of that.
        self.ends: dict[int, Site] = {}

    async def _replay(self, rank: Rank) -> None:
        await _Replay(self, rank).run()


class _Replay:
    def __init__(self, script: Script, rank: Rank) -> None:
        self._script, self._rank, self._log = script, rank, script.logs[rank.id]
        self._table, self._dispatcher = rank.main.table, rank.launcher.state(Dispatcher)
        self._device = rank.topology.machine.device
        self._caller = Caller(self._dispatcher, rank.main, script.algorithms, script.check_buffers)
        self._sites = {NONE: self._table.sites.of_list(script.sites)}
        self._streams = {HOST: rank.main}
        self._table.stream_names[rank.main.id] = "host"
        self._events = OnDemand[int, Event](functools.partial(self._table.add_signal, Event, rank.id))
        self._storages: dict[int, records.Storage] = {}
        self._memory = OnDemand[int, Buffer](self._allocate)
        self._buffers: dict[Hashable, Buffer] = {}
        self._shared = _shared_storages(self._log)

    async def run(self) -> None:
        for record in self._log:
            if type(record) is records.Operation:
                self._operation(record)
            elif isinstance(record, records.Task):
                if not await self._task(record):
                    return
            else:
                self._declare(record)

    def _declare(self, record: Record) -> None:
        match record:
            case records.Storage():
                self._storages[record.id] = record
            case records.Line(id, file, number):
                self._sites[id] = self._sites[NONE] + self._script.places[file, number]
            case records.NewStream(id, name):
                self._streams[id] = self._rank.launcher.extra_stream(self._rank.id, name, active=True)
            case records.Ending():
                self._end(record)

    async def _task(self, record: records.Task) -> bool:
        """Returns whether the rank can go on."""
        stream, site = self._streams[record.stream], self._sites[record.line]
        match record:
            case records.RecordEvent():
                stream.queue(site, Kind.EVENT_RECORD, ref=self._events[record.event].id)
            case records.WaitEvent():
                stream.queue(site, Kind.EVENT_WAIT, ref=self._events[record.event].id, amount=NONE)
            case records.Synchronize():
                await stream.cluster.synchronize(stream, site, None)
            case records.Issue():
                try:
                    self._issue(record, stream, site)
                except UnevenCountsDisagree as error:
                    self._script.findings.append(self._uneven_mismatch(record, str(error)))
                    return False
        return True

    def _issue(self, issue: records.Issue, stream: Stream, site: int) -> None:
        """The algorithm works on buffers of the group's, and the tensors are used by a task before it and one after.

        So a race names the script's call on its own rank, not a line of an algorithm on another.
        """
        operands = [self._operands(issue, call) for call in issue.calls]
        self._use_tensors(issue, stream, site)
        self._caller.issue(issue, operands, site, stream)
        self._use_tensors(issue, stream, site)

    def _use_tensors(self, issue: records.Issue, stream: Stream, site: int) -> None:
        for call in issue.calls:
            spans = [(call.input, Mode.READ), (call.output, Mode.WRITE)]
            if shared := [(span, mode) for span, mode in spans if span and span.storage in self._shared]:
                for span, mode in shared:
                    self._table.touch(self._memory[span.storage][span.offset_bytes :][: span.size_bytes], mode)
                self._script.uses[stream.queue(site, Kind.SLEEP)] = call.name

    def _operands(self, issue: records.Issue, call: records.Call) -> Operands:
        """Calls that run one after another may share them, and then repeat an earlier launch's tasks."""
        is_message, sides = call.name in ("send", "recv"), itertools.count()
        series: Hashable = issue.ranks, issue.group, (call.name, call.member) if is_message else None
        algorithm = self._script.algorithms.get("send_recv" if is_message else call.name)
        if algorithm and not algorithm.repeatable:  # or an earlier launch's result could pass for this one's
            series = object()

        def allocate(span: Span) -> Buffer:
            # Tensors from one line count as one, because correct ranks may make them in different orders.
            origin = self._table.sites[self._sites[self._storages[span.storage].line]], span.offset_bytes
            key = series, next(sides), origin, span.size_bytes, call.dtype
            if key not in self._buffers:
                count = span.size_bytes // element_type(call.dtype).size_bytes
                buffer = self._table.add_region(self._rank.id, _name(origin[0]), count, element_type(call.dtype))
                self._dispatcher.origins[buffer.region.id] = origin
                self._buffers[key] = buffer.view("uint8")
            return self._buffers[key]

        return operands_of(call, allocate)

    def _uneven_mismatch(self, issue: records.Issue, message: str) -> Finding:
        site, stream = (
            self._table.sites[self._sites[issue.line]],
            self._table.stream_name(self._streams[issue.stream].id),
        )
        call = TaskRef(self._rank.id, stream, 0, issue.calls[0].name, site.file, site.line, source=site.text)
        help = "the size that a rank sends to another must be the size that the other expects from it"
        return Finding("mismatch", message, victims=list(issue.ranks), tasks=[call], help=help)

    def _end(self, ending: records.Ending) -> None:
        site = self._sites[ending.line]
        if ending.failure:
            raise ScriptFailed(ending)
        self._script.ends[self._rank.id] = self._table.sites[site]
        # A process waits for its device as it exits, so a stream that is still busy then is no fault.
        for stream in list(self._streams.values())[1:]:
            event = self._table.add_signal(Event, self._rank.id, f"{self._table.stream_name(stream.id)} has ended")
            stream.queue(site, Kind.EVENT_RECORD, ref=event.id)
            self._rank.main.queue(site, Kind.EVENT_WAIT, ref=event.id, amount=NONE)

    def _operation(self, record: records.Operation) -> None:
        size_bytes, reads, writes = 0, list[Buffer](), list[Buffer]()
        for touches, buffers in ((record.reads, reads), (record.writes, writes)):
            for touch in touches:
                size_bytes += touch[2] * math.prod(count for _, count in touch[3]) if touch[3] else touch[2]
                if touch[0] in self._shared:
                    buffers += self._runs(touch)
        stream, site, device = self._streams[record.stream], self._sites[record.line], self._device
        action = Action(record.name, tuple(reads), tuple(writes))
        if record.name == records.FREE:
            stream.queue_action(site, Kind.FREE, action)
        else:
            work_ps = 0 if record.name == "empty" else compute_ps(device, record.flops, size_bytes, device.cores)
            stream.queue_action(site, Kind.COMPUTE, action, dst=device.cores, amount=work_ps)

    def _runs(self, touch: Touch) -> Iterator[Buffer]:
        storage, offset, run_bytes, repeats = touch
        starts = [offset]
        if math.prod(count for _, count in repeats) > MAX_RUNS:
            run_bytes += sum(stride * (count - 1) for stride, count in repeats)
        else:
            for stride, count in repeats:
                starts = np.add.outer(np.arange(count) * stride, starts).ravel().tolist()
        memory = self._memory[storage]
        return (memory[start : start + run_bytes] for start in starts)

    def _allocate(self, id: int) -> Buffer:
        storage = self._storages[id]
        element = element_type(_TYPE_OF_SIZE.get(storage.item_bytes, "int64"))
        name, count = _name(self._table.sites[self._sites[storage.line]]), -(-storage.size_bytes // element.size_bytes)
        return self._table.add_region(self._rank.id, name, count, element).view("uint8")


def _name(made_at: Site) -> str:
    return f"tensor({base_name(made_at.file)}:{made_at.line})"


def _shared_storages(log: list[Record]) -> set[int]:
    """Those that several streams use. The others cannot race, and need no place in the table."""
    first_users, shared = dict[int, int](), set[int]()
    for record in log:
        if type(record) is records.Operation:
            storages = [touch[0] for touch in (*record.reads, *record.writes)]
        elif type(record) is records.Issue:
            storages = [span.storage for call in record.calls for span in (call.input, call.output) if span]
        else:
            continue
        shared.update(each for each in storages if first_users.setdefault(each, record.stream) != record.stream)
    return shared
