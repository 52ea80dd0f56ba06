"""The report page of a run, a check or a sweep: one HTML file that needs no network."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import msgspec
import numpy as np

from ..devices.files import PathLike, plain
from ..devices.units import format_size, format_us
from ..scheduler.execution import Execution
from ..scheduler.findings import Finding
from .breakdown import AlikeLinks, Breakdown, Parts
from .cards import card, cycle_of, span_of
from .critical import PARTS
from .network import MOST_DRAWN_LINKS, pack_network
from .packing import pack_timeline
from .page import section, table, tag, write_page
from .spans import Spans, place_of

_MOST_LINES = 30
_MOST_LINKS = 16
_MOST_OPEN_SUMMARY_LINES = 10


class SweepPoint(NamedTuple):
    """A target at one size. One that claims nothing has no bus bandwidth and no limit."""

    size_bytes: int
    time_us: float
    busbw_gbps: float | None
    of_limit: float | None
    #: Whether it beat a rival at this size.
    wins: bool = False
    #: The algorithm that ran, where the target leaves the choice open.
    algorithm: str | None = None


class Shape(NamedTuple):
    """One of the executions that a result sums up."""

    title: str
    execution: Execution


def write_report(
    path: PathLike,
    execution: Execution,
    *,
    title: str,
    summary: Sequence[str],
    findings: Sequence[Finding],
    caveat: str = "",
    shown: str = "",
    origins: Sequence[Shape] = (),
) -> None:
    """`summary` is the verdict and what it covers. An untimed execution is laid out in logical steps.

    A `caveat` stands in place of a green "ok", for a result that proves less than a clean check does.
    In a result of several shapes, `shown` is the title of `execution`, and `origins` has each finding's shape.
    """
    origins = origins or [Shape(shown, execution)] * len(findings)
    titles = {id(each.execution): each for each in (*origins, Shape(shown, execution))}
    shapes = [titles.pop(id(execution)), *titles.values()]
    numbers = {id(shape.execution): number for number, shape in enumerate(shapes)}
    spans = [Spans(each.execution) for each in shapes]
    times = Breakdown(execution) if execution.timeline.timed else None
    cards, marks = [], [list[tuple[int, int]]() for _ in shapes]
    for number, (finding, origin) in enumerate(zip(findings, origins, strict=True), 1):
        shape = numbers[id(origin.execution)]
        cards.append(card(number, finding, spans[shape], shape))
        marks[shape] += [(number, span) for task in finding.tasks if (span := span_of(spans[shape], task)) is not None]
    no_path = np.zeros(0, np.int64)
    data: dict[str, Any] = {
        "shapes": [
            {
                "title": plain(shape.title),
                "timeline": pack_timeline(spans[number], times.path.tasks if times and not number else no_path),
                "finished": not len(shape.execution.stuck_tasks),
                "marks": marks[number],
            }
            for number, shape in enumerate(shapes)
        ],
        "cycles": list(map(cycle_of, findings)),
    }
    body = [_header(title, summary, caveat), _faults(execution), section("Findings", None, *cards) if cards else None]
    body += [_timeline(execution), *(_timed_sections(execution, times, data) if times else [_traffic()])]
    write_page(path, title, body, data, ("tasks.js", "cells.js", "lanes.js", "timeline.js", "network.js", "report.js"))


def _timed_sections(execution: Execution, times: Breakdown, data: dict[str, Any]) -> list[Element]:
    """Adds what they draw to `data`."""
    links, network = times.fullest_links(_MOST_LINKS), pack_network(execution.timeline.wiring.graph, times)
    named = [msgspec.structs.replace(link, name=plain(link.name)) for link in links]
    data |= {"links": named, "network": network, "ranks": times.ranks, "active_us": times.active_us}
    beside = tag("div.beside", _links(times, links) if links else None, _traffic())
    return [_critical_path(times), beside, _network(drawn=network is not None), _ranks(times)]


def _faults(execution: Execution) -> Element | None:
    faults = [tag("p", tag("code", fault)) for fault in execution.replay.faults]
    return section("Injected faults", None, *faults) if faults else None


def _network(*, drawn: bool) -> Element:
    if not drawn:
        return section("Network", f"Only a network of 1 to {MOST_DRAWN_LINKS:,} links is drawn.")
    about = "Each half of a line is the link out of the node at that end, coloured by its use. Squares are switches."
    return section("Network", about, tag("div", id="network"))


def _header(title: str, summary: Sequence[str], caveat: str) -> Element:
    """A summary that opens with `VERDICT: title` gets a badge."""
    badge = None
    if summary and summary[0].endswith(f": {title}"):
        verdict, summary = summary[0].removesuffix(f": {title}"), summary[1:]
        badge = _badge(verdict, caveat)
    lines = [tag("p", line.removeprefix("  ")) for line in summary]
    first, rest = lines[:_MOST_OPEN_SUMMARY_LINES], lines[_MOST_OPEN_SUMMARY_LINES:]
    more = tag("details", tag("summary", f"and {len(rest):,} more"), *rest) if rest else None
    return tag("header", tag("div.title", badge, tag("h1", title)), *first, more)


def _badge(verdict: str, caveat: str) -> Element:
    if verdict != "ok":
        return tag("span.verdict.bad", verdict)
    return tag("span.verdict", caveat) if caveat else tag("span.verdict.good", verdict)


def _timeline(execution: Execution) -> Element:
    about = "Drag to zoom, double-click to zoom out, and click a task or use the arrow keys to see its line."
    if not execution.timeline.timed:
        about = f"A check has no clock: each task takes one step, as early as it can. {about}"
    elif len(execution.stuck_tasks):
        about += " What timed out or never ended is cut short, just after the last thing that happened."
    controls = tag(
        "div.controls",
        tag("label", "Ranks ", tag("input", id="shown-ranks", placeholder="all, 3,5 or 0..7", size=12)),
        tag("button", "Zoom in", id="zoom-in"),
        tag("button", "Zoom out", id="zoom-out"),
        tag("button", "Earlier", id="earlier"),
        tag("button", "Later", id="later"),
        tag("button", "Show all", id="show-all"),
        tag("span.about", id="advice"),
    )
    needs_script = tag("noscript", "The charts need JavaScript.")
    drawing = tag("div", id="timeline", tabindex=0, role="group", aria_label="Timeline")
    chart = tag("div", tag("p", id="shape"), controls, drawing, tag("div", id="chosen", aria_live="polite"))
    return section("Timeline", about, needs_script, chart)


def _critical_path(times: Breakdown) -> Element:
    def row(name: Element, parts: Parts) -> Element:
        values_us = parts.values_us()
        shares = (
            tag(f"span.{part}", style=f"width:{time_us / times.total.time_us:.2%}")
            for part, time_us in zip(PARTS, values_us, strict=True)
            if time_us
        )
        figures = (tag("td.figure", format_us(time_us) if time_us else "-") for time_us in (parts.time_us, *values_us))
        return tag("tr", name, *figures, tag("td.shares", tag("div", *shares)))

    rows = [
        row(
            tag("td.place", tag("b", place_of(line), title=line.file), tag("code", line.source, title=line.source)),
            line,
        )
        for line in times.lines[:_MOST_LINES]
    ]
    if rest := times.lines[_MOST_LINES:]:
        rows.append(row(tag("td", f"{len(rest):,} more lines"), Parts.sum(rest)))
    heading: list[Element | str] = ["line", "time", *(tag("span", tag(f"i.key.{part}"), part) for part in PARTS), ""]
    about = "The chain of tasks that decides the total, by the line that queued them."
    return section("Critical path", about, table(heading, [*rows, row(tag("td", tag("b", "total")), times.total)]))


def _links(times: Breakdown, links: Sequence[AlikeLinks]) -> Element:
    shown = sum(link.count for link in links)
    which = "All links" if shown == times.link_count else f"The fullest {shown:,} of {times.link_count:,} links"
    return section("Link use", f"{which}, against what each could carry. {times.caveat}", tag("div", id="links"))


def _traffic() -> Element:
    return section("Traffic", "The bytes that each rank's memory sent to each other's.", tag("div", id="traffic"))


def _ranks(times: Breakdown) -> Element:
    about = "A rank is idle while none of its streams moves data or computes."
    if any(rank.compute_us for rank in times.ranks):
        about += f" Compute hides {times.hidden:.1%} of the communication."
    return section("Ranks", about, tag("div", id="ranks"))


def write_sweep_report(
    path: PathLike,
    *,
    title: str,
    summary: Sequence[str],
    series: Mapping[str, Sequence[SweepPoint]],
    left_out: Sequence[tuple[str, str]] = (),
) -> None:
    """Bus bandwidth and time against size, as one curve for each of `series` and as a table.

    `summary` is the verdict, indented lines on what it covers, and then any findings as they are printed.
    `left_out` has the targets that failed or were skipped, each with why.
    """
    curves = {name: {point.size_bytes: point for point in points} for name, points in series.items()}
    covered = [*summary[:1], *itertools.takewhile(lambda line: line.startswith(" "), summary[1:])]
    findings = "\n".join(summary[len(covered) :])
    sizes = sorted({size for curve in curves.values() for size in curve})
    rows = [_sweep_row(size, [curve.get(size) for curve in curves.values()]) for size in sizes]
    failures = [tag("p", tag("b", name), f" {why}") for name, why in left_out]
    legend = "Time, bus bandwidth, and how near that is to the limit that the links set for any algorithm."
    if any(point.wins for points in series.values() for point in points):
        legend += " The winner at each size is marked."
    hint = "Click a name to hide its curve, or double-click to see it alone."
    body = [
        _header(title, covered, "timed"),
        section("Findings", None, tag("pre", findings)) if findings else None,
        section("Failed or skipped", None, *failures) if left_out else None,
        section("Bus bandwidth", hint, tag("div", id="bandwidth")),
        section("Time", None, tag("div", id="time")),
        section("Figures", legend, tag("div.sweep", table(["size", *curves], rows))),
    ]
    data = [(plain(name), [tuple(curve[size]) for size in sorted(curve)]) for name, curve in curves.items()]
    write_page(path, title, body, {"series": data}, ("sweep.js",))


def _sweep_row(size_bytes: int, points: list[SweepPoint | None]) -> Element:
    def cell(point: SweepPoint) -> Element:
        rate = None if point.busbw_gbps is None else tag("small", f"{point.busbw_gbps:.2f} GB/s")
        share = None if point.of_limit is None else tag("small", f"{point.of_limit:.1%} of limit")
        chosen = tag("small", point.algorithm) if point.algorithm else None
        return tag("td.figure.best" if point.wins else "td.figure", format_us(point.time_us), rate, share, chosen)

    cells = (cell(point) if point else tag("td.figure", "-") for point in points)
    return tag("tr", tag("td", format_size(size_bytes)), *cells)
