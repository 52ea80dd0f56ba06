"""A sweep as a CSV file and as a picture."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from ...devices.errors import UsageError, require_extra
from ...devices.files import PathLike, plain, replacing
from ...devices.outputs import writing
from ...devices.units import format_size
from .row import Row

_PLOT_FORMATS = ("png", "svg", "pdf")
_MARKERS = "os^Dv<>P"
_COLOURS = 10


def write_csv(path: PathLike, rows: Sequence[Row]) -> None:
    fields = [field for field in rows[0].__struct_fields__ if field != "params"]
    params = list(dict.fromkeys(key for row in rows for key in row.params))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [*fields, *(f"param_{key}" for key in params)]))
    for row in rows:
        writer.writerow(map(_cell, [*(getattr(row, field) for field in fields), *map(row.params.get, params)]))
    with writing(path) as file:
        file.write(text.getvalue().encode())


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet would take these for the start of a formula.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + plain(value)


def plot_format(path: PathLike) -> str:
    """Refuses a plot that could not be drawn. Call it before the work starts."""
    suffix = PurePath(path).suffix.lower().removeprefix(".")
    if suffix not in _PLOT_FORMATS:
        raise UsageError(f"cannot plot to {path}: end the name with .png, .svg or .pdf")
    require_extra("a plot", "plot", "matplotlib")
    return suffix


def write_plot(path: PathLike, title: str, named: Mapping[str, Sequence[Row]]) -> None:
    suffix = plot_format(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.8 + 0.11 * len(named)), layout="constrained")
    figure.suptitle(plain(title), parse_math=False)
    times, rates = figure.subplots(1, 2)
    lines, limits = {}, dict[object, dict[int, float]]()
    for number, (name, rows) in enumerate(named.items()):
        sizes = [row.size_bytes or None for row in rows]
        style: dict[str, Any] = {"color": f"C{number}", "marker": _MARKERS[number // _COLOURS % len(_MARKERS)], "ms": 4}
        label = f"{name} (broken)" if any(row.status == "failed" for row in rows) else name
        lines[label] = times.plot(sizes, [row.time_us or None for row in rows], **style)[0]
        rates.plot(sizes, [row.busbw_gbps for row in rows], **style)
        limits.setdefault((rows[0].topology, rows[0].collective), {}).update(
            (row.size_bytes, row.busbw_gbps / row.of_limit) for row in rows if row.busbw_gbps and row.of_limit
        )
    for limit in filter(None, limits.values()):
        lines["the links' limit"] = rates.plot(*zip(*sorted(limit.items()), strict=True), "--", color="grey")[0]
    if any(row.time_us and row.size_bytes for rows in named.values() for row in rows):
        times.set_yscale("log")
        for axes in (times, rates):
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter(lambda size, _: format_size(round(size)))
            axes.grid(alpha=0.3)
    times.set(xlabel="size", ylabel="time (µs)")
    rates.set(xlabel="size", ylabel="bus bandwidth (GB/s)", ylim=(0, None))
    legend = figure.legend(list(lines.values()), [""] * len(lines), loc="outside lower center", ncols=2, frameon=False)
    # Set afterwards, because Matplotlib reads `$` and a leading `_` in a label as instructions.
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=plain(label), parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format=suffix, dpi=130)
