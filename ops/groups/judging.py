"""Amends the checks' findings with what only the groups know."""

import bisect
import copy

import msgspec
import numpy as np

from ...checks.rules.deadlock import blame
from ...devices.errors import UsageError
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding, TaskRef
from ..collectives.regular import COLLECTIVES
from .call_logs import call_ref, find_mismatches
from .calls import IssuedCall
from .dispatch import Dispatcher

_STUCK = ("deadlock", "timeout", "task_failed")
_IN_USE = (
    "an operation follows only what its stream holds, and uses its buffers until `work.wait(stream)`; "
    "wait for the one that comes first, or start a sub stream with `rank.fork`"
)


def judge(dispatcher: Dispatcher, execution: Execution, findings: list[Finding]) -> list[Finding]:
    for host in dispatcher.failures.values():
        if isinstance(host.error, UsageError):
            raise host.error
    if dispatcher.failures:
        findings = _blame_with_algorithms(dispatcher, execution) + [
            each for each in findings if each.kind not in _STUCK
        ]
    mismatches = find_mismatches(dispatcher, execution)
    if mismatches and not execution.replay.faults:
        findings = [each for each in findings if each.kind != "deadlock"]
    findings = mismatches + findings
    calls = (
        pending.issued[0].call
        for each in dispatcher.communicators.values()
        for pending in each.collectives
        if pending.started and not pending.folded
    )
    for name in dict.fromkeys(call.terms.operation for call in calls):
        if own_judge := COLLECTIVES[name].judge:
            findings = own_judge(execution, findings)
    return [each if each in mismatches else _with_calls(dispatcher, execution, each) for each in findings]


def _blame_with_algorithms(dispatcher: Dispatcher, execution: Execution) -> list[Finding]:
    """An algorithm that raised counts as its rank's executor."""
    wider = copy.copy(execution)
    wider.cache = {}
    wider.hosts = list({host.rank: host for host in (*execution.hosts, *dispatcher.failures.values())}.values())
    return blame(wider).findings


def _with_calls(dispatcher: Dispatcher, execution: Execution, finding: Finding) -> Finding:
    """Add the program's line for each task that lies inside an algorithm."""
    issued = [_call_of(dispatcher, execution, task) for task in finding.tasks]
    shown = {(task.file, task.line) for task in finding.tasks}
    refs = (call_ref(execution, each.task, each.call.name) for each in issued if each)
    calls = {(ref.file, ref.line): ref for ref in refs}
    help = finding.help
    if finding.kind == "race" and any(issued) and len({each and each.may_start.name for each in issued}) > 1:
        help = _IN_USE
    tasks = [*finding.tasks, *(ref for line, ref in calls.items() if line not in shown)]
    return msgspec.structs.replace(finding, tasks=tasks, help=help)


def _call_of(dispatcher: Dispatcher, execution: Execution, ref: TaskRef) -> IssuedCall | None:
    table = execution.table
    for stream, queuer in table.stream_queuers.items():
        if table.stream_ranks[stream] == ref.rank and table.stream_name(stream) == ref.stream:
            task = np.flatnonzero((execution.rows["stream"] == stream) & (execution.steps["index"] == ref.index))
            calls = dispatcher.queued[queuer]
            if len(task) and (place := bisect.bisect_right(calls, int(task[0]), key=lambda call: call.first_task)):
                return calls[place - 1]
    return None
