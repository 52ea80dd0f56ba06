"""Where the time goes: the critical path by source line, each link's use, and each rank's idle time and overlap."""

import functools
import html
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..devices.files import plain, plain_lines
from ..devices.units import format_size, format_us
from ..scheduler.execution import Execution
from ..scheduler.table.kinds import Kind, has_bytes, has_peer
from ..scheduler.table.records import Float64, Int64, Ints, Record, layout
from ..scheduler.table.rows import PS_PER_US
from .costs import Costs, covered_ps, price_again
from .critical import PARTS, critical_path, wait_for_members_ps
from .spans import place_of, source_lines

_MOST_ROWS = 10
_MOST_SOURCE_CHARACTERS = 60


class _LinkTotals(Record):
    key: Int64
    size_bytes: Float64
    busy_ps: Int64
    utilization: Float64


_LINK_USE = layout(_LinkTotals)


class Parts(msgspec.Struct, frozen=True):
    """Time on the critical path. The five parts add up to `time_us`."""

    time_us: float
    #: Fixed costs: starting a launch or a transfer, sending a signal, passing a wait.
    latency_us: float
    #: What moving the bytes, or computing, would have taken with the links or cores to itself.
    transfer_us: float
    compute_us: float
    #: What sharing them added to that.
    contention_us: float
    #: Nothing on the path was at work: a late start, jitter, a sleep, or a wait that timed out.
    waiting_us: float

    @staticmethod
    def sum(several: Sequence["Parts"]) -> "Parts":
        return Parts(*np.sum([[each.time_us, *each.values_us()] for each in several], axis=0).tolist())

    def values_us(self) -> list[float]:
        return [getattr(self, f"{part}_us") for part in PARTS]


class Line(Parts, frozen=True):
    file: str
    line: int
    source: str
    #: How many of the line's tasks are on the path.
    tasks: int


class LinkUse(msgspec.Struct, frozen=True):
    name: str
    size_bytes: int
    #: For how long at least one task was on it.
    busy_us: float
    #: What it carried, as a share of what it could have carried in `Breakdown.active_us`.
    utilization: float


class AlikeLinks(LinkUse, frozen=True):
    """Links of one kind with the same bytes and use. The name and the figures are the first one's."""

    count: int

    @property
    def label(self) -> str:
        return self.name if self.count == 1 else f"{self.name} (+{self.count - 1:,} alike)"


class RankUse(msgspec.Struct, frozen=True):
    rank: int
    #: For how long none of its streams moved data or computed.
    idle_us: float
    compute_us: float
    #: For how long at least one of its streams had a transfer to or from another rank in flight.
    transfer_us: float
    #: For how long it did both.
    overlap_us: float


