"""Puts a check together: the shapes that were asked for, and for each the counts and launches that were left open."""

import contextlib
import dataclasses
from dataclasses import dataclass

import trio

from ...devices.errors import Undecidable, Unsupported, UsageError
from ...ops.collectives.regular import ROOTED
from ...ops.executor.executor import Executor
from ...scheduler.table.storage import TooManyTasks
from ..common.cases import DEFAULT_COUNT, Case, make_case, own_count
from ..common.coverage import Coverage
from ..common.options import CheckOptions
from ..common.progress import Progress, no_progress
from ..common.results import CheckResult
from ..common.summary import summed
from ..common.targets import Choice, Target, find_target
from .branches import check_branches
from .budget import budget_for
from .counts import OtherCounts, not_served
from .launches import check_launches
from .real_run import with_real_run
from .shapes import Tally, variants_of
from .trial import Trials

_MANY_SHAPES, _MANY_RANKS = 32, 512


async def check_job(target: Target, options: CheckOptions, progress: Progress = no_progress) -> CheckResult:
    found = find_target(target, options)
    results = [await _Check(target, each, options, len(found)).all_shapes(progress) for each in found]
    shapes, unsupported = (sum(getattr(result, name) for result in results) for name in ("shapes", "unsupported"))
    return summed(results, shapes=shapes, unsupported=unsupported, deterministic=all(r.deterministic for r in results))


async def check_case(case: Case, *, at_least: int = 0, shares: int = 1) -> CheckResult:
    """Judge one shape. Unless the case names its launches they are chosen, and are `at_least` so many.

    A caller that checks many cases says how many in `shares`, and they share the budget.
    """
    return await _check_case(Trials(), case, budget_for(case.topology.size, shares), at_least)


async def _check_case(trials: Trials, case: Case, budget: int, at_least: int = 0) -> CheckResult:
    result = await check_launches(trials, case, budget, at_least)
    if result.ok:
        result = await with_real_run(trials, result, budget_for(case.topology.size))
    if result.ok and result.usage.asked and case.branches is None:
        return await check_branches(trials, result, lambda other: _check_case(trials, other, budget))
    return result


