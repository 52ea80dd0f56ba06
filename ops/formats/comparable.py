"""An execution with its names taken off: which transfers it makes, and which of them come before which."""

import functools
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...checks.happens_before import happens_before
from ...devices.elements import ELEMENT_TYPES, REDUCTIONS
from ...devices.errors import Undecidable
from ...scheduler.execution import Execution
from ...scheduler.table.addresses import offset_of, region_of, start_of
from ...scheduler.table.kinds import REDUCES, Kind, Option, is_host_copy, is_move, is_packet_move, is_reduce
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE, Mode
from ...scheduler.table.table import TaskTable
from .reading import first_sources, launch_numbers, require_no_host_code, require_plain_launches

MAX_ORDERINGS = 20_000_000
_COMPARED = "be compared"
_OTHERS = (Kind.BEGIN, Kind.END, Kind.MEMSET, Kind.FILL, Kind.DIVIDE, Kind.COMPUTE, Kind.FREE)


class Range(NamedTuple):
    rank: int
    #: The name of a launch's buffer; for the program's own, its place among those that the rank uses.
    buffer: str | int
    offset_bytes: int
    size_bytes: int

    def overlaps(self, other: "Range") -> bool:
        gap_bytes = other.offset_bytes - self.offset_bytes
        return self[:2] == other[:2] and -other.size_bytes < gap_bytes < self.size_bytes


class Transfer(NamedTuple):
    """A task that touches memory, or an end of a launch. Equal ones are told apart by `repeat`, in order."""

    launch: int
    rank: int
    kind: str
    writes: tuple[Range, ...]
    reads: tuple[Range, ...]
    #: Whatever else decides the values: the type and reduction, or the bytes that are set.
    detail: Hashable
    repeat: int

    def conflicts_with(self, other: "Transfer") -> bool:
        if "begin" in (self.kind, other.kind) or "end" in (self.kind, other.kind):
            mark, access = (self, other) if self.kind in ("begin", "end") else (other, self)
            return any(each.rank == mark.rank and isinstance(each.buffer, str) for each in access.writes + access.reads)
        return any(
            written.overlaps(touched)
            for writer, toucher in ((self, other), (other, self))
            for written in writer.writes
            for touched in toucher.writes + toucher.reads
        )


