"""Serves a script's ranks, and judges their replay."""

import dataclasses
import functools
from contextlib import AbstractContextManager, ExitStack

from ...devices.errors import Undecidable
from ...devices.topology import Topology
from ...scheduler.faults.inject import require_possible
from ...scheduler.faults.specs import parse_fault
from ...scheduler.findings import Finding, Replay
from ..common.cases import make_case
from ..common.coverage import Coverage
from ..common.detail import coverage_of
from ..common.execute import collector_paused, perform
from ..common.options import RunOptions
from ..common.results import RunResult
from ..common.targets import find_algorithms
from ..run import result_of, run_job
from .communicators import shared_device, unmatched_group
from .exchange import record
from .options import TorchrunOptions
from .processes import Processes
from .replay import Script, ScriptFailed
from .wording import reworded

_COVERAGE = Coverage(
    ("every interleaving of the streams and collectives, for what the script did in this run",),
    ("branches that it did not take, and memory that it used outside PyTorch's operators",),
)
_NOMINAL = "compute times are nominal: each operation's bytes and matrix flops at the device's peak rates"


async def run_and_judge(
    name: str,
    processes: Processes,
    topology: Topology,
    options: TorchrunOptions,
    while_judging: AbstractContextManager[object],
) -> RunResult:
    algorithms = find_algorithms(options.algorithms or {})
    faults = [parse_fault(fault) for fault in options.faults]
    for fault in faults:
        require_possible(fault, topology.size)
    replay = Replay(1, options.seed or 0, options.timeout_s, tuple(dict.fromkeys(map(str, faults))), thorough=True)
    with collector_paused(), ExitStack() as stack:
        # The compiled code takes a while to load, and the ranks' process is still importing PyTorch.
        await run_job("all_reduce/ring", RunOptions(topology="flat:2", replay=str(Replay(thorough=True))))
        recording = await record(processes, topology, algorithms)
        processes.end()
        stack.enter_context(while_judging)
        judge = functools.partial(_judge, topology, options, replay)
        script = Script(name, recording.logs, algorithms, options.check_buffers)
        result = await judge(script)
        findings = result.findings
        if recording.cut_short:  # the calls that a rank had no time for are not missing
            findings = [finding for finding in findings if finding.kind == "task_failed"]
        if any(isinstance(host.error, ScriptFailed) for host in result.execution.hosts):
            # The checks stop at a failure, but a script often fails for the values that a race has given it.
            earlier = (await judge(Script(name, recording.sound_parts, algorithms, options.check_buffers))).findings
            findings = [finding for finding in earlier if finding.kind in ("race", "wrong_result")] + findings
        findings = _with_setup_faults(findings, script)
    if recording.hung and not findings:
        raise Undecidable("the script hung, but its replay did not: an algorithm's tasks must not depend on its data")
    coverage = _COVERAGE | coverage_of(result.folded)
    return dataclasses.replace(result, findings=findings, coverage=coverage, notes=[*result.notes, _NOMINAL])


def _with_setup_faults(findings: list[Finding], script: Script) -> list[Finding]:
    if unmatched := unmatched_group(script):  # it is the cause of the calls that do not meet
        findings = [unmatched, *(each for each in findings if each.kind not in ("mismatch", "deadlock"))]
    if shared := shared_device(script):
        findings = [*findings, shared]
    return findings


async def _judge(topology: Topology, options: TorchrunOptions, replay: Replay, script: Script) -> RunResult:
    case = make_case(script.program, script.program, RunOptions(topology=topology, detail=options.detail))
    result = result_of(case, await perform(case, replay, data=False, timed=True, restore=script.forget_replay))
    findings = script.findings[:1] or result.findings  # a rank's replay ends at a finding of its own
    return dataclasses.replace(result, findings=[reworded(each, result.execution, script) for each in findings])
