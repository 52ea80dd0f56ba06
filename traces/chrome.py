"""A Chrome trace, for ui.perfetto.dev, with the task names and arguments of Ascend's profiler."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from ..devices.errors import UsageError
from ..devices.files import PathLike, plain
from ..devices.outputs import writing
from ..scheduler.execution import Execution
from ..scheduler.table.kinds import MOVES, REDUCES, Kind, has_bytes, has_peer
from ..scheduler.table.records import Bools, Ints
from ..scheduler.table.rows import NONE
from .spans import Spans, among, place_of, reads

#: Unless asked for, arrows are left out if there would be more than this.
MAX_ARROWS = 50_000
_SPANS_PER_WRITE = 20_000
_NOT_TASKS = (Kind.BEGIN, Kind.END, Kind.SYNCHRONIZE)
_ASCEND_NAMES = {kind: "Reduce_Inline" if kind in REDUCES else "Memcpy" for kind in MOVES} | {
    Kind.RECORD: "Notify_Record",
    Kind.WAIT: "Notify_Wait",
    Kind.BEGIN: "Launch_Begin",
    Kind.END: "Launch_End",
}
_Extras = dict[int, list[dict[str, Any]]]


class _Arguments(msgspec.Struct, gc=False, omit_defaults=True):
    stream: int = msgspec.field(name="stream id")
    task: int = msgspec.field(name="task id")
    source: str
    src: int | None = msgspec.field(name="src rank", default=None)
    dst: int | None = msgspec.field(name="dst rank", default=None)
    size_bytes: int | None = msgspec.field(name="size(Byte)", default=None)
    gbps: float | None = msgspec.field(name="bandwidth(GB/s)", default=None)
    link: str | None = msgspec.field(name="link type", default=None)
    transport: str | None = msgspec.field(name="transport type", default=None)
    signal: int | None = msgspec.field(name="notify_id", default=None)
    name: str | None = None
    outcome: str | None = None


class _Slice(msgspec.Struct, gc=False):
    ph: str
    name: str
    cat: str
    pid: int
    tid: int
    ts: float
    dur: float
    args: _Arguments


class _Metadata(msgspec.Struct, gc=False, omit_defaults=True):
    ph: str
    name: str
    args: dict[str, Any]
    pid: int
    tid: int | None = None


def write_trace(
    path: PathLike, execution: Execution, *, ranks: Iterable[int] | None = None, arrows: bool | None = None
) -> None:
    """Write the tasks of all ranks, or of `ranks`. Unless told, it has arrows if there are at most `MAX_ARROWS`."""
    spans = Spans(execution, None if ranks is None else _chosen(ranks, execution.topology.size))
    trace = _Trace(spans, len(spans.arrows[0]) <= MAX_ARROWS if arrows is None else arrows)
    about = {"topology": plain(execution.topology.name), "arrows left out": len(spans.arrows[0]) - len(trace.waits)}
    with writing(path) as file:
        file.write(b'{"displayTimeUnit":"ns","otherData":%b,"traceEvents":[' % msgspec.json.encode(about))
        for number, events in enumerate(filter(None, trace.batches())):
            file.write(b",\n" if number else b"\n")
            file.write(memoryview(msgspec.json.encode(events))[1:-1])
        file.write(b"\n]}\n")


def _chosen(ranks: Iterable[int], size: int) -> Ints:
    chosen = list(itertools.islice(ranks, 2**20)) if isinstance(ranks, Iterable) else []
    if not chosen:
        raise UsageError(f"the ranks to trace are a list of one or more, not {ranks!r}")
    for rank in chosen:
        if not isinstance(rank, int | np.integer) or not 0 <= rank < size:
            raise UsageError(f"there is no rank {rank!r} to trace: the ranks are 0 to {size - 1}")
    return np.array(chosen)


def _words(texts: Sequence[str]) -> Ints:
    """An array to look texts up in, where NONE gives None."""
    return np.array([*map(plain, texts), None], object)


def _where(present: Bools, values: Ints) -> Ints:
    cells = np.full(len(values), None)
    cells[present] = values[present]
    return cells


class _Trace:
    """Events are written in the order in which tasks took effect, since Perfetto must meet an arrow's start first."""

    def __init__(self, spans: Spans, arrows: bool) -> None:
        self.spans = spans
        # Perfetto keeps whole ns. Rounding both ends, and never a duration, keeps neighbours from overlapping.
        self.start_ns, self.end_ns = (spans.start_ps + 500) // 1000, (spans.end_ps + 500) // 1000
        # A thread id that equals a process id would be taken for that process's main thread.
        self.first_tid = spans.execution.topology.size
        self.records, self.waits = (ends if arrows else ends[:0] for ends in spans.arrows)
        levels = spans.execution.topology.machine.levels
        self.links = _words([*(level.link for level in levels), "ON_CHIP"])
        self.transports = _words([*(level.transport for level in levels), "LOCAL"])
        self.names = _words([*(_ASCEND_NAMES.get(kind, kind.word.title()) for kind in Kind), "RDMASend"])
        self.categories = _words([kind.word for kind in Kind])
        self.places = _words([place_of(site) for site in spans.sites[0]])
        self.labels = _words(spans.labels[0])
        self.stream_numbers = np.array(spans.execution.table.stream_numbers)
        self.remarks = np.full(len(spans), None)
        self.remarks[list(spans.remarks)] = list(spans.remarks.values())

    def batches(self) -> Iterator[list[Any]]:
        spans = self.spans
        yield list(self._metadata())
        completed = spans.of_task[spans.execution.order]
        order = np.concatenate([completed[completed != NONE], np.flatnonzero(spans.steps["position"] == NONE)])
        before, after = self._extras()
        has_extras = np.zeros(len(spans), bool)
        has_extras[[*before, *after]] = True
        for first in range(0, len(order), _SPANS_PER_WRITE):
            batch = order[first : first + _SPANS_PER_WRITE]
            slices, events, done = self._slices(batch), list[Any](), 0
            for place in np.flatnonzero(has_extras[batch]).tolist():
                span = int(batch[place])
                events += (*slices[done:place], *before.get(span, ()), slices[place], *after.get(span, ()))
                done = place + 1
            yield events + slices[done:]

    def _metadata(self) -> Iterator[_Metadata]:
        spans, named = self.spans, functools.cache(lambda name: {"name": plain(name)})
        for rank in np.unique(spans.lane_ranks).tolist():
            yield _Metadata("M", "process_name", {"name": f"rank {rank}"}, rank)
            yield _Metadata("M", "process_sort_index", {"sort_index": rank}, rank)
        for tid, (rank, name) in enumerate(
            zip(spans.lane_ranks.tolist(), spans.lane_names, strict=True), self.first_tid
        ):
            yield _Metadata("M", "thread_name", named(name), rank, tid)
            yield _Metadata("M", "thread_sort_index", {"sort_index": tid}, rank, tid)

    def _extras(self) -> tuple[_Extras, _Extras]:
        """The events before and after a span's own: the ends of its arrows, and the mark where a stream stopped."""
        spans, start_ns, end_ns, before, after = self.spans, self.start_ns, self.end_ns, _Extras(), _Extras()
        # A point on the edge between two slices could bind to either.
        inside_ns = start_ns + (end_ns - start_ns > 1)
        opens_lane = np.diff(spans.lanes, prepend=NONE, append=NONE) != 0
        opens_instant = opens_lane[:-1] | (np.diff(start_ns, prepend=NONE) != 0)
        first_of_instant = np.maximum.accumulate(np.where(opens_instant, np.arange(len(spans)), 0))

        def add(extras: _Extras, span: int, time_ns: int, **event: Any) -> None:
            thread = {"pid": int(spans.ranks[span]), "tid": self.first_tid + int(spans.lanes[span])}
            extras.setdefault(span, []).append(event | thread | {"ts": int(time_ns) / 1000})

        for number, (record, wait) in enumerate(zip(self.records.tolist(), self.waits.tolist(), strict=True), 1):
            arrow = {"name": "signal", "cat": "signal", "id": number}
            if opens_instant[record] or start_ns[record] == end_ns[record]:
                add(after, record, inside_ns[record], ph="s", **arrow)
            else:
                # Perfetto nests the empty slices of this instant inside the record, and would bind to the last.
                add(before, int(first_of_instant[record]), start_ns[record], ph="s", **arrow)
            # Perfetto would reverse an arrow into a wait that began before its record, so it ends at what follows.
            if opens_lane[wait + 1]:
                add(after, wait, end_ns[wait], ph="i", s="t", name="Wait_Passed", cat="mark")
                add(after, wait, end_ns[wait], ph="f", bp="e", **arrow)
            else:
                add(after, wait + 1, inside_ns[wait + 1], ph="f", bp="e", **arrow)
        for span in np.flatnonzero(spans.stuck).tolist():
            add(after, span, end_ns[span], ph="i", s="t", name=f"Stopped: {spans.remarks[span]}", cat="mark")
        return before, after

    def _slices(self, batch: Ints) -> list[_Slice]:
        spans = self.spans
        kinds, ranks, peers = spans.kinds[batch], spans.ranks[batch], spans.peers[batch]
        start_ns, length_ns = self.start_ns[batch], self.end_ns[batch] - self.start_ns[batch]
        sizes, length_ps = spans.sizes[batch], spans.end_ps[batch] - spans.start_ps[batch]
        moves, sized = has_peer(kinds), has_bytes(kinds) | (kinds == Kind.FOLDED)
        src, dst = np.where(reads(kinds), peers, ranks), np.where(reads(kinds), ranks, peers)
        routed, signals = moves | spans.on_signal[batch], spans.signals[1][batch]
        levels = np.where(routed & (peers != NONE), self._levels(ranks, peers), NONE)
        remarks = self.remarks[batch]
        timed = sized & (length_ps > 0) & (spans.steps["position"][batch] != NONE)
        arguments = (
            self.stream_numbers[spans.rows["stream"][batch]],
            spans.steps["index"][batch],
            self.places[spans.sites[1][batch]],
            _where(routed & (src != NONE), src),
            _where(routed, dst),
            _where(sized, sizes),
            _where(timed, np.round(sizes * 1000.0 / np.maximum(length_ps, 1), 3)),
            self.links[levels],
            self.transports[levels],
            _where(signals != NONE, signals),
            self.labels[spans.labels[1][batch]],
            remarks,
        )
        columns = (
            _words(["X", "i"])[(among(kinds, _NOT_TASKS) & (length_ns == 0)).view(np.uint8)],
            self.names[np.where(moves & (self.transports == "RDMA")[levels], len(Kind), kinds)],
            self.categories[kinds],
            ranks,
            self.first_tid + spans.lanes[batch],
            start_ns / 1000,
            length_ns / 1000,
        )
        cells = map(_Arguments, *(column.tolist() for column in arguments))
        return list(map(_Slice, *(column.tolist() for column in columns), cells))

    def _levels(self, ranks: Ints, peers: Ints) -> Ints:
        """The level that joins each pair of ranks; on one device, the number of levels."""
        groups = self.spans.execution.timeline.wiring.fabric.seats["group"]
        return np.where(ranks == peers, len(groups), np.argmax(groups[:, ranks] == groups[:, peers], axis=0))
