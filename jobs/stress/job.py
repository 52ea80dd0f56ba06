"""stress: one target under many seeds, and under every single fault."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ...checks.wording import counted
from ...devices.errors import UsageError
from ...scheduler.cluster import NeedsData
from ...scheduler.findings import Finding, Replay
from ..common.calls import with_keywords
from ..common.cases import Case, make_case
from ..common.execute import perform
from ..common.options import RunOptions
from ..common.progress import Progress, no_progress
from ..common.results import RunResult
from ..common.summary import noted
from ..common.targets import Target, find_target
from ..run import replay_of, result_of
from ..workers.job import run_all
from ..workers.results import Cause, causes_of, found_again, notes_of
from .faults import SingleFault, fewest_faults, single_faults
from .options import MAX_RUNS, StressOptions
from .results import Blame, Effect, Injected, StressResult

#: A race between one launch and the next needs two.
_LAUNCHES = 2


class _Seen(NamedTuple):
    """What a run found, and whom its first finding blames."""

    causes: tuple[Cause, ...]
    culprit: int | None


@dataclass(frozen=True)
class _Trials:
    """Called with a run's number, it does that run: first the seeds, then the faults."""

    case: Case
    nominal: Replay
    data: bool
    seeds: int = 1
    faults: tuple[str, ...] = ()

    def replay(self, index: int) -> Replay:
        if index < self.seeds:
            return replace(self.nominal, seed=index)
        return replace(self.nominal, faults=(self.faults[index - self.seeds],))

    async def run(self, index: int) -> RunResult:
        try:
            return result_of(self.case, await perform(self.case, self.replay(index), data=self.data, timed=True))
        except NeedsData:
            return result_of(self.case, await perform(self.case, self.replay(index), data=True, timed=True))

    async def __call__(self, index: int) -> _Seen:
        findings = (await self.run(index)).findings
        return _Seen(causes_of(findings), findings[0].culprit if findings else None)


async def _seed_findings(trials: _Trials, outcomes: list[_Seen]) -> list[Finding]:
    """Each distinct failure, under its lowest seed."""
    seeds: dict[Cause, list[int]] = {}
    for seed, seen in enumerate(outcomes):
        for cause in seen.causes:
            seeds.setdefault(cause, []).append(seed)
    findings = []
    for cause, failed in seeds.items():
        finding = found_again(cause, (await trials.run(failed[0])).findings, f"seed {failed[0]}")
        findings.append(noted(finding, f"under {len(failed):,} of {counted(len(outcomes), 'seed')}, first {failed[0]}"))
    return findings


def _injected(single: SingleFault, seen: _Seen) -> Injected:
    blames: dict[int | None, Blame] = {single.rank: "right", None: "nobody"}
    blame = blames.get(seen.culprit, "wrong") if seen.causes else "unnoticed"
    finding = seen.causes[0].kind if seen.causes else None
    return Injected(**single._asdict(), blame=blame, finding=finding, culprit=seen.culprit)


async def _effects(
    trials: _Trials, faults: list[Injected], outcomes: list[_Seen]
) -> tuple[list[Effect], list[Finding]]:
    """The distinct ways in which the faults ended; and as findings, those that point at the wrong rank."""
    alike: dict[object, list[int]] = {}
    for index, each in enumerate(faults):
        alike.setdefault((each.kind, each.place, each.blame, each.finding), []).append(index)
    effects, findings = [], []
    for indexes in alike.values():
        first, run = faults[indexes[0]], trials.seeds + indexes[0]
        replay = str(trials.replay(run))
        effects.append(Effect(first=first, count=len(indexes), replay=replay, command=trials.case.command(replay)))
        if first.blame == "wrong":
            finding = found_again(outcomes[run].causes[0], (await trials.run(run)).findings, first.fault)
            note = f"this blames rank {first.culprit}, but the fault was {first.fault} ({counted(len(indexes), 'run')})"
            findings.append(noted(finding, note))
    return effects, findings


async def _stress_case(case: Case, options: StressOptions, progress: Progress) -> StressResult:
    launches = case.launches or max(_LAUNCHES, len(case.shapes))
    nominal = replay_of(case, RunOptions(launches=launches, timeout_s=options.timeout_s, faults=options.faults))
    first = await _Trials(case, nominal, options.data).run(0)
    notes = list(notes_of(first))
    if options.kinds() and not first.ok:
        notes.append("no fault was injected, because the run fails without one")
    room = MAX_RUNS - options.seeds
    kinds = options.kinds() if first.ok else []
    too_many = fewest_faults(first.execution, kinds) > room
    singles = [] if too_many else list(itertools.islice(single_faults(first.execution, kinds), room + 1))
    if too_many or len(singles) > room:
        raise UsageError(f"that is above the limit of {MAX_RUNS:,} runs; use fewer ranks, launches or kinds of fault")
    trials = _Trials(case, nominal, first.outputs is not None, options.seeds, tuple(each.fault for each in singles))
    outcomes = await run_all(trials, options.seeds + len(singles), options, progress)
    seeded = outcomes[: options.seeds]
    faults = list(map(_injected, singles, outcomes[options.seeds :]))
    effects, misblamed = await _effects(trials, faults, outcomes)
    return StressResult(
        target=case.title,
        findings=await _seed_findings(trials, seeded) + misblamed,
        ranks=case.topology.size,
        notes=notes,
        launches=launches,
        seeds=options.seeds,
        failed_seeds=[seed for seed, seen in enumerate(seeded) if seen.causes],
        faults=faults,
        effects=effects,
    )


def _together(results: list[StressResult]) -> StressResult:
    """One result for a file of several tests or modes."""
    return StressResult(
        target=counted(len(results), "case"),
        findings=[noted(finding, f"in {each.target}") for each in results for finding in each.findings],
        ranks=max(each.ranks for each in results),
        notes=[line for each in results for line in (each.summary()[0], *(f"  {note}" for note in each.notes))],
        launches=max(each.launches for each in results),
        seeds=results[0].seeds,
        failed_seeds=sorted({seed for each in results for seed in each.failed_seeds}),
        faults=[fault for each in results for fault in each.faults],
        effects=[effect for each in results for effect in each.effects],
    )


async def stress_job(target: Target, options: StressOptions, progress: Progress = no_progress) -> StressResult:
    found = find_target(target, options)
    cases = [make_case(target, each, options, resize=len(found) > 1) for each in found]
    results = [await _stress_case(case, options, progress) for case in cases]
    return results[0] if len(results) == 1 else _together(results)


stress, stress_sync = with_keywords(
    "stress", stress_job, StressOptions, "Run a target under many seeds, and on request under every single fault."
)
