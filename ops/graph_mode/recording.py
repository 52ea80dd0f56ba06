"""One launch of an executor, kept as rows: what a plan counts, and what a loaded operation queues again."""

import functools
from collections.abc import Sequence

import msgspec
import numpy as np

from ...devices.errors import Unsupported
from ...scheduler.execution import Execution
from ...scheduler.findings import base_name
from ...scheduler.state import Outcome
from ...scheduler.table.addresses import offset_of, region_of
from ...scheduler.table.gpu_state import GpuCall
from ...scheduler.table.kinds import Kind, Option, is_move
from ...scheduler.table.lowering import later_rows
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE, Rows, Touches
from ...scheduler.table.sites import Site
from ...scheduler.table.template import Template
from ..executor.launch import Usage


class Needs(msgspec.Struct, frozen=True):
    """What one rank uses."""

    #: Up to the last byte that any task touches.
    scratch_bytes: int
    sub_streams: int
    notifies: int
    tasks: int
    cores: int
    window_bytes: int


def is_kind(rows: Rows, *kinds: Kind) -> Bools:
    wanted = np.zeros(len(Kind), bool)
    wanted[list(kinds)] = True
    return wanted[rows["kind"]]


class Recording:
    """`gaps` are ranges of the input to zero before each launch. `max_cores` limits each rank's compute tasks."""

    def __init__(self, execution: Execution, usage: Usage, gaps: Sequence[slice], max_cores: int | None) -> None:
        self.execution, self.table, self.gaps = execution, execution.table, gaps
        self.size = execution.topology.size
        self.usage = usage
        device_cores = execution.topology.machine.device.cores
        self._most_cores = min(max_cores or device_cores, device_cores)
        kept = ~is_kind(execution.rows, Kind.BEGIN, Kind.END, Kind.SYNCHRONIZE)
        tasks = np.flatnonzero(kept)
        ranks = execution.stream_ranks[execution.rows["stream"][tasks]]
        tasks = tasks[np.argsort(ranks, kind="stable")]
        self._tasks = tasks
        #: Rank r's tasks are `rows[starts[r] : starts[r + 1]]`.
        self.rows: Rows = execution.rows[tasks]
        self.starts: list[int] = [0, *np.bincount(ranks, minlength=self.size).cumsum().tolist()]
        places = np.empty(len(kept), np.int64)
        places[tasks] = np.arange(len(tasks))
        touches = self.table.touches
        touches = touches[kept[touches["task"]]]
        touches["task"] = places[touches["task"]]
        self.touches: Touches = touches[np.argsort(touches["task"], kind="stable")]
        if max_cores is not None:
            self._limit_cores(max_cores)

    @functools.cached_property
    def sites(self) -> list[Site]:
        """The lines that the template's rows refer to."""
        return [self.table.sites[site] for site in np.unique(self.rows["site"]).tolist()]

    @functools.cached_property
    def template(self) -> Template:
        rows = self.rows.copy()
        rows["site"] = np.unique(rows["site"], return_inverse=True)[1]
        if not self.table.gpu_calls:
            return Template(rows, self.touches, self.starts, self.table.actions)
        calls, kept = self._calls(), ~later_rows(self.table)[self._tasks]
        places, touches = np.append(0, kept.cumsum()), self.touches[kept[self.touches["task"]]]
        touches["task"] = places[touches["task"]]
        rows["kind"][list(calls)] = Kind.SLEEP  # they have nothing to relocate
        rows["stream"][list(calls)] = [call.stream for call in calls.values()]
        calls = {int(places[place]): call for place, call in calls.items() if kept[place]}
        return Template(rows[kept], touches, places[self.starts].tolist(), self.table.actions, calls)

    def _calls(self) -> dict[int, GpuCall]:
        """By their places in `rows`. With puts, every update is one: it may be behind those of an earlier launch."""
        table, calls = self.table, {}
        for place, (task, row) in enumerate(zip(self._tasks.tolist(), self.rows.tolist(), strict=True)):
            kind, options, _, _, stream, site, ref, constant, source, _ = row
            if task in table.gpu_calls:
                calls[place] = table.gpu_calls[task]
            elif table.lanes and kind in (Kind.STORE, Kind.ADD):
                flag, value = table.flag_buffer(ref), constant if source == NONE else table.flag_buffer(source)
                calls[place] = GpuCall(Kind(kind), stream, site, flag=flag, value=value, options=options)
        return calls

    @functools.cached_property
    def subs(self) -> list[list[int]]:
        """Each rank's sub streams that have work or are named by a task, in the order of their numbers."""
        rows, numbers = self.rows, self.table.stream_numbers
        named = rows["ref"][is_kind(rows, Kind.ACTIVATE)], rows["dst"][is_kind(rows, Kind.SWITCH)]
        used = np.flatnonzero(np.bincount(np.concatenate((rows["stream"], *named)))).tolist()
        used = [stream for stream in used if stream not in self.table.lanes]
        subs: list[list[int]] = [[] for _ in range(self.size)]
        for stream in sorted(filter(numbers.__getitem__, used), key=numbers.__getitem__):
            subs[self.table.stream_ranks[stream]].append(stream)
        return subs

    @functools.cached_property
    def notifies(self) -> Ints:
        named = is_kind(self.rows, Kind.RECORD, Kind.WAIT) & (self.rows["options"] & Option.IMPLIED == 0)
        return np.flatnonzero(np.bincount(self.rows["ref"][named]))

    @functools.cached_property
    def extents(self) -> Ints:
        """For each region, the end of the last byte that is touched."""
        moves = self.rows[["dst", "src", "amount"]][is_move(self.rows["kind"]) & (self.rows["amount"] > 0)]
        extents = np.zeros(len(self.table.regions), np.int64)
        spans = (moves["dst"], moves["amount"]), (moves["src"], moves["amount"])
        for addresses, sizes in (*spans, (self.touches["address"], self.touches["size_bytes"])):
            np.maximum.at(extents, region_of(addresses), offset_of(addresses) + sizes)
        return extents

    def _by_rank(self, ranks: Ints | list[int], amounts: Ints | Bools | list[int] | None = None) -> list[int]:
        totals = np.zeros(self.size, np.int64)
        np.add.at(totals, np.asarray(ranks, np.int64), 1 if amounts is None else np.asarray(amounts, np.int64))
        return totals.tolist()

    def _peak_cores(self) -> Ints:
        """For each stream, the most cores that one of its tasks takes."""
        computes, peaks = self.rows[is_kind(self.rows, Kind.COMPUTE)], np.zeros(len(self.table.stream_ranks), np.int64)
        np.maximum.at(peaks, computes["stream"], computes["dst"])
        return peaks

    def _library_cores(self) -> Ints:
        """For each stream, the most cores that one of its library calls takes."""
        calls, peaks = self.rows[is_kind(self.rows, Kind.START_UP)], np.zeros(len(self.table.stream_ranks), np.int64)
        np.maximum.at(peaks, calls["stream"], calls["src"])
        return peaks

    def _limit_cores(self, limit: int) -> None:
        """Each stream that computes keeps one core, and the rest of the limit is shared out in proportion."""
        peaks, ranks = self._peak_cores(), self.execution.stream_ranks
        wanted, streams = (np.array(self._by_rank(ranks, each))[ranks] for each in (peaks, peaks > 0))
        if streams.max() > limit:
            raise Unsupported(
                f"rank {ranks[streams.argmax()]} computes on {streams.max()} streams, so it needs that many cores, "
                f"and the limit is {limit}"
            )
        shares = np.where(wanted > limit, 1 + (peaks - 1) * (limit - streams) // np.maximum(wanted - streams, 1), peaks)
        computes = is_kind(self.rows, Kind.COMPUTE)
        self.rows["dst"][computes] = np.minimum(self.rows["dst"][computes], shares[self.rows["stream"][computes]])

    def needs(self) -> list[Needs]:
        table, execution = self.table, self.execution
        scratches = {launch.scratch.region.id: launch.scratch.rank for launch in execution.launches}
        windows = [region for region in table.regions if region.zeroed]
        cores = self._by_rank(execution.stream_ranks, np.maximum(self._peak_cores(), self._library_cores()))
        columns = (
            self._by_rank([*scratches.values()], self.extents[[*scratches]]),
            [len(subs) for subs in self.subs],
            self._by_rank(np.asarray(table.signal_ranks)[self.notifies]),
            (np.diff(self.starts) + len(self.gaps)).tolist(),
            [min(each, self._most_cores) for each in cores],
            self._by_rank([each.rank for each in windows], [each.size_bytes for each in windows]),
        )
        return [Needs(*figures) for figures in zip(*columns, strict=True)]

    def why_not_loadable(self) -> str | None:
        """What keeps the same tasks from serving every execution."""
        execution = self.execution
        if len(execution.launches) > self.size:
            return "it is a program, with operations of its own"
        if self.usage.counts_launches:
            return "it reads rank.launch, so its tasks can differ from one execution to the next"
        for name in self.usage.asked:
            return f"it branches on rank.either({name!r}), and a graph would keep one branch for all data"
        for task in np.flatnonzero(is_kind(execution.rows, Kind.SYNCHRONIZE))[:1].tolist():
            return f"it waits on the host, at {execution.place(task)}"
        for task in np.flatnonzero(execution.steps["outcome"] == Outcome.CANCELLED)[:1].tolist():
            return f"it clears or aborts a stream from the host, and so drops its {execution.brief(task)}"
        for site, how in execution.order_dependent[:1]:
            where = self.table.sites[site]
            return f"its tasks depend on the order of one run: at {base_name(where.file)}:{where.line}, {how}"
        return None
