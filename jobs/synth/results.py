"""What synth returns."""

from dataclasses import dataclass, field
from typing import Any

from ...checks.wording import counted
from ...devices.files import one_line, plain_lines
from ...devices.units import format_size, format_us
from ...ops.executor.executor import Executor
from ...ops.formats.documents import Document, ImportOptions
from ...ops.formats.json.target import import_executors
from ...scheduler.findings import Finding
from ..common.results import Judged


@dataclass(kw_only=True, repr=False, eq=False)
class SynthResult(Judged):
    """A schedule that has passed `check`. It has no findings: one that fails is an error."""

    _NOT_JSON = ("search_s",)

    target: str
    collective: str
    topology: str
    time_us: float
    #: The links' limit, and that divided by `time_us`. The share is None where links are free.
    limit_us: float
    of_limit: float | None
    #: What `NAME/auto` takes, and its time. None if no built-in algorithm serves the shape.
    built_in: str | None
    built_in_us: float | None
    #: How the schedule was found, or the built-in algorithm that it is.
    method: str
    #: How many chunks `count` elements are cut into. None for a built-in algorithm.
    chunks: int | None
    #: What a synthesised schedule needs, or what a built-in algorithm was given.
    scratch_bytes: int
    tasks: int
    #: Whether `max_time_s` ended the search.
    cut_short: bool
    #: Wall time of the search alone, without the built-in algorithms and the check.
    search_s: float
    #: The schedule, as an exported program.
    text: str
    #: Where it was written, if anywhere.
    output: str | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def executor(self) -> Executor:
        """The schedule as a target. Give it the topology that it was made for."""
        document = Document(self.output or f"{self.collective}.json", self.text)
        return import_executors(document, ImportOptions())[0]

    def as_json(self) -> dict[str, Any]:
        """The object that `--json` prints. It has the text only if that went to no file."""
        return super().as_json() | {"text": None if self.output else self.text}

    def __repr__(self) -> str:
        return f"<SynthResult {one_line(self.target)}; {format_us(self.time_us)}>"

    def __str__(self) -> str:
        chunks = f"; {counted(self.chunks, 'chunk')}" if self.chunks else ""
        share = f"the schedule reaches {self.of_limit:.1%} of it" if self.of_limit else "the links are free"
        rows = [("schedule", self.time_us, self.method + chunks), ("links' limit", self.limit_us, share)]
        if self.built_in_us is not None:
            ratio = f", {self.built_in_us / self.time_us:.2f}x the schedule's time" if self.time_us else ""
            rows.append(("best built-in", self.built_in_us, f"{self.built_in}{ratio}"))
        lines = [f"synthesised{f' to {self.output}' if self.output else ''}: {self.target}"]
        lines += [f"{name:<13} {format_us(time_us):>9}  {words}" for name, time_us, words in rows]
        scratch = f", and {format_size(self.scratch_bytes)} of scratch for each rank" if self.chunks else ""
        lines.append(counted(self.tasks, "task") + scratch)
        lines.append("checked: no findings, and one order of additions in every interleaving")
        return plain_lines(lines + self.notes, "  ")
