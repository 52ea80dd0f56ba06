"""A trial: one shape for a given number of launches, executed once and judged for every interleaving."""

import dataclasses
from collections.abc import Hashable

import msgspec

from ...checks.explore.budget import BUDGET_STEPS, OverBudget
from ...checks.provenance.additions import additions
from ...checks.verdict import judge_all
from ...devices.errors import Undecidable, UsageError
from ...ops.executor.python_state import PythonState
from ...scheduler.cluster import NeedsData
from ...scheduler.findings import Finding, Replay
from ...scheduler.table.storage import MAX_TASKS, TooManyTasks
from ..common.cases import Case
from ..common.coverage import Coverage
from ..common.detail import MOST_RANKS_UNFOLDED, coverage_of, found_in_full
from ..common.execute import Performance, perform
from ..common.results import CheckResult
from .budget import BYTES_PER_TASK
from .orders import Judged, in_every_order

_OTHER_BRANCHES = "other splits of the ranks in either, a branch that changes within a run, and false at other counts"


class Trials:
    """The trials of one target. Each starts from the Python state that the first did."""

    def __init__(self, *, show_additions: bool = False) -> None:
        self._show_additions = show_additions
        self._state: PythonState | None = None

    async def perform(
        self, case: Case, replay: Replay, *, data: bool, timed: bool, if_remembers: int = 0, max_tasks: int = MAX_TASKS
    ) -> Performance:
        if self._state:
            self._state.restore()
        else:
            self._state = PythonState(case.executor, case.shapes[0].params.values())
        replay = msgspec.structs.replace(replay, branches=case.branches or ())
        if self._show_additions:
            case = dataclasses.replace(case, detail="full")
        return await perform(
            case,
            replay,
            data=data,
            timed=timed,
            if_remembers=if_remembers,
            max_tasks=max_tasks,
            restore=self._state.restore,
        )

    async def judge(
        self, case: Case, launches: int, *, if_remembers: int = 0, max_tasks: int = MAX_TASKS
    ) -> CheckResult:
        """Raises `TooManyTasks` past `max_tasks`. The result's coverage says nothing yet of launches or shapes."""
        replay, left_out = Replay(launches, thorough=True), list[str]()
        limits = {"if_remembers": if_remembers, "max_tasks": max_tasks}
        try:
            performance = await self.perform(case, replay, data=False, timed=False, **limits)
        except NeedsData as need:
            if max_tasks < MAX_TASKS and case.data_bytes * launches > max_tasks * BYTES_PER_TASK:
                raise TooManyTasks("the data is too large for a trial") from None
            performance = await self.perform(case, replay, data=True, timed=False, **limits)
            left_out.append(
                f"other input data: control depends on it at {need.where}, "
                "and only the path that the generated inputs take was judged"
            )
        performance, verdict = await self._in_every_order(case, performance, max_tasks)
        if verdict.findings and performance.folded:
            if unfolded := _unfolded(case, verdict.findings):
                return await self.judge(unfolded, launches, **limits)
            if case.unfolded:
                verdict = verdict._replace(findings=found_in_full(verdict.findings, case.unfolded))
        execution = performance.execution
        if performance.usage.asked:
            left_out.append(_OTHER_BRANCHES)
        return CheckResult(
            target=case.title,
            findings=verdict.findings,
            ranks=case.topology.size,
            launches=execution.replay.launches,
            tasks=execution.task_count,
            claim=performance.claim,
            compared=performance.compared,
            notes=[*case.notes, *performance.notes, *verdict.notes],
            coverage=Coverage(not_covered=tuple(left_out)) | coverage_of(performance.folded),
            folded=performance.folded,
            case=case,
            execution=execution,
            usage=performance.usage,
            deterministic=verdict.deterministic and performance.folds_deterministically,
            additions=additions(execution) if self._show_additions else None,
        )

    async def _in_every_order(self, case: Case, first: Performance, max_tasks: int) -> Judged:
        def judged(performance: Performance) -> Judged:
            verdict = judge_all(performance.execution)
            return Judged(performance, verdict._replace(findings=performance.amended(case, verdict.findings)))

        async def judge_order(replay: Replay) -> Judged:
            return judged(await self.perform(case, replay, data=first.outputs is not None, timed=False))

        try:
            return await in_every_order(judged(first), judge_order, min(BUDGET_STEPS, max_tasks // 2))
        except OverBudget:
            if max_tasks < MAX_TASKS:
                raise TooManyTasks("the orders are too many for a trial") from None
            raise

    async def attempt(self, case: Case, launches: int, max_tasks: int = MAX_TASKS) -> CheckResult | UsageError:
        """As `judge`, but a refusal is returned."""
        try:
            return await self.judge(case, launches, max_tasks=max_tasks)
        except UsageError as error:
            return error

    async def require_repeatable(self, clean: CheckResult) -> None:
        """Call before trusting a later trial's failure: it may only show state that could not be put back."""
        again = await self.attempt(clean.case, clean.execution.replay.launches)
        if failed(again):
            what = again if isinstance(again, UsageError) else again.findings[0].message
            raise Undecidable(
                f"{clean.case.executor.name} keeps state that check cannot put back, as in a generator or a file: "
                f"it was clean, and the same launches on a new cluster then failed ({what}); "
                "give --count and --launches to judge one run of it"
            )


def _unfolded(case: Case, findings: list[Finding]) -> Case | None:
    """The case in which to find these again, so that they show an algorithm's own tasks and can be replayed."""
    if case.topology.size <= MOST_RANKS_UNFOLDED or (case.unfolded and not found_in_full(findings, case.unfolded)):
        return dataclasses.replace(case, detail="full")
    ranks = frozenset(task.rank for each in findings if each.kind != "mismatch" for task in each.tasks[:2])
    return dataclasses.replace(case, unfolded=ranks) if ranks and not case.unfolded else None


def failed(outcome: CheckResult | UsageError) -> bool:
    return isinstance(outcome, UsageError) or not outcome.ok


def cause_of(finding: Finding) -> Hashable:
    """What a finding shares with those of the same fault in other trials."""
    return finding.kind, frozenset((task.file, task.line) for task in finding.tasks[:2]) or finding.message


def causes_of(outcome: CheckResult | UsageError) -> set[Hashable]:
    return set() if isinstance(outcome, UsageError) else set(map(cause_of, outcome.findings))
