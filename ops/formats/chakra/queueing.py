"""Queues the ranks' nodes: each on a stream, with events for the dependencies between streams."""

from collections.abc import Hashable, Mapping, Sequence
from typing import overload

import numpy as np

from ....devices.topology import Topology
from ....scheduler.stream import Stream
from ....scheduler.table.entries import Action
from ....scheduler.table.handles import Event, OnDemand
from ....scheduler.table.kinds import Kind, Option
from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE, PS_PER_US, ROW, Rows, pack_row
from ...executor.executor import Executor
from ...executor.launch import Launcher
from ...executor.rank import Rank
from ...groups.dispatch import Dispatcher
from ...groups.inline import InlineCall
from .calls import Caller
from .folder import Trace
from .guesses import kernel_ps
from .layout import MAIN, Layout, lay_out
from .nodes import DEVICE, HOST, MEMORY, Node, Work
from .ordering import Schedule

_ROW_BYTES = ROW.itemsize
#: From so many nodes that communicate, `auto` folds a trace. That is sooner than a program, which may have data.
_MANY_CALLS = 5000


class _Lines(Sequence[str]):
    """A file as text, with a line for each node. Only the lines that are shown are ever made."""

    def __init__(self, nodes: list[Node], numbers: Ints) -> None:
        self._nodes, self._numbers = nodes, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: int | slice) -> str | list[str]:
        if isinstance(place, slice):
            return [str(self._nodes[number]) for number in self._numbers[place]]
        return str(self._nodes[self._numbers[place]])


class TraceQueuer:
    """Keeps what a trace's ranks have in common, on one topology."""

    def __init__(self, trace: Trace, topology: Topology, algorithms: Mapping[str, Executor]) -> None:
        self.trace, self.topology, self.algorithms = trace, topology, algorithms
        self.schedule = Schedule(trace, topology)
        self._communicates = np.array([bool(work.operation) for work in trace.nodes.works])
        self._calls = sum(np.count_nonzero(self._communicates[trace.works_of(rank)]) for rank in range(topology.size))
        self._layouts: dict[Hashable, Layout] = {}

    def queue(self, rank: Rank) -> None:
        if self._calls >= _MANY_CALLS and (folder := rank.launcher.state(Dispatcher).folder):
            folder.is_on = True
        if len(self.trace.files[rank.id].numbers):
            _RankQueuer(self, rank).queue()

    def node_rows(self, launcher: Launcher) -> Rows:
        """The task of each of the trace's different nodes, less its stream and site. Empty for one that communicates.

        A recorded time has its contention in it already. So a kernel asks for one core, and nothing slows it.
        """
        table, cores, rows = launcher.cluster.table, launcher.cluster.table.device.cores, list[bytes]()
        actions = OnDemand[str, int](lambda name: table.add_action(Action(name or "compute")))
        for node in self.trace.nodes.objects:
            work, time_ps = node.work, node.duration_us * PS_PER_US
            if work.operation:
                rows.append(bytes(_ROW_BYTES))
            elif work.lane in (HOST, MEMORY):
                rows.append(pack_row(Kind.SLEEP, 0, 0, 0, 0, 0, 0, 0, 0, time_ps))
            else:
                time_ps = time_ps or kernel_ps(work, table.topology)
                rows.append(pack_row(Kind.COMPUTE, 0, 0, 0, 0, 0, actions[node.name], 1, 0, round(time_ps / cores)))
        table.pin_actions()
        return np.frombuffer(b"".join(rows), ROW)

    def layout(self, rank: int, order: Ints) -> tuple[Layout, list[str]]:
        """With the names of its lanes. The main stream takes the lane of the rank's first kernel."""
        works, graph = self.trace.works_of(rank), self.trace.graphs[rank]
        numbers, firsts, inverse = np.unique(works, return_index=True, return_inverse=True)
        own = [(int(each), self.trace.nodes.works[numbers[each]]) for each in np.argsort(firsts)]
        main = next((work.lane for _, work in own if work.lane not in ("", HOST, MEMORY)), DEVICE)
        names, of_works = {main: MAIN}, np.empty(len(own), np.int32)
        for place, work in own:
            of_works[place] = names.setdefault(_lane_name(work), len(names))
        lanes, communicates = of_works[inverse], self._communicates[works]
        key = graph, order.tobytes(), lanes.tobytes(), communicates.tobytes()
        if key not in self._layouts:
            self._layouts[key] = lay_out(graph, order.tolist(), lanes.tolist(), communicates.tolist())
        return self._layouts[key], list(names)


