"""Chooses how many launches to judge: until they provably repeat, or else as many as the budget allows."""

import dataclasses
import math

from ...checks.flags.wrap import first_wrap
from ...checks.wording import counted
from ...devices.errors import Unsupported, UsageError
from ...scheduler.table.kinds import Kind, is_on_event
from ...scheduler.table.storage import TooManyTasks
from ..common.cases import Case
from ..common.coverage import Coverage
from ..common.results import CheckResult
from .budget import work_of
from .orders import steps_explored
from .trial import Trials, causes_of, failed

#: Enough for an 8-bit counter to wrap, and for what follows to show.
MOST_LAUNCHES = 300
_FIRST_LAUNCHES, _FIRST_LAUNCHES_WITH_MEMORY = 2, 4
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 6
_OWN_PACKAGE = __name__.partition(".")[0]
#: Built-in operators that keep windows are slow to queue and do not change, so they get this much less budget.
_BUILT_IN_SHARE = 8


async def check_launches(trials: Trials, case: Case, budget: int, at_least: int = 0) -> CheckResult:
    """A clean result keeps the execution of the first few launches. A failing one has as few launches as show it."""
    if case.launches:
        return with_launch_coverage(await trials.judge(case, case.launches))
    # Each size of a list is followed by another, the last by the first.
    launches = max(_FIRST_LAUNCHES, len(case.shapes) + 1, at_least)
    first = await trials.judge(case, launches, if_remembers=_FIRST_LAUNCHES_WITH_MEMORY)
    if not first.ok:
        return await _no_later_than_needed(trials, first, budget)
    if repeats(first):
        return with_launch_coverage(first)
    return await _go_on(trials, first, budget // _BUILT_IN_SHARE if is_built_in(case) else budget)


def is_built_in(case: Case) -> bool:
    """Whether the executor is Rankloom's own, and was given no code of the user's."""
    module = str(getattr(case.executor.body, "__module__", ""))
    ours = module.startswith(tuple(f"{_OWN_PACKAGE}.{each}" for each in ("ops.algorithms", "ops.fused", "jobs.common")))
    return ours and not any(map(callable, case.shapes[0].params.values()))


def repeats(clean: CheckResult) -> bool:
    """Whether a clean result holds for any number of launches.

    Built-in and imported executors read no outside state, so unless they ask for the launch's number they queue the
    same tasks in each round of shapes. With no window, event or switch, only notifies outlive a round, and two clean
    rounds leave them clear. Every later pair of rounds is then ordered as the first pair is.

    An importer that knows its windows to be used alike every so many launches gives that as the `period`.
    """
    case, kinds = clean.case, clean.execution.rows["kind"]
    is_imported = case.executor.ranks is not None and case.executor.site is not None
    period = case.executor.defaults.get("period")
    if not (is_imported or is_built_in(case)) or (clean.usage.remembers and not period) or clean.usage.counts_launches:
        return False
    if steps_explored(clean.execution):  # then no one order of a pair of rounds stands for all
        return False
    rounds, rest = divmod(clean.execution.replay.launches, math.lcm(len(case.shapes), period or 1))
    return rounds >= 2 and not rest and not is_on_event(kinds).any() and not (kinds == Kind.SWITCH).any()


def with_launch_coverage(result: CheckResult) -> CheckResult:
    if not result.ok:
        return result
    if repeats(result):
        why = "later ones repeat these" if result.usage.remembers else "each leaves nothing behind"
        return result.covering(Coverage((f"any number of launches, since {why}",)))
    left_out, execution = [f"more than {counted(result.launches, 'launch')}; see the launches option"], result.execution
    if wrap := first_wrap(execution):
        wait, launch = wrap
        dtype = execution.table.flag_buffer(execution.rows["ref"][wait]).dtype
        left_out.append(
            f"a wrap: the {execution.brief(wait)} outgrows {dtype} in about launch {launch:,}, and then hangs; "
            "wait with modular=True, or use a wider type"
        )
    return result.covering(Coverage(not_covered=tuple(left_out)))


async def _go_on(trials: Trials, first: CheckResult, budget: int) -> CheckResult:
    work, has_events = work_of(first.execution), bool(is_on_event(first.execution.rows["kind"]).any())
    most = min(MOST_LAUNCHES, budget * first.launches // work)
    # Whatever the budget: an event outlives its launch as a window does.
    least = _FIRST_LAUNCHES_WITH_MEMORY if has_events else 0
    last = first
    while (launches := max(least, min(most, _next_step(last, budget)) if has_events else most)) > last.launches:
        outcome = await trials.attempt(first.case, launches, max_tasks=2 * max(budget, 2 * work))
        if isinstance(outcome, TooManyTasks):  # later launches queue more than the first
            most, least = launches // 4, 0
        elif isinstance(outcome, UsageError) or not outcome.ok:
            await trials.require_repeatable(first)
            return await _report_earliest(trials, last, launches, outcome)
        else:
            last = outcome
    return with_launch_coverage(dataclasses.replace(last, execution=first.execution, additions=first.additions))


def _next_step(last: CheckResult, budget: int) -> int:
    """A program with events grows in steps, and stops before the queries on them would pass the budget."""
    growth = (budget / max(last.execution.event_queries, 1)) ** (1 / 3)
    return int(last.launches * min(growth, _MOST_GROWTH)) if growth >= _LEAST_GROWTH else last.launches


async def _report_earliest(
    trials: Trials, first: CheckResult, launches: int, outcome: CheckResult | UsageError
) -> CheckResult:
    launches, outcome = await earliest(trials, first.case, first.launches, launches, outcome)
    if not isinstance(outcome, UsageError):
        return outcome
    if isinstance(outcome, Unsupported) and first.case.executor.ranks is not None:  # a file that holds no more
        held = await trials.judge(first.case, launches - 1)
        return held.covering(Coverage(not_served=(f"launch {launches:,} and later: {outcome}",)))
    outcome.args = (f"{outcome} (in launch {launches:,}; --launches {launches - 1} judges those before it)",)
    raise outcome


async def earliest(
    trials: Trials, case: Case, clean: int, failing: int, outcome: CheckResult | UsageError
) -> tuple[int, CheckResult | UsageError]:
    """Bisect between a number of launches that is clean and one that fails with `outcome`."""
    named = 0 if isinstance(outcome, UsageError) else min(_launches_named(outcome))
    guesses = [named - 1, named]
    while failing - clean > 1:
        launches = guesses.pop() if guesses else (clean + failing) // 2
        if clean < launches < failing:
            if failed(fewer := await trials.attempt(case, launches)):
                failing, outcome = launches, fewer
            else:
                clean = launches
    if isinstance(outcome, CheckResult) and clean:
        outcome = outcome.covering(Coverage((f"{counted(clean, 'launch')}, with no finding",)))
    return failing, outcome


async def _no_later_than_needed(trials: Trials, first: CheckResult, budget: int) -> CheckResult:
    """If fewer launches show the same faults, report those."""
    named = max(_launches_named(first))
    if named > 1 and work_of(first.execution) <= budget:
        # A list of sizes keeps a whole round, so that what is exported from the result can be checked as it was.
        fewest = 1 if len(first.case.shapes) == 1 else len(first.case.shapes) + 1
        for launches in range(fewest, min(max(named, fewest) + 1, first.launches, _FIRST_LAUNCHES_WITH_MEMORY)):
            fewer = await trials.attempt(first.case, launches)
            if isinstance(fewer, CheckResult) and causes_of(fewer) == causes_of(first):
                return fewer
    return first


def _launches_named(result: CheckResult) -> list[int]:
    """For each finding, the last launch that its tasks are in, from 1."""
    return [1 + max((task.launch or 0 for task in finding.tasks), default=0) for finding in result.findings]
