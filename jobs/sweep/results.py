"""What `sweep` returns."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec

from ...checks.wording import counted
from ...devices.files import PathLike
from ...devices.units import format_size
from ..workers.results import ParallelResult, aligned
from .row import Row, broken_names


@dataclass(kw_only=True, repr=False, eq=False)
class SweepResult(ParallelResult):
    topology: str
    sizes_bytes: list[int]
    #: By setting, then by target, then by size.
    rows: list[Row]

    @property
    def winners(self) -> list[Row]:
        """The fastest sound target at each size, for each setting and collective."""
        places = {setting: place for place, setting in enumerate(self._settings())}
        winners = (row for row in self.rows if row.winner)
        return sorted(winners, key=lambda row: (places[row.setting], row.collective or "", row.size_bytes))

    def _settings(self) -> list[str]:
        return list(dict.fromkeys(row.setting for row in self.rows))

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"winners": msgspec.to_builtins(self.winners)}

    def by_name(self) -> dict[str, list[Row]]:
        return {name: list(rows) for name, rows in itertools.groupby(self.rows, lambda row: row.name)}

    def write_csv(self, path: PathLike) -> None:
        """Write the rows, for a spreadsheet."""
        from .files import write_csv

        write_csv(path, self.rows)

    def write_plot(self, path: PathLike) -> None:
        """Draw time and bus bandwidth against size, as PNG, SVG or PDF. Needs the extra `plot`."""
        from .files import write_plot

        write_plot(path, self.target, self.by_name())

    def write_report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from ...traces.report import SweepPoint, write_sweep_report

        # A broken target can be the fastest, and must not look so.
        broken, series = broken_names(self.rows), dict[str, list[SweepPoint]]()
        wins = set(map(id, self._contested()))
        for row in self.rows:
            if row.time_us is not None and row.name not in broken:
                figures = row.size_bytes, row.time_us, row.busbw_gbps, row.of_limit
                point = SweepPoint(*figures, wins=id(row) in wins, algorithm=row.algorithm)
                series.setdefault(row.name, []).append(point)
        summary = [*self.summary(), *(line for finding in self.findings for line in str(finding).splitlines())]
        write_sweep_report(path, title=self.target, summary=summary, series=series, left_out=self._left_out())

    def _left_out(self) -> list[tuple[str, str]]:
        found = []
        for name, rows in self.by_name().items():
            for status in ("failed", "skipped"):
                if own := [row for row in rows if row.status == status]:
                    sizes = f"{counted(len(own), 'size')} from {format_size(own[0].size_bytes)}"
                    found.append((name, f"{status} at {sizes}: {own[0].reason}"))
        return found

    def _contested(self) -> list[Row]:
        """The winners that had a rival."""
        entered = Counter((rows[0].setting, rows[0].collective) for rows in self.by_name().values())
        return [row for row in self.winners if entered[row.setting, row.collective] > 1]

    def _details(self) -> list[str]:
        lines = []
        for name, group in itertools.groupby(self._contested(), lambda row: row.name):
            sizes = [format_size(row.size_bytes) for row in group]
            lines.append(f"{name} wins " + (f"from {sizes[0]} to {sizes[-1]}" if sizes[1:] else f"at {sizes[0]}"))
        return lines

    def _tables(self) -> list[list[str]]:
        named = self.by_name()
        tables = [[*aligned([[f"# {name}"]], "<"), *_timings(rows)] for name, rows in named.items()]
        if self._contested():
            tables.append(["# winners", *self._contest()])
        if len(self._settings()) > 1:
            tables.append(["# the best in each setting, beside the first", *self._comparison()])
        return tables

    def _comparison(self) -> list[str]:
        lines, firsts = [["size", "winner", "time (us)", "ratio"]], dict[object, float | None]()
        for row in sorted(self.winners, key=lambda row: (row.collective or "", row.size_bytes)):
            first_us = firsts.setdefault((row.collective, row.size_bytes), row.time_us)
            ratio = f"{(row.time_us or 0) / first_us:.2f}x" if first_us else ""
            lines.append([format_size(row.size_bytes), row.name, _figure(row.time_us, ".2f"), ratio])
        return aligned(lines, "><>>")

    def _contest(self) -> list[str]:
        failed = broken_names(self.rows)
        rivals: dict[object, list[Row]] = {}
        for row in sorted(self.rows, key=lambda row: row.time_us or 0):
            if row.status == "ok" and not row.winner and row.name not in failed:
                rivals.setdefault(row.contest, []).append(row)
        lines = [["size", "winner", "time (us)", "of limit", "runner-up", "slower by"]]
        for row in self._contested():
            second = next(iter(rivals.get(row.contest, ())), None)
            gap = f"{(second.time_us or 0) / row.time_us - 1:.1%}" if second and row.time_us else ""
            figures = _figure(row.time_us, ".2f"), _figure(row.of_limit, ".1%")
            lines.append([format_size(row.size_bytes), row.name, *figures, second.name if second else "", gap])
        return aligned(lines, "><>><>")


def _figure(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


def _timings(rows: list[Row]) -> list[str]:
    lines = [["size (B)", "count", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "of limit", ""]]
    for row in rows:
        size = str(row.size_bytes if row.used_bytes is None else row.used_bytes)
        figures = (_figure(each, ".2f") for each in (row.time_us, row.algbw_gbps, row.busbw_gbps))
        remark = row.algorithm or "" if row.status == "ok" else f"{row.status}: {row.reason}"
        lines.append([size, _figure(row.count, "d"), *figures, _figure(row.of_limit, ".1%"), remark])
    return aligned(lines, ">>>>>><")
