"""What `run` and `check` return, and what the results of all jobs share."""

import functools
import html
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

from ...checks.provenance.additions import Sum
from ...checks.stuck.dump import Dump, dump
from ...checks.wording import counted, ranks_phrase
from ...devices.errors import UsageError
from ...devices.files import PathLike, one_line, plain_lines
from ...devices.units import format_us
from ...ops.executor.launch import Usage
from ...ops.folding.summary import Folded
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from .cases import Case
from .coverage import ONE_ORDER, Coverage

if TYPE_CHECKING:
    from ...traces.breakdown import Breakdown

_MOST_ORDERS = 16
_MOST_TASKS_IN_A_NOTEBOOK = 200_000
_MOST_FOLDED = 8
#: Fields that hold users' code and a live cluster. A pickle leaves them out.
_NOT_PICKLED = ("case", "origins", "execution", "recording")


class Failed(AssertionError):
    """Raised by `raise_if_failed`. Its text is every finding in full."""

    def __init__(self, text: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(text)
        self.findings = list(findings)


class Judged:
    """A result that is good unless it has findings."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    #: Fields that `as_json` leaves out.
    _NOT_JSON: ClassVar[tuple[str, ...]] = ()

    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        """So that `assert result` cannot pass on a failure."""
        return self.ok

    def raise_if_failed(self) -> None:
        __tracebackhide__ = True
        if self.findings:
            raise Failed(str(self), self.findings)

    def as_json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        names = ("ok", *(each.name for each in fields(self) if each.name not in self._NOT_JSON))
        return {name: msgspec.to_builtins(getattr(self, name)) for name in names}

    def _fits_a_notebook(self) -> bool:
        return True

    def _repr_html_(self) -> str:
        """For notebooks: the verdict, and the report in a frame that can reach nothing else."""
        verdict = f"<pre>{html.escape(str(self))}</pre>"
        if not (write_report := getattr(self, "write_report", None)) or not self._fits_a_notebook():
            return verdict
        with tempfile.TemporaryDirectory() as folder:
            write_report(path := Path(folder, "report.html"))
            page = html.escape(path.read_text(encoding="utf-8"))
        return f'{verdict}<iframe sandbox="allow-scripts" width="100%" height="760" srcdoc="{page}"></iframe>'

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

    def __copy__(self) -> Self:
        """Unlike a pickle, it keeps everything."""
        return replace(self)


@dataclass(kw_only=True, repr=False, eq=False)
class Result(Judged):
    _NOT_JSON = ("cases", "case", "execution", "origins", "outputs", "usage")

    #: The executor, machine and shape, in words.
    target: str
    findings: list[Finding]
    ranks: int
    launches: int
    tasks: int
    #: The collective that results were held to, if any.
    claim: str | None
    #: Without a claim, what a fused operator's values were compared with. With neither, results were not checked.
    compared: str | None = None
    notes: list[str]
    #: What the verdict speaks for, and what it does not.
    coverage: Coverage = ONE_ORDER
    #: The shapes that stood as one task on each rank. All else was judged in full.
    folded: list[Folded] = field(default_factory=list)
    #: One result for each test or mode, where a file has several. The rest then sums them up.
    cases: list[Any] = field(default_factory=list)
    #: What was executed, and what became of it: for a summary, its first failing case, or else its last.
    case: Case
    execution: Execution
    usage: Usage
    #: In a summary: for each finding, the title and the execution of the case that it is from.
    origins: list[tuple[str, Execution]] = field(default_factory=list)

    def origins_of_findings(self) -> list[tuple[str, Execution]]:
        return self.origins or [(self.case.title, self.execution)] * len(self.findings)

    @property
    def held_to(self) -> str:
        """What was checked of the results, in words."""
        if self.claim:
            return f"results held to {self.claim}"
        return self.compared or "no claim, so results were not checked"

    @functools.cached_property
    def dump(self) -> Dump | None:
        """If any stream is stuck: each one's last and next task, the notify bits that are set, and the flags."""
        return dump(self.execution) if len(self.execution.stuck_tasks) else None

    @property
    def program(self) -> Any:
        """Every task with its operands and source line, as `rankloom export` writes them."""
        from ...ops.formats.json.export import program_of

        if self.folded:
            raise UsageError('a folded collective has no tasks to list; give detail="full"')
        return program_of(self.execution, self.case.executor, self.case.shapes, self.case.scratch_bytes, self.usage)

    def write_report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from ...traces.report import Shape, write_report

        write_report(
            path,
            self.execution,
            title=self.target,
            summary=self.summary(),
            findings=self.findings,
            caveat=self._caveat(),
            shown="" if self.case.title == self.target else self.case.title,
            origins=[Shape(*each) for each in self.origins],
        )

    def _caveat(self) -> str:
        """What the report says in place of "ok", unless this is a check of every order against a claim."""
        return "no findings in one order"

    def as_json(self) -> dict[str, Any]:
        cases = [case.as_json() for case in self.cases]
        return super().as_json() | {
            "coverage": self.coverage.as_json(),
            "dump": msgspec.to_builtins(self.dump),
            "cases": cases,
        }

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"dump": self.dump}

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name: str) -> Any:
            if name in _NOT_PICKLED and name in self.__dataclass_fields__:
                raise UsageError("a pickled result keeps no tasks; write traces, reports and programs before pickling")
            return object.__getattribute__(self, name)

    def summary(self) -> list[str]:
        """The verdict and what it covers, without the findings."""
        verdict = "ok" if self.ok else counted(len(self.findings), "finding")
        lines = [f"{verdict}: {self.target}"]
        if self.cases:
            return lines + [f"  {line}" for case in self.cases for line in case.summary()]
        folded = [f"folded: {each}" for each in self.folded[:_MOST_FOLDED]]
        if len(self.folded) > _MOST_FOLDED:
            folded.append(f"folded: {counted(len(self.folded) - _MOST_FOLDED, 'more shape')}")
        details = f"{self._covered()}; {self.held_to}", *self._details(), *folded, *self.coverage.lines(), *self.notes
        return lines + [f"  {line}" for line in details]

    def _covered(self) -> str:
        return f"{counted(self.ranks, 'rank')}, {counted(self.launches, 'launch')}, {counted(self.tasks, 'task')}"

    def _details(self) -> list[str]:
        return []

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.findings), plain_lines(self.summary())])

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in self.findings))
        parts = [self.summary()[0], *self._headlines(), *filter(None, [kinds])]
        return f"<{type(self).__name__} {one_line('; '.join(parts))}>"

    def _headlines(self) -> list[str]:
        return []

    def _fits_a_notebook(self) -> bool:
        return "execution" in vars(self) and len(self.execution.rows) <= _MOST_TASKS_IN_A_NOTEBOOK


