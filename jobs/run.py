"""run: one interleaving, in virtual time, with or without data."""

import dataclasses
from typing import Any

import numpy as np

from ..checks.rules.buffer_in_use import buffers_in_use
from ..checks.verdict import judge_all, judge_run
from ..devices.elements import element_type
from ..devices.errors import Undecidable, UsageError
from ..ops.executor.executor import Executor
from ..ops.executor.launch import InputLoader
from ..scheduler.execution import Execution
from ..scheduler.faults.specs import parse_fault
from ..scheduler.findings import Finding, Replay
from ..scheduler.table.rows import PS_PER_US
from .common.cases import Case, make_case
from .common.coverage import ONE_ORDER, Coverage
from .common.detail import MOST_RANKS_UNFOLDED, coverage_of, found_in_full, named_ranks
from .common.execute import Performance, collector_paused, perform
from .common.inputs import supplied
from .common.options import RunOptions
from .common.outputs import wrong_values
from .common.results import RunResult
from .common.summary import summed
from .common.targets import Choice, Target, find_target

_ONE_BRANCH = Coverage(not_covered=("other branches of either, which check tries",))


async def run_job(target: Target, options: RunOptions) -> RunResult:
    found = find_target(target, options)
    cases = [make_run_case(target, each, options, resize=len(found) > 1) for each in found]
    return summed([await run_case(case, options) for case in cases])


def make_run_case(target: Target, found: Executor | Choice, options: RunOptions, *, resize: bool = False) -> Case:
    """Inputs that are given also give the type, the count and the number of ranks, where those are left open."""
    if options.inputs is None:
        return make_case(target, found, options, resize=resize)
    if not options.data or not options.inputs:
        raise UsageError("inputs: expected one array per rank, in a run with data")
    first, ranks, implied = np.asarray(options.inputs[0]), len(options.inputs), dict[str, Any]()
    if options.topology is None:
        implied["topology"] = f"flat:{ranks}"
    if options.dtype is None and isinstance(options.inputs[0], np.ndarray):
        implied["dtype"] = element_type(first.dtype)
    if options.count is None and options.size is None and options.counts is None:
        case = make_case(target, found, dataclasses.replace(options, **implied))
        count, needs = case.shapes[0].count, case.executor.collective.layout(case.shapes[0], 0).input_count
        implied["count"] = first.size * count // needs if needs else count
    return make_case(target, found, dataclasses.replace(options, **implied))


def replay_of(case: Case, options: RunOptions) -> Replay:
    """What the options say, over what their replay says."""
    base = Replay.parse(options.replay) if options.replay else Replay(case.launches or len(case.shapes))
    return Replay(
        options.launches or base.launches,
        base.seed if options.seed is None else options.seed,
        base.timeout_s if options.timeout_s is None else options.timeout_s,
        tuple(dict.fromkeys([*base.faults, *(str(parse_fault(fault)) for fault in options.faults)])),
        base.holds,
        base.thorough,
        base.timed,
        base.reads,
        base.branches,
    )


def inputs_of(case: Case, options: RunOptions) -> InputLoader | None:
    if options.inputs is None:
        return None
    layout = case.executor.collective.layout
    counts = [max(layout(shape, rank).input_count for shape in case.shapes) for rank in range(case.topology.size)]
    return supplied(options.inputs, case.shapes[0].element, counts)


async def run_case(case: Case, options: RunOptions) -> RunResult:
    replay = replay_of(case, options)
    if options.replay and case.detail == "auto" and case.topology.size <= MOST_RANKS_UNFOLDED:
        case = dataclasses.replace(case, detail="full")
    data = options.data and (options.inputs is not None or case.executor.defaults.get("data", True))
    with collector_paused():
        performance = await perform(case, replay, data=data, timed=replay.timed, inputs=inputs_of(case, options))
        return result_of(case, performance)


def result_of(case: Case, performance: Performance) -> RunResult:
    execution = performance.execution
    findings = performance.amended(case, _findings(execution) or wrong_values(performance))
    faults = execution.replay.faults
    return RunResult(
        target=case.title,
        findings=findings,
        ranks=case.topology.size,
        launches=execution.replay.launches,
        tasks=execution.task_count,
        claim=performance.claim,
        compared=performance.compared,
        notes=[*case.notes, *performance.notes, *(f"{fault} broke nothing" for fault in faults if not findings)],
        coverage=(ONE_ORDER | _ONE_BRANCH if performance.usage.asked else ONE_ORDER) | coverage_of(performance.folded),
        folded=performance.folded,
        case=case,
        execution=execution,
        usage=performance.usage,
        time_us=(execution.end_ps - execution.started_ps) / PS_PER_US,
        seed=execution.replay.seed,
        outputs=performance.outputs,
    )


def _findings(execution: Execution) -> list[Finding]:
    seen = judge_run(execution)
    if not execution.replay.thorough:
        return seen or buffers_in_use(execution)
    # A race can leave the outputs right, so the replay of a check's finding is judged as the check was.
    try:
        possible = judge_all(execution).findings
    except Undecidable:
        if not seen:
            raise
        return seen
    if execution.table.folded:
        possible = found_in_full(possible, named_ranks(execution.replay)) or possible
    kinds = {finding.kind for finding in possible}
    return possible + [finding for finding in seen if finding.kind not in kinds]