@dataclass
class _Check:
    """The check of one executor."""

    target: Target
    found: Executor | Choice
    options: CheckOptions
    #: How many executors the target holds.
    siblings: int

    def __post_init__(self) -> None:
        self._trials = Trials(show_additions=self.options.additions)
        self._variants = list(variants_of(self.found, self.options, self.siblings > 1))

    async def all_shapes(self, progress: Progress) -> CheckResult:
        variants, ranks = self._variants, self.options.ranks
        if len(variants) == 1:
            return self._with_root_named(await self._one_shape(variants[0]))
        if len(variants) > _MANY_SHAPES and isinstance(ranks, tuple) and max(ranks) >= _MANY_RANKS:
            with contextlib.suppress(Unsupported):  # If the largest is past a limit, say so now and not in an hour.
                largest = self._case(variants[-1])  # in full, as the sizes below it would be
                detail = "full" if largest.detail == "auto" else largest.detail
                await _check_case(self._trials, dataclasses.replace(largest, detail=detail), budget=0)
        tally = Tally()
        for done, variant in enumerate(variants):
            progress(done, len(variants))
            await trio.lowlevel.checkpoint()
            try:
                tally.add(await self._one_of_many(variant))
            except UsageError as error:
                if await self._is_not_served(variant, error):
                    tally.refusals.append(error)
                elif tally.has_findings:
                    tally.errors.append(error)
                else:
                    raise
        return self._with_root_named(tally.result(self.found.name))

    def _with_root_named(self, result: CheckResult) -> CheckResult:
        """An executor that takes rank 0 for the root is right at the default, so the verdict must own up to it."""
        case = result.case
        is_open = self.options.root is None and "root" not in case.executor.defaults
        if not (result.ok and is_open and case.executor.collective.name in ROOTED and result.ranks > 1):
            return result
        return result.covering(Coverage(not_covered=(f"roots other than {case.shapes[0].root}; see the root option",)))

    async def _is_not_served(self, variant: CheckOptions, error: UsageError) -> bool:
        """An edge count may be refused in any words, unless the usual count is refused too."""
        if isinstance(error, Unsupported):
            return True
        if self.options.count != "edges" or isinstance(error, Undecidable | TooManyTasks):
            return False
        try:
            await self._trials.judge(self._case(variant, DEFAULT_COUNT), launches=1)
        except UsageError as usual:
            return isinstance(usual, Unsupported)
        return True

    def _case(self, variant: CheckOptions, count: int | None = None) -> Case:
        options = variant if count is None else dataclasses.replace(variant, count=count)
        return make_case(self.target, self.found, options, resize=self.siblings > 1)

    async def _one_of_many(self, variant: CheckOptions) -> CheckResult:
        case = self._case(variant)
        try:
            return await self._one_shape(variant, case)
        except UsageError as error:
            error.args = (f"{error} (in {case.title})",)
            raise

    async def _one_shape(self, variant: CheckOptions, case: Case | None = None) -> CheckResult:
        case = case or self._case(variant)
        budget = budget_for(case.topology.size, len(self._variants) * self.siblings)
        if not self._chooses_counts(variant, case):
            result = await self._with_worst(variant, await _check_case(self._trials, case, budget), budget)
            left_open = variant.count is None and variant.size is None and _takes_a_count(case) and result.ok
            return await self._with_named_counts(variant, result, budget) if left_open else result
        try:
            usual = await _check_case(self._trials, case, budget)
        except Unsupported as why:
            usual = await self._instead_of_usual(variant, case, budget, why)
        return await OtherCounts(self._trials, usual, lambda count: self._case(variant, count), budget).check()

    async def _with_named_counts(self, variant: CheckOptions, usual: CheckResult, budget: int) -> CheckResult:
        """An imported file may name the counts at which it works otherwise than at its usual one."""
        defaults = usual.case.executor.defaults
        for named, words in defaults.get("other_counts", {}).items():
            count = own_count(named, defaults, usual.case.shapes[0].element.size_bytes)
            try:
                result = await _check_case(self._trials, self._case(variant, count), budget)
            except UsageError as error:
                error.args = (f"{error} (at count {count:,}, {words})",)
                raise
            if not result.ok:
                return result.covering(Coverage((f"count {usual.case.shapes[0].count:,}, with no finding",)))
            usual = usual.covering(Coverage((f"also count {count:,}, {words}",)))
        return usual.covering(Coverage(not_covered=("other counts; see the count option",)))

    async def _with_worst(self, variant: CheckOptions, usual: CheckResult, budget: int) -> CheckResult:
        """An operator whose sizes depend on data may name the parameters that strain it most."""
        worst_params = usual.case.executor.defaults.get("worst_params")
        if not (usual.ok and worst_params and (worst := worst_params(variant.params or {}))):
            return usual
        params, words = worst
        try:
            result = await _check_case(self._trials, self._case(dataclasses.replace(variant, params=params)), budget)
        except UsageError as error:
            error.args = (f"under {words}: {error}",)
            raise
        return usual.covering(Coverage(covered=(f"also {words}",))) if result.ok else result

    def _chooses_counts(self, variant: CheckOptions, case: Case) -> bool:
        if variant.count is not None or variant.size is not None or "count" in case.executor.defaults:
            return False
        # `NAME/auto` would simulate every algorithm again for each count.
        return _takes_a_count(case) and not (isinstance(self.found, Choice) and self.found.name.endswith("/auto"))

    async def _instead_of_usual(self, variant: CheckOptions, case: Case, budget: int, why: Unsupported) -> CheckResult:
        """The usual count was `check`'s own choice too. Try a multiple of the ranks, and then smaller counts."""
        ranks = case.topology.size
        for count in (DEFAULT_COUNT * ranks, 32 * ranks, ranks, 1):
            with contextlib.suppress(Unsupported):
                result = await _check_case(self._trials, self._case(variant, count), budget)
                return result.covering(Coverage(not_served=not_served({DEFAULT_COUNT: str(why)})))
        raise why


def _takes_a_count(case: Case) -> bool:
    """A program and a barrier take none, and an uneven collective has its own sizes."""
    executor = case.executor
    return (
        executor.defaults.get("sized", True) and case.shapes[0].counts is None and executor.collective.name != "barrier"
    )
