"""export: a target as JSON, or once it is checked, as MSCCL XML or an MSCCL++ plan."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...checks.wording import counted
from ...devices.elements import element_type
from ...devices.errors import Undecidable, Unsupported, UsageError
from ...devices.files import one_line, plain_lines, require_outputs
from ...devices.outputs import names_xml, writing
from ...ops.collectives.regular import ROOTED
from ...ops.collectives.shape import Shape
from ...ops.executor.executor import Executor
from ...ops.formats.documents import Document, ImportOptions
from ...ops.formats.json.export import program_of
from ...ops.formats.msccl.export import algo_of
from ...ops.formats.msccl.runtimes import CUT_BY_SMALLER, EXPORT_RUNTIMES
from ...ops.formats.msccl.target import msccl_executors
from ...ops.formats.msccl.xml import algo_text
from ...ops.formats.mscclpp.export import plan_of
from ...ops.formats.mscclpp.schema import ONE_ROOT_SUFFIX, plan_text
from ...ops.formats.mscclpp.target import import_executors
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding, Replay
from ..check import check_case
from ..common.branches import branches_taken
from ..common.calls import with_keywords
from ..common.cases import DEFAULT_COUNT, Case, make_case
from ..common.execute import collector_paused, perform
from ..common.results import Judged
from ..common.targets import Target, find_target
from .options import ExportOptions

_NAMES = {"msccl": "MSCCL XML", "mscclpp": "an MSCCL++ plan"}
_FP32 = element_type("fp32")
_ROUND_COUNT = 2**20


@dataclass(kw_only=True, repr=False, eq=False)
class ExportResult(Judged):
    target: str
    format: str
    #: The file's content. None if findings kept it from being made.
    text: str | None
    #: Where it was written, if anywhere.
    output: str | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """The object that `--json` prints. It has the text only if that went to no file."""
        return super().as_json() | {"text": None if self.output else self.text}

    def _verdict(self) -> str:
        head = f"exported as {self.format}" + (f" to {self.output}" if self.output else "")
        return f"{head if self.ok else 'not exported, with ' + counted(len(self.findings), 'finding')}: {self.target}"

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.findings), plain_lines([self._verdict(), *self.notes], "  ")])

    def __repr__(self) -> str:
        return f"<ExportResult {one_line(self._verdict())}>"


async def export_job(target: Target, options: ExportOptions) -> ExportResult:
    output = None if options.output is None else str(options.output)
    format = options.format or ("msccl" if options.runtime or names_xml(output) else "json")
    if (options.runtime and format != "msccl") or (options.fixed_root and format == "json"):
        raise UsageError("--runtime is for --format msccl, and --fixed-root for msccl or mscclpp")
    require_outputs([output], [target, *options.inputs_named()])
    found = find_target(target, options)
    if len(found) > 1:
        raise UsageError(f"the target has {len(found)} cases; choose one to export with --test or --in-place")
    case = make_case(target, found[0], options)
    result = await (_as_json(case) if format == "json" else _for_gpus(case, format, options))
    if output and result.text is not None:
        with writing(output) as file:
            file.write(result.text.encode())
        result.output = output
    return result


async def _as_json(case: Case) -> ExportResult:
    try:
        checked = await check_case(case)
        execution, usage, kinds = checked.execution, checked.usage, [finding.kind for finding in checked.findings]
    except Undecidable:  # check has no verdict, but the program can still be held and run
        launches = case.launches or 2 * len(case.shapes)
        performance = await perform(case, Replay(launches), data=False, timed=False)
        execution, usage, kinds = performance.execution, performance.usage, []
    program = program_of(execution, case.executor, case.shapes, case.scratch_bytes, usage)
    program.default_launches = case.launches or program.default_launches
    held = f"{counted(len(program), 'task')} in {counted(len(program.launches), 'launch')}"
    notes = [f"{held}, for any number of launches" if program.repeats else f"{held}; the file can run no more launches"]
    if kinds:
        notes.append(f"it has findings, and so has the file: {', '.join(dict.fromkeys(kinds))}")
    if program.topology is None:
        notes.append("the file cannot name this machine: for the same times, give it the same topology")
    notes += [f"it holds one branch: {each}" for each in branches_taken(execution.replay.branches, usage.asked)]
    return ExportResult(target=case.title, format="json", text=program.to_json(), notes=notes)


async def _for_gpus(case: Case, format: str, options: ExportOptions) -> ExportResult:
    """A file that a GPU runtime loads. It is made only from a clean target, and only if it is clean itself."""
    name, collective, root = _NAMES[format], case.executor.collective.name, case.shapes[0].root
    if len(case.shapes) > 1:
        raise UsageError(f"{name} holds one launch, so give one count")
    if format == "msccl" and collective in ROOTED and not options.fixed_root:
        raise UsageError(
            f"MSCCL XML names no root, so the runtimes would use this file for every {collective}, and give wrong "
            f"results unless the root is {root}; if every call has that root, add --fixed-root"
        )
    if case.shapes[0].op == "avg":
        raise Unsupported(f"{name} cannot divide, so it cannot hold op avg; use op sum, and scale the result yourself")
    checked = await check_case(case)
    if not checked.ok:
        return ExportResult(target=case.title, format=format, text=None, findings=checked.findings)
    for branch in checked.usage.asked:
        raise Unsupported(f"{name} has no branches, so it cannot hold rank.either({branch!r})")
    with collector_paused():
        if format == "msccl":
            text, chunks, summary = await _as_msccl(case, checked.execution, options.runtime or "both")
        else:
            text, chunks, summary = await _as_mscclpp(case, checked.execution, options.fixed_root)
    notes = [summary]
    if _few_sizes_divide(case, chunks):
        notes.append(f"few sizes do; export with a count that splits evenly, such as {1024 * case.topology.size}")
    if collective in ROOTED:
        notes.append(f"right only for root {root}: the runtimes do not look at a call's root")
    notes.append("checked here, not on a GPU" + ("" if checked.claim else "; with no claim, results were not checked"))
    if not checked.deterministic:
        notes.append("its atomic reduces are fixed in one of their orders")
    if checked.usage.counts_launches:
        notes.append("every launch of the file does what the executor's first does")
    return ExportResult(target=case.title, format=format, text=text, notes=notes)


class _Written(NamedTuple):
    text: str
    #: What a size must divide into.
    chunks: int
    summary: str


async def _as_msccl(case: Case, execution: Execution, runtime: str) -> _Written:
    algo = algo_of(execution, case.executor, case.shapes[0], runtime)
    (executor,) = msccl_executors(algo, ImportOptions())
    # One launch speaks for all: every block is joined, and only the FIFOs outlive it.
    await _verify(case, "msccl", executor, dataclasses.replace(case.shapes[0], params={}), launches=1)
    cut = "smaller" if case.executor.collective.name in CUT_BY_SMALLER else "larger"
    summary = (
        f"{counted(len(algo.steps.s), 'step')} in {counted(len(algo.blocks), 'thread block')}, "
        f"for {EXPORT_RUNTIMES[runtime].name}; the {cut} buffer must divide into {counted(algo.chunks, 'chunk')}"
    )
    return _Written("".join(algo_text(algo)), algo.chunks, summary)


async def _as_mscclpp(case: Case, execution: Execution, fixed_root: bool) -> _Written:
    plan = plan_of(execution, case.executor, case.shapes[0])
    if case.executor.collective.name in ROOTED:
        plan.root = case.shapes[0].root
        plan.collective += "" if fixed_root else ONE_ROOT_SUFFIX
    text = plan_text(plan)
    (executor,) = import_executors(Document(case.executor.name, text), ImportOptions())
    chunks = max(max(gpu.input_chunks, gpu.output_chunks) for gpu in plan.gpus)
    chunk_bytes = _chunk_bytes(case, chunks, plan.buffer_alignment)
    shape = dataclasses.replace(case.shapes[0], count=executor.defaults["count"], element=_FP32, params={})
    await _verify(case, "mscclpp", executor, shape, launches=2)
    blocks = [block for gpu in plan.gpus for block in gpu.threadblocks]
    summary = (
        f"{counted(sum(len(block.ops) for block in blocks), 'operation')} in {counted(len(blocks), 'thread block')}, "
        f"with channels for {case.topology.name}; "
        f"the larger buffer must divide into {counted(chunks, 'chunk')} of a multiple of {plan.buffer_alignment} bytes"
    )
    if chunk_bytes % plan.buffer_alignment:
        summary += f", which count {case.shapes[0].count:,} does not"
    return _Written(text, chunks, summary)


def _few_sizes_divide(case: Case, chunks: int) -> bool:
    return (_ROUND_COUNT * case.topology.size) % chunks != 0


def _chunk_bytes(case: Case, chunks: int, alignment_bytes: int) -> int:
    """At the count that the plan is made for. It must serve that, unless it is small and stands for larger ones."""
    shape = case.shapes[0]
    elements = max(max(case.executor.collective.layout(shape, rank)[:2]) for rank in range(shape.ranks))
    chunk_bytes = elements * shape.element.size_bytes // chunks
    if chunk_bytes % alignment_bytes and (shape.count > DEFAULT_COUNT or _few_sizes_divide(case, chunks)):
        step = DEFAULT_COUNT * shape.ranks
        raise Unsupported(
            f"no MSCCL++ plan can serve {case.title}: its transfers cut the larger buffer into "
            f"{counted(chunks, 'chunk')} of {chunk_bytes:,} bytes, and a plan needs a multiple of {alignment_bytes}; "
            f"export, or synthesise, with a count that splits evenly, such as {-(-shape.count // step) * step}"
        )
    return chunk_bytes


async def _verify(case: Case, format: str, executor: Executor, shape: Shape, launches: int) -> None:
    result = await check_case(dataclasses.replace(case, executor=executor, shapes=[shape], launches=launches))
    for finding in result.findings:
        why = f"as {_NAMES[format]} it fails its check: {finding.message}"
        raise Undecidable(f"{case.executor.name} is not exported: {why}")


export, export_sync = with_keywords(
    "export",
    export_job,
    ExportOptions,
    "Write a target as JSON; or, if it is clean, as MSCCL XML or an MSCCL++ plan.",
)
