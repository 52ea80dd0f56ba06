"""synth: the faster of the search's best schedule and the best built-in algorithm, checked and exported."""

import dataclasses
import math
import time

from ...devices.errors import Undecidable, Unsupported, UsageError
from ...devices.files import require_outputs
from ...devices.outputs import names_xml, writing
from ...ops.formats.json.export import program_of
from ...ops.formats.json.schema import ExportedProgram
from ...ops.formats.mscclpp.schema import VECTOR_BYTES
from ...scheduler.table.rows import PS_PER_US
from ..check import check_case
from ..common.auto import ranked
from ..common.calls import with_keywords
from ..common.cases import Case
from ..common.progress import Progress, no_progress
from ..sweep.lower_bound import limit_us
from .case import case_for
from .options import SynthOptions
from .results import SynthResult
from .search import Candidate, Search


async def synth_job(collective: str, options: SynthOptions, progress: Progress = no_progress) -> SynthResult:
    output = None if options.output is None else str(options.output)
    if names_xml(output):
        raise UsageError("synth writes JSON; give it a .json file, and `rankloom export` makes MSCCL XML of that")
    require_outputs([output], options.inputs_named())
    case = case_for(collective, options)
    shape = case.shapes[0]
    parts = case.executor.collective.claim(shape)
    assert parts is not None
    least_us = limit_us(case.topology, parts, shape.element.size_bytes)
    built_ins, refusals = await _built_ins(case)
    started = time.perf_counter()
    search = Search(case, options, least_us, built_ins[0].time_us if built_ins else math.inf)
    if shape.ranks > 1:
        await search.run(progress)
    search_s = time.perf_counter() - started
    candidates = [search.best, *built_ins] if search.best else built_ins
    if not candidates:
        out_of_time = ["the search ran out of time"] if search.was_cut_short else []
        why = "; ".join([*out_of_time, *search.refusals[:1], *refusals[:1]])
        raise Unsupported(f"no schedule was found for {case.title}: {why}")
    chosen, program = await _first_proved(candidates)
    result = SynthResult(
        target=case.title,
        collective=case.executor.name,
        topology=case.topology.name,
        time_us=chosen.time_us,
        limit_us=least_us,
        of_limit=least_us / chosen.time_us if least_us else None,
        built_in=built_ins[0].case.executor.name if built_ins else None,
        built_in_us=built_ins[0].time_us if built_ins else None,
        method=chosen.method,
        chunks=chosen.chunks,
        scratch_bytes=chosen.case.scratch_bytes,
        tasks=len(program),
        cut_short=search.was_cut_short,
        search_s=search_s,
        text=program.to_json(),
        output=output,
        notes=_notes(search, chosen, program),
    )
    if output:
        with writing(output) as file:
            file.write(result.text.encode())
    return result


async def _built_ins(case: Case) -> tuple[list[Candidate], list[str]]:
    """Those that `NAME/auto` compares, the fastest first; and why the others do not serve."""
    timed, refusals = await ranked(case.executor.name, (), case.topology, case.shapes[0], case.scratch_bytes)
    candidates = [
        Candidate(dataclasses.replace(case, executor=each, words=()), time_ps / PS_PER_US, f"built-in {each.name}")
        for time_ps, _, each in timed
    ]
    return candidates, refusals


async def _first_proved(candidates: list[Candidate]) -> tuple[Candidate, ExportedProgram]:
    """The first that has one order of additions, as a program made of the very tasks that were checked."""
    for candidate in candidates:
        case = candidate.case
        checked = await check_case(case)
        for finding in checked.findings:
            raise Undecidable(f"a bug in Rankloom: {case.title} fails its check, and is not written: {finding.message}")
        if checked.deterministic:
            return candidate, program_of(
                checked.execution, case.executor, case.shapes, case.scratch_bytes, checked.usage
            )
    raise Unsupported(f"no schedule for {candidates[0].case.title} has one order of additions")


def _notes(search: Search, chosen: Candidate, program: ExportedProgram) -> list[str]:
    notes = []
    if search.was_cut_short:
        notes.append("the search ran out of time, so this is the best so far, and another run may differ")
    if search.refusals and not chosen.chunks:
        notes.append(f"left out: {search.refusals[0]}")
    shape = chosen.case.shapes[0]
    if chosen.chunks and shape.count % chosen.chunks:
        step = chosen.chunks * VECTOR_BYTES // shape.element.size_bytes
        even = f"chunks to {chosen.chunks} and count to {-(-shape.count // step) * step}"
        notes.append(f"its chunks are unequal, which a GPU's formats may refuse; for equal ones, set {even}")
    if shape.op == "avg":
        notes.append("a GPU's formats cannot hold op avg; to export it, synthesise the sum")
    if program.topology is None:
        notes.append("the file does not hold the network: give the same topology to run it")
    return notes


synth, synth_sync = with_keywords(
    "synth", synth_job, SynthOptions, "Find a schedule for a collective, and check it. The target is its name."
)
