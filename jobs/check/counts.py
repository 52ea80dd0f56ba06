"""Chooses counts where the user gave none: the usual one first, then the awkward and the large, within a budget."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import trio

from ...checks.wording import counted
from ...devices.errors import Undecidable, UsageError
from ...ops.executor.split import ALIGN_BYTES
from ...scheduler.hosts import StreamError
from ...scheduler.table.storage import TooManyTasks
from ..common.cases import DEFAULT_COUNT, Case
from ..common.coverage import Coverage
from ..common.results import CheckResult
from ..common.summary import noted
from .budget import BYTES_PER_TASK, host_bytes, work_of
from .launches import earliest, repeats
from .trial import Trials, cause_of, causes_of

#: Enough to go round a FIFO of eight slots.
_MOST_LAUNCHES = 10
#: From here on a count may take many passes, so it gets no more launches than the first trial had.
_LARGE_COUNT = 4 * DEFAULT_COUNT
#: One past likely sizes of a chunk, and past the ranges of 16-bit and 32-bit integers.
_LARGER_COUNTS = tuple(2**bits + 1 for bits in (16, 10, 20, 31, 12, 24))
_MOST_LISTED = 6
SMALLEST = "smallest failing case: "


def edge_counts(ranks: int, item_bytes: int, scratch_bytes: int) -> list[int]:
    """0, 1, and each side of: the number of ranks, the alignment, one aligned slice each, and what fills scratch."""
    aligned, scratch = ALIGN_BYTES // item_bytes, scratch_bytes // item_bytes
    marks = (1, ranks, aligned, aligned * ranks, scratch // ranks, scratch)
    return sorted({max(mark + step, 0) for mark in marks for step in (-1, 0, 1)})


def other_counts(case: Case) -> list[int]:
    """Those to try besides the usual one. The likeliest to fail come first, in case the budget allows only a few."""
    ranks, item_bytes = case.topology.size, case.shapes[0].element.size_bytes
    likeliest = (ALIGN_BYTES // item_bytes * ranks + 1, 1, case.scratch_bytes // item_bytes + 1, 0, ranks - 1)
    counts = (*likeliest, *_LARGER_COUNTS, ranks * 2**15, *edge_counts(ranks, item_bytes, case.scratch_bytes))
    return [count for count in dict.fromkeys(counts) if count != DEFAULT_COUNT]


class OtherCounts:
    """Tries the other counts, smallest first, after `usual` has been judged. `case_at` makes the case of a count."""

    def __init__(self, trials: Trials, usual: CheckResult, case_at: Callable[[int], Case], budget: int) -> None:
        self._trials, self._usual, self._case_at, self._budget = trials, usual, case_at, budget
        self._counts = [count for count in other_counts(usual.case) if count != usual.case.shapes[0].count]
        self._first_launches = usual.execution.replay.launches
        #: The count that was judged last, and the bytes that it held on the host.
        self._held = usual.case.shapes[0].count, host_bytes(usual.execution)
        self._work = work_of(usual.execution)
        self._affordable = sorted(self._counts[: budget // self._work])

    async def check(self) -> CheckResult:
        return await (self._look_for_faults() if self._usual.ok else self._find_smallest())

    async def _attempt(self, count: int, launches: int) -> CheckResult | UsageError:
        await trio.lowlevel.checkpoint()
        last_count, last_bytes = self._held
        if self._budget <= 0 or last_bytes * count > self._budget * BYTES_PER_TASK * last_count:
            return TooManyTasks()
        try:
            outcome = await self._trials.attempt(self._case_at(count), launches, max_tasks=self._budget)
        except UsageError as error:
            return error
        if isinstance(outcome, CheckResult):
            self._budget -= work_of(outcome.execution)
            if count > last_count:
                self._held = count, host_bytes(outcome.execution)
        return outcome

    async def _find_smallest(self) -> CheckResult:
        """The findings stay those of the usual count, so that their replays need no other option."""
        usual, smallest = self._usual, dict[object, str]()
        for count in (each for each in self._affordable if 0 < each < usual.case.shapes[0].count):
            outcome = await self._attempt(count, usual.launches)
            if isinstance(outcome, CheckResult):
                smallest = dict.fromkeys(causes_of(outcome), outcome.target) | smallest
            if causes_of(usual) <= smallest.keys():
                break
        findings = [
            noted(each, f"{SMALLEST}{where}") if (where := smallest.get(cause_of(each))) else each
            for each in usual.findings
        ]
        return dataclasses.replace(usual, findings=findings)

    def _launches_at(self, count: int) -> int:
        if self._usual.case.launches or count > _LARGE_COUNT or repeats(self._usual):
            return self._first_launches
        left = sum(each >= count for each in self._affordable)
        affordable = self._first_launches * self._budget // (3 * self._work * left)
        return max(self._first_launches, min(affordable, _MOST_LAUNCHES, self._usual.launches))

    async def _look_for_faults(self) -> CheckResult:
        result, refusals = self._usual, dict[int, str]()
        launches_at: dict[int, int] = {}
        for count in self._affordable:
            outcome = await self._attempt(count, launches := self._launches_at(count))
            if isinstance(outcome, TooManyTasks):
                break
            if isinstance(outcome, Undecidable):
                raise Undecidable(f"{outcome} (at count {count:,}; --count {DEFAULT_COUNT} judges that one alone)")
            if isinstance(outcome, UsageError) or _raised(outcome):
                refusals[count] = str(outcome) if isinstance(outcome, UsageError) else _raised(outcome)
            elif not outcome.ok:
                return await self._report(outcome)
            else:
                launches_at[count] = launches
                result = dataclasses.replace(
                    result,
                    tasks=result.tasks + outcome.tasks,
                    deterministic=result.deterministic and outcome.deterministic,
                )
                result = result.covering(outcome.coverage)
        return self._summed(result, launches_at, refusals)

    async def _report(self, failing: CheckResult) -> CheckResult:
        await self._trials.require_repeatable(self._usual)
        if not failing.case.launches:
            _, fewer = await earliest(self._trials, failing.case, 0, failing.launches, failing)
            failing = fewer if isinstance(fewer, CheckResult) else failing
        count = failing.case.shapes[0].count
        note = f"{SMALLEST}{failing.target}; to replay it from Python, pass count={count}"
        clean = Coverage((f"count {self._usual.case.shapes[0].count:,}, with no finding",))
        findings = [noted(finding, note) for finding in failing.findings]
        return dataclasses.replace(failing, findings=findings).covering(clean)

    def _summed(self, result: CheckResult, launches_at: dict[int, int], refusals: dict[int, str]) -> CheckResult:
        usual_count = result.case.shapes[0].count
        served = sorted([usual_count, *launches_at])
        skipped = sorted({*self._counts} - {*served, *refusals})
        covered, left_out = [], ["other counts; see the count option"]
        if skipped:
            left_out = [
                f"other counts, such as {_listed(skipped)}, which the budget did not allow; see the count option"
            ]
        if launches_at:
            covered.append(f"{counted(len(served), 'count')} from {served[0]:,} to {served[-1]:,}")
            if (fewest := min(launches_at.values())) < result.launches:
                left_out.append(f"at some counts, more than {counted(fewest, 'launch')}")
        coverage = Coverage(tuple(covered), tuple(left_out), not_served(refusals))
        target = result.case.title_with(counted(len(served), "count")) if launches_at else result.target
        return dataclasses.replace(result, target=target, shapes=len(served), unsupported=len(refusals)).covering(
            coverage
        )


def not_served(refusals: dict[int, str]) -> tuple[str, ...]:
    """One sentence for the counts on each side of the usual one, with the reason for the first."""
    small = [count for count in refusals if count < DEFAULT_COUNT]
    sides: Iterable[list[int]] = small, [count for count in refusals if count not in small]
    return tuple(
        f"count {_listed(side)}: {refusals[side[0]]}"
        if len(side) == 1
        else f"counts {_listed(side)}; at {side[0]:,}: {refusals[side[0]]}"
        for side in sides
        if side
    )


def _raised(result: CheckResult) -> str:
    """What an executor raised while it queued, if any did. Such a count is refused aloud, as by an `assert`."""
    errors = (host.error for host in result.execution.hosts if host.error and not isinstance(host.error, StreamError))
    return next((f"{type(error).__name__}: {error}".removesuffix(": ") for error in errors), "")


def _listed(counts: Sequence[int]) -> str:
    more = f" and {len(counts) - _MOST_LISTED} more" if len(counts) > _MOST_LISTED else ""
    return ", ".join(map(str, counts[:_MOST_LISTED])) + more