def _lane_name(work: Work) -> str:
    if work.is_message:
        return f"nodes of {work.operation} with rank {work.peer}"
    return work.lane or f"nodes of group {work.group}"


class _RankQueuer:
    def __init__(self, shared: TraceQueuer, rank: Rank) -> None:
        trace, self._rank, self._table = shared.trace, rank, rank.main.table
        self._shared, self._file, self._order = shared, trace.files[rank.id], shared.schedule.order(rank.id)
        self._layout, self._lane_names = shared.layout(rank.id, self._order)
        lines = _Lines(trace.nodes.objects, self._file.numbers)
        self._first_site = self._table.sites.of_file(self._file.name, lines) + 1
        self._caller = Caller(rank, trace.groups[rank.id], shared.schedule, shared.algorithms)
        #: By work, for the collectives that have been called once and can be repeated as a single task.
        self._inline_calls: dict[int, InlineCall] = {}

    def queue(self) -> None:
        table, first_site, streams = self._table, self._first_site, self._forked()
        rows, works = self._rows(streams), self._shared.trace.works_of(self._rank.id).tolist()
        inline_calls, ends, queued = self._inline_calls, dict[int, Event](), 0
        for turn, place, lane, communicates, may_be_inline, waits, is_awaited in self._layout.steps:
            table.tail += rows[queued * _ROW_BYTES : turn * _ROW_BYTES]
            site, queued = first_site + place, turn + 1
            for each in waits:
                _wait(streams[lane], site, ends[each])
            if not communicates:
                table.tail += rows[turn * _ROW_BYTES : queued * _ROW_BYTES]
            elif not (may_be_inline and (inline := inline_calls.get(works[place])) and inline.queue_awaited(site)):
                self._call(place, works[place], streams[lane])
            if is_awaited:
                ends[place] = self._record_end(streams[lane], place)
        table.tail += rows[queued * _ROW_BYTES :]
        for lane, (_, last) in self._layout.ends.items():
            _wait(streams[MAIN], first_site + last, self._record_end(streams[lane], last))

    def _forked(self) -> dict[int, Stream]:
        rank, streams = self._rank, {MAIN: self._rank.main}
        begun = self._record(rank.main, int(self._order[0]), "the trace has begun")
        for lane, (first, _) in self._layout.ends.items():
            streams[lane] = rank.launcher.extra_stream(rank.id, self._lane_names[lane], active=True)
            _wait(streams[lane], self._first_site + first, begun)
        return streams

    def _rows(self, streams: Mapping[int, Stream]) -> bytes:
        """A row for each node, in the order of queueing."""
        self._table.require_room(len(self._order))
        rows = self._rank.launcher.state(self._shared.node_rows).take(self._file.numbers[self._order])
        ids = np.array([streams.get(lane, streams[MAIN]).id for lane in range(len(self._lane_names))])
        rows["stream"], rows["site"] = ids[self._layout.lanes], self._order + self._first_site
        return rows.tobytes()

    def _call(self, place: int, number: int, stream: Stream) -> None:
        work, schedule = self._shared.trace.nodes.works[number], self._shared.schedule
        operation = int(schedule.operations[self._rank.id][place])
        self._caller.call(work, operation, stream, self._first_site + place)
        if number not in self._inline_calls and self._may_repeat(work) and (inline := self._caller.as_inline(work)):
            self._inline_calls[number] = inline

    def _may_repeat(self, work: Work) -> bool:
        """Whether alike nodes always make the same collective call."""
        return not work.is_message and work.operation not in self._shared.schedule.with_sizes_that_differ

    def _record_end(self, stream: Stream, place: int) -> Event:
        node = self._shared.trace.nodes.objects[self._file.numbers[place]]
        return self._record(stream, place, f"node {node.id} has ended")

    def _record(self, stream: Stream, place: int, name: str) -> Event:
        event = self._table.add_signal(Event, stream.rank, name)
        stream.queue(self._first_site + place, Kind.EVENT_RECORD, ref=event.id, options=Option.UNTIMED)
        return event


def _wait(stream: Stream, site: int, event: Event) -> None:
    stream.queue(site, Kind.EVENT_WAIT, ref=event.id, amount=NONE, options=Option.UNTIMED)
