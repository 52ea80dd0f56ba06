"""What `stress` returns."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from ...checks.wording import counted
from ..workers.results import ParallelResult, aligned

#: Whom a run's first finding blames for a fault: the rank that suffered it, nobody, or another; or there is no finding.
Blame = Literal["right", "nobody", "wrong", "unnoticed"]
_HEADINGS = ("blamed on its rank", "on nobody", "on another rank", "unnoticed")


class Injected(msgspec.Struct, frozen=True, kw_only=True):
    """What came of one fault."""

    kind: str
    fault: str
    rank: int
    #: The task that it struck, by kind and source line.
    place: str
    blame: Blame
    #: The kind of the run's first finding, and the rank that this blames.
    finding: str | None
    culprit: int | None


class Effect(msgspec.Struct, frozen=True, kw_only=True):
    """Faults of one kind, on one source line, that ended alike."""

    first: Injected
    count: int
    replay: str
    command: str | None


@dataclass(kw_only=True, repr=False, eq=False)
class StressResult(ParallelResult):
    launches: int
    seeds: int
    failed_seeds: list[int]
    #: Every single fault, if that was asked for, and the distinct ways in which they ended.
    faults: list[Injected]
    effects: list[Effect]

    def _details(self) -> list[str]:
        lines = [
            f"{counted(self.seeds, 'seed')} of {counted(self.launches, 'launch')}: {len(self.failed_seeds):,} failed"
        ]
        if self.faults:
            right = sum(each.blame == "right" for each in self.faults)
            lines.append(f"{counted(len(self.faults), 'single fault')}: {right:,} noticed and blamed on the right rank")
        if self.ok:
            lines.append("seeds only sample the interleavings; `check` covers them all")
        return lines

    def _tables(self) -> list[list[str]]:
        if not self.faults:
            return []
        totals, tally = Counter(each.kind for each in self.faults), Counter((f.kind, f.blame) for f in self.faults)
        rows = [
            [kind, f"{total:,}", *(f"{tally[kind, blame]:,}" for blame in get_args(Blame))]
            for kind, total in totals.items()
        ]
        effects = [line for effect in self.effects for line in _effect_lines(effect)]
        return [effects, aligned([["fault", "injected", *_HEADINGS], *rows], "<>>>>>")]


def _effect_lines(effect: Effect) -> list[str]:
    first = effect.first
    whom = {"right": "its rank", "nobody": "nobody", "wrong": "another rank"}.get(first.blame)
    ending = f"{first.finding}, blamed on {whom}" if whom else "unnoticed"
    replay = effect.command or f"run(..., replay={effect.replay!r})"
    return [f"{first.kind} of {first.place}: {ending} ({counted(effect.count, 'run')})", f"  replay: {replay}"]