class Breakdown:
    """Of a timed run. Only tasks that completed count towards `links` and `ranks`."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._costs = price_again(execution)
        self._link_name: Callable[[int], str] = execution.timeline.wiring.link_name
        last_ps = int(execution.steps["end_ps"][execution.order].max(initial=execution.started_ps))
        self._active_ps = last_ps - execution.started_ps
        #: The time that `links` and `ranks` cover: until the last task completed, so without a timeout after that.
        self.active_us = self._active_ps / PS_PER_US
        self.path = critical_path(execution, self._costs)
        self.total = Parts(*_in_us(self.path.parts_ps.sum(axis=1)))

    @functools.cached_property
    def lines(self) -> list[Line]:
        """The lines on the critical path, the costliest first."""
        sites, places = source_lines(self._execution, self.path.tasks)
        sums_ps = np.zeros((len(sites), len(PARTS)), np.int64)
        np.add.at(sums_ps, places, self.path.parts_ps.T)
        lines = [
            Line(*_in_us(parts_ps), site.file, site.line, site.text, tasks)
            for site, parts_ps, tasks in zip(sites, sums_ps, np.bincount(places).tolist(), strict=True)
            if parts_ps.any()
        ]
        return sorted(lines, key=lambda line: -line.time_us)

    @functools.cached_property
    def _link_use(self) -> NDArray[_LinkTotals]:
        return _link_use(self._costs, self._active_ps)

    @functools.cached_property
    def _link_kinds(self) -> Ints:
        return self._execution.timeline.wiring.link_kinds(self._link_use["key"])

    @property
    def link_count(self) -> int:
        return len(self._link_use)

    def _described(self, uses: NDArray[_LinkTotals]) -> list[tuple[str, int, float, float]]:
        name = self._link_name
        return [
            (name(key), round(size_bytes), busy_ps / PS_PER_US, utilization)
            for key, size_bytes, busy_ps, utilization in uses.tolist()
        ]

    @functools.cached_property
    def links(self) -> list[LinkUse]:
        """Every link that was used, the fullest first. A device's memory and its cores count as links."""
        return [LinkUse(*each) for each in self._described(self._link_use)]

    def fullest_links(self, rows: int) -> list[AlikeLinks]:
        """Links of one kind that carried the same share a row, so that a symmetric run's others show too."""
        uses = self._link_use
        figures = np.column_stack((self._link_kinds, uses["size_bytes"], uses["utilization"].round(3)))
        _, firsts, counts = np.unique(figures, axis=0, return_index=True, return_counts=True)
        shown = np.argsort(firsts)[:rows]
        described = self._described(uses[firsts[shown]])
        return [AlikeLinks(*each, count) for each, count in zip(described, counts[shown].tolist(), strict=True)]

    @functools.cached_property
    def ranks(self) -> list[RankUse]:
        execution, tasks = self._execution, self._costs.worked
        kinds, ranks = execution.rows["kind"][tasks], execution.stream_ranks[execution.rows["stream"][tasks]]
        start_ps, end_ps = execution.steps["start_ps"][tasks], execution.steps["end_ps"][tasks]
        start_ps += wait_for_members_ps(execution, tasks)
        computes, transfers = kinds == Kind.COMPUTE, has_peer(kinds) & (execution.rows["ref"][tasks] != ranks)
        transfers |= kinds == Kind.FOLDED
        busy_ps, compute_ps, transfer_ps, either_ps = (
            covered_ps(ranks[chosen], start_ps[chosen], end_ps[chosen], execution.topology.size)
            for chosen in (computes | transfers | has_bytes(kinds), computes, transfers, computes | transfers)
        )
        columns = np.array([self._active_ps - busy_ps, compute_ps, transfer_ps, compute_ps + transfer_ps - either_ps])
        return [RankUse(rank, *times_us) for rank, times_us in enumerate((columns.T / PS_PER_US).tolist())]

    @property
    def hidden(self) -> float:
        """The share of all ranks' transfer time during which the same rank also computed, from 0 to 1."""
        transfer_us = sum(rank.transfer_us for rank in self.ranks)
        return sum(rank.overlap_us for rank in self.ranks) / transfer_us if transfer_us else 0.0

    @property
    def caveat(self) -> str:
        """Empty, unless the run ended later than its last completed task."""
        if self.active_us >= self.total.time_us:
            return ""
        return f"Links and ranks cover the first {format_us(self.active_us)}; no task completed after that."

    def as_json(self) -> dict[str, Any]:
        return {
            name: msgspec.to_builtins(getattr(self, name))
            for name in ("total", "lines", "links", "ranks", "active_us", "hidden")
        }

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has every figure worked out, and none of the tasks."""
        names = {key: self._link_name(key) for key in self._link_use["key"].tolist()}
        figures = {name: getattr(self, name) for name in ("lines", "ranks", "_link_kinds")}
        kept = {name: value for name, value in vars(self).items() if name not in ("_execution", "_costs")}
        return kept | figures | {"_link_name": names.__getitem__}

    def __str__(self) -> str:
        texts = (self._path_text(), self.caveat, self._links_text(), self._ranks_text())
        return plain("\n\n".join(filter(None, texts)))

    def __repr__(self) -> str:
        return f"<Breakdown of {format_us(self.total.time_us)}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _path_text(self) -> str:
        def row(name: str, parts: Parts, source: str = "") -> list[str]:
            times_us = (parts.time_us, *parts.values_us())
            return [name, *(format_us(time_us) if time_us else "-" for time_us in times_us), _shortened(source)]

        rows = [row(place_of(line), line, line.source) for line in self.lines[:_MOST_ROWS]]
        if rest := self.lines[_MOST_ROWS:]:
            rows.append(row(f"{len(rest):,} more", Parts.sum(rest)))
        return _table(["critical path", "time", *PARTS, ""], [*rows, row("total", self.total)])

    def _links_text(self) -> str:
        links = self.fullest_links(_MOST_ROWS)
        rows = [
            [link.label, f"{link.utilization:.1%}", format_us(link.busy_us), format_size(link.size_bytes), ""]
            for link in links
        ]
        return _table(
            [
                _heading("links", "fullest", sum(link.count for link in links), self.link_count),
                "use",
                "busy",
                "carried",
                "",
            ],
            rows,
        )

    def _ranks_text(self) -> str:
        shown = sorted(sorted(self.ranks, key=lambda use: -use.idle_us)[:_MOST_ROWS], key=lambda use: use.rank)
        rows = [
            [f"rank {use.rank}", *map(format_us, (use.idle_us, use.transfer_us, use.compute_us, use.overlap_us)), ""]
            for use in shown
        ]
        text = _table(
            [_heading("ranks", "idlest", len(shown), len(self.ranks)), "idle", "transfer", "compute", "overlap", ""],
            rows,
        )
        computes = any(use.compute_us for use in self.ranks)
        return text + (f"\n  compute hides {self.hidden:.1%} of the transfer time" if computes else "")


def breakdown(execution: Execution) -> Breakdown:
    return Breakdown(execution)


def _in_us(parts_ps: Ints) -> tuple[float, float, float, float, float, float]:
    latency, transfer, compute, contention, waiting = (parts_ps / PS_PER_US).tolist()
    return int(parts_ps.sum()) / PS_PER_US, latency, transfer, compute, contention, waiting


def _link_use(costs: Costs, active_ps: int) -> NDArray[_LinkTotals]:
    """The key, bytes, busy time and utilization of each link that was used, the fullest first."""
    links, loads = costs.links, costs.loads
    utilization = np.minimum(loads["carried"] / links["capacity"] / max(active_ps, 1), 1).round(9)
    columns = [links["key"], loads["size_bytes"], loads["busy_ps"], utilization]
    return np.rec.fromarrays(columns, _LINK_USE)[np.lexsort((columns[0], -utilization))]


def _heading(things: str, most: str, shown: int, count: int) -> str:
    return things if shown == count else f"{things} ({most} {shown:,} of {count:,})"


def _shortened(source: str) -> str:
    return source if len(source) <= _MOST_SOURCE_CHARACTERS else source[: _MOST_SOURCE_CHARACTERS - 1] + "…"


def _table(heading: list[str], rows: list[list[str]]) -> str:
    """The first and last columns are words, and the rest are figures. With no rows, there is no table."""
    table = [heading, *([f"  {row[0]}", *row[1:]] for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]] for row in table)
    return plain_lines("  ".join(cells).rstrip() for cells in lines)