@dataclass(kw_only=True, repr=False, eq=False)
class RunResult(Result):
    #: When the last task ended, in virtual time.
    time_us: float
    seed: int
    #: One array per rank, from the last launch. None without data, which type checkers do not make callers test for.
    outputs: list[np.ndarray] | Any

    def write_trace(self, path: PathLike, *, ranks: Iterable[int] | None = None, arrows: bool | None = None) -> None:
        """Write a Chrome trace of all ranks, or of `ranks`. Unless told, it has arrows if there are not too many."""
        from ...traces.chrome import write_trace

        if self.cases:
            raise UsageError("a trace shows one run; choose one with --test or --in-place, or from `cases`")
        write_trace(path, self.execution, ranks=ranks, arrows=arrows)

    def breakdown(self) -> "Breakdown":
        """Where the time goes: the critical path by source line, each link's use, each rank's idle time."""
        from ...traces.breakdown import breakdown

        return breakdown(self.execution)

    def _headlines(self) -> list[str]:
        return [format_us(self.time_us)]

    def _details(self) -> list[str]:
        return [f"{format_us(self.time_us)} of virtual time" + (f", seed {self.seed}" if self.seed else "")]


@dataclass(kw_only=True, repr=False, eq=False)
class CheckResult(Result):
    #: Whether every interleaving gives the same bits.
    deterministic: bool
    #: How many shapes were checked, and how many more the executor does not support.
    shapes: int = 1
    unsupported: int = 0
    #: The order of additions, if it was asked for.
    additions: list[Sum] | None = None

    def covering(self, more: Coverage) -> Self:
        return replace(self, coverage=self.coverage | more)

    def _caveat(self) -> str:
        held = all(each.claim or each.compared for each in self.cases or [self])
        return "" if held else "no hang or race; results not checked"

    def _covered(self) -> str:
        return f"up to {super()._covered()} in all" if self.shapes > 1 else super()._covered()

    def _details(self) -> list[str]:
        lines = []
        if self.ok:
            lines.append(
                f"every interleaving is covered, and {'all' if self.deterministic else 'not all'} give the same bits"
            )
        if self.additions is not None:
            lines += _orders(self.additions)
        return lines


def _orders(sums: list[Sum]) -> list[str]:
    places: dict[str, list[Sum]] = {}
    for each in sums:
        places.setdefault(each.order, []).append(each)
    if len(places) <= 1:
        return [f"every element is added in one order: {order}" for order in places] or ["nothing is added"]
    lines = [f"elements are added in {len(places):,} orders, by their place:"]
    for order, found in list(places.items())[:_MOST_ORDERS]:
        spans = sorted({(each.start, each.stop) for each in found})
        where = f"output[{spans[0][0]}:{spans[0][1]}]" + (f" and {len(spans) - 1} more" if len(spans) > 1 else "")
        lines.append(f"  {order}  {where} of {ranks_phrase(each.rank for each in found)}")
    if len(places) > _MOST_ORDERS:
        lines.append(f"  and {len(places) - _MOST_ORDERS:,} more")
    return lines
