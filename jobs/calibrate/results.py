"""What `calibrate` returns."""

import html
import itertools
import statistics
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...devices.files import PathLike, one_line, plain, plain_lines
from ...devices.machinefile import machine_toml
from ...devices.outputs import writing
from ...devices.topology import Topology
from ...devices.units import format_size
from ..workers.results import aligned

LARGE_BYTES = 16 * 2**20
#: A mean error above this says that the machine differs from the starting one in more than its figures.
POOR_ERROR = 0.15
#: So may a figure that moves by more than this factor.
FAR = 3

Status = Literal["determined", "undetermined", "held"]


class Figure(NamedTuple):
    name: str
    start: float
    fitted: float
    status: Status
    #: For one that is undetermined: the figure that can stand in for it. None if the times hardly depend on it.
    trades_with: str | None


class Point(NamedTuple):
    ranks: int
    collective: str
    size_bytes: int
    algorithm: str
    measured_us: float
    predicted_us: float
    #: Predicted by the figures at the start.
    before_us: float
    ranks_per_server: int

    @property
    def error(self) -> float:
        return self.predicted_us / self.measured_us - 1


@dataclass(frozen=True)
class Calibration:
    base: str
    #: The fitted machine, ready to pass as `topology=`.
    topology: Topology
    figures: list[Figure]
    points: list[Point]
    notes: list[str]

    @property
    def mean_error(self) -> float:
        return statistics.fmean(abs(point.error) for point in self.points)

    @property
    def mean_error_before(self) -> float:
        return statistics.fmean(abs(point.before_us / point.measured_us - 1) for point in self.points)

    @property
    def mean_error_large(self) -> float | None:
        """From 16 MiB up."""
        errors = [abs(point.error) for point in self.points if point.size_bytes >= LARGE_BYTES]
        return statistics.fmean(errors) if errors else None

    @property
    def undetermined(self) -> list[str]:
        return [figure.name for figure in self.figures if figure.status == "undetermined"]

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.mean_error > POOR_ERROR:
            found.append("a poor fit; the data is noisy, or of another machine, rank count or collective")
        if far := [each.name for each in self.figures if not 1 / FAR <= each.fitted / each.start <= FAR]:
            found.append(
                f"moved by more than a factor of {FAR}, perhaps to stand in for something that {self.base} lacks: "
                + ", ".join(far)
            )
        return found

    @property
    def toml(self) -> str:
        about = f"{self._summary()}. Not determined by them: {', '.join(self.undetermined) or 'nothing'}."
        comment = textwrap.fill(plain(about), 120, initial_indent="# ", subsequent_indent="# ")
        return f"{comment}\nranks = {self.topology.size}\n{machine_toml(self.topology.machine)}"

    def write_toml(self, path: PathLike) -> None:
        with writing(path) as file:
            file.write(self.toml.encode())

    def as_json(self) -> dict[str, Any]:
        summary = ("base", "mean_error", "mean_error_large", "mean_error_before", "undetermined")
        return {name: getattr(self, name) for name in (*summary, "warnings", "notes", "toml")} | {
            "figures": [figure._asdict() for figure in self.figures],
            "points": [point._asdict() | {"error": point.error} for point in self.points],
        }

    def __str__(self) -> str:
        lines = [*self._point_lines(), *self._figure_lines(), "", self._summary()]
        lines += [f"warning: {warning}" for warning in self.warnings]
        return plain_lines([*lines, *(f"note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return f"<Calibration {one_line(self._summary())}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _summary(self) -> str:
        large = "" if self.mean_error_large is None else f", {self.mean_error_large:.1%} from 16 MiB up"
        return (
            f"Fitted {self.base} to {len(self.points)} measurements: "
            f"mean error {self.mean_error:.1%}{large} ({self.mean_error_before:.1%} before)"
        )

    def _point_lines(self) -> Iterator[str]:
        sweeps = itertools.groupby(self.points, lambda point: (point.ranks, point.collective, point.ranks_per_server))
        for (ranks, collective, per_server), points in sweeps:
            yield f"{collective} on {ranks} ranks" + (f", {per_server} in a server" if per_server < ranks else "")
            rows = [
                (
                    format_size(each.size_bytes),
                    f"{each.measured_us:,.2f}",
                    f"{each.predicted_us:,.2f}",
                    f"{each.error:+.1%}",
                    each.algorithm,
                )
                for each in points
            ]
            yield from aligned([("size", "measured µs", "predicted µs", "error", "algorithm"), *rows], ">>>><")
            yield ""

    def _figure_lines(self) -> Iterator[str]:
        idle = [each for each in self.figures if each.status == "undetermined" and each.start == each.fitted]
        rows = [
            (each.name, f"{each.start:.12g}", f"{each.fitted:.12g}", _verdict(each))
            for each in self.figures
            if each not in idle
        ]
        yield from aligned([("figure", "start", "fitted", ""), *rows], "<>><")
        if idle:
            names = ", ".join(each.name for each in idle)
            yield from textwrap.wrap(f"The data cannot determine these, so they stay as they were: {names}", 120)


def _verdict(figure: Figure) -> str:
    if figure.status != "undetermined":
        return figure.status
    reason = f"trades with {figure.trades_with}" if figure.trades_with else "little effect at this value"
    return f"not determined: {reason}"