class Comparable:
    def __init__(self, execution: Execution) -> None:
        require_plain_launches(execution, _COMPARED)
        require_no_host_code(execution, _COMPARED)
        self.execution, rows = execution, execution.rows
        self.graph = happens_before(execution)[0]
        self.completed: Bools = execution.steps["position"] != NONE
        idle = (rows["amount"] == 0) | ((rows["dst"] == rows["src"]) & ~is_reduce(rows["kind"]))
        wanted = np.isin(rows["kind"], _OTHERS) | (is_move(rows["kind"]) & ~idle)
        tasks = np.concatenate((execution.order, np.flatnonzero(~self.completed)))
        self._windows = _packet_windows(execution.table)
        self._buffers = _buffer_names(execution, wanted & is_move(rows["kind"]))
        #: The task of each transfer, in the order in which they ran.
        self.tasks: dict[Transfer, int] = self._transfers(tasks[wanted[tasks]])

    def _range(self, address: int, size_bytes: int) -> Range:
        if (window := self._windows.get(region_of(address))) is not None:
            address, size_bytes = start_of(window) + 2 * offset_of(address), 2 * size_bytes
        region = self.execution.table.regions[region_of(address)]
        return Range(region.rank, self._buffers.get(region.id, NONE), offset_of(address), size_bytes)

    def _transfers(self, tasks: Ints) -> dict[Transfer, int]:
        execution, found, repeats = self.execution, {}, Counter[Hashable]()
        rows, moves = execution.rows[tasks], is_move(execution.rows["kind"][tasks])
        firsts = rows["dst"].copy()
        firsts[moves] = first_sources(execution, tasks[moves])
        places = (launch_numbers(execution)[tasks], execution.stream_ranks[rows["stream"]], firsts)
        for task, row, launch, rank, first in zip(
            tasks.tolist(), rows.tolist(), *(each.tolist() for each in places), strict=True
        ):
            key = launch, rank, *self._meaning(row, first)
            found[Transfer(*key, repeats[key])] = task
            repeats[key] += 1
        return found

    def _meaning(self, row: tuple[int, ...], first: int) -> tuple[str, tuple[Range, ...], tuple[Range, ...], Hashable]:
        kind, options, element, op, _, _, ref, dst, src, size_bytes = row
        if kind in (Kind.BEGIN, Kind.END):
            return _name(kind), (), (), None
        if not is_move(kind):
            action = self.execution.table.actions[ref]
            writes, reads = (
                tuple(self._range(each.address, each.size_bytes) for each in side)
                for side in (action.writes, action.reads)
            )
            if kind == Kind.DIVIDE:
                return _name(kind), writes, reads, f"by {src}"
            return _name(kind), writes, reads, None if action.values is None else action.values.tobytes()
        # Which of two sources comes first changes no bit, and nor does the call that a rank uses on its own memory.
        sources = [each for each in (first, src) if each != dst] or [dst]
        to, reads = self._range(dst, size_bytes), tuple(self._range(each, size_bytes) for each in sources)
        reads = tuple(sorted(reads, key=str)) if len(reads) > 1 else reads
        is_plain_local = to.rank == reads[0].rank and not is_packet_move(kind) and not is_host_copy(kind)
        name = _name(kind if not is_plain_local else Kind.LOCAL_REDUCE if kind in REDUCES else Kind.LOCAL_COPY)
        how = f"{REDUCTIONS[op]} of {ELEMENT_TYPES[element].name}"
        if options & Option.ATOMIC:
            how += ", atomic"
        return name, (to,), reads, how if kind in REDUCES else None

    def orderings(self, among: set[int]) -> Ints:
        """Enough orderings of these tasks for all the others to follow.

        Three rows: the earlier task, the later, and the last wait between them, or NONE if they share a stream.
        """
        execution, sources = self.execution, dict[int, list[int]]()
        for source, target in self.graph.edges.T.tolist():
            sources.setdefault(target, []).append(source)
        # What each task follows most closely: for some streams, the last task among those asked for, and the wait.
        fronts: dict[int, dict[int, tuple[int, int]]] = {NONE: {}}
        order, found, work = execution.order, list[int](), 0
        positions = execution.steps["position"].tolist()
        columns = order, execution.steps["previous"][order], execution.rows["stream"][order]
        for task, previous, stream in zip(*(column.tolist() for column in columns), strict=True):
            front = fronts.get(previous, {})
            if task in sources:
                front = dict(front)
                for source in sources[task]:
                    for its_stream, (early, _) in fronts.get(source, {}).items():
                        if its_stream not in front or positions[front[its_stream][0]] < positions[early]:
                            front[its_stream] = early, task
                work += len(front)
            if task in among:
                found += (each for early, wait in front.values() for each in (early, task, wait))
                work, front = work + len(front), {stream: (task, NONE)}
            if work > MAX_ORDERINGS:
                raise Undecidable(f"more than {MAX_ORDERINGS:,} orderings to compare; compare on fewer ranks")
            fronts[task] = front
        return np.array(found, np.int64).reshape(-1, 3).T


def _packet_windows(table: TaskTable) -> dict[int, int]:
    """By the region that holds their payload."""
    return {mailbox.payload.region.id: window for window, mailbox in table.mailboxes.items() if mailbox.payload}


def _buffer_names(execution: Execution, moves: Bools) -> dict[int, str | int]:
    """By region. A program's own are numbered on each rank in the order in which they were made, if they are used."""
    rows, table, counts = execution.rows, execution.table, Counter[int]()
    lent = [each.region for launch in execution.launches for each in (launch.input, launch.output, launch.scratch)]
    names: dict[int, str | int] = {region.id: region.name for region in lent}
    touches = table.touches[table.touches["mode"] != Mode.FLAG]
    used = region_of(np.concatenate((rows["dst"][moves], rows["src"][moves], touches["address"])))
    regions = [table.regions[id] for id in np.setdiff1d(used, np.array(list(_packet_windows(table)), int)).tolist()]
    with_scratch = {region.rank for region in regions if names.get(region.id) == "scratch"}
    for region in (region for region in regions if region.id not in names):
        if region.name == "scratch" and region.rank not in with_scratch:  # MSCCL XML brings its own
            names[region.id] = region.name
            with_scratch.add(region.rank)
        else:
            names[region.id] = counts[region.rank]
            counts[region.rank] += 1
    return names


@functools.cache
def _name(kind: int) -> str:
    return Kind(kind).word
