"""Fits the sizes at which the usual algorithm changes, with the machine's figures held."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...devices.figures import limits_of, with_limits
from ...devices.machine import Machine
from .trials import Trial, times_us, under_rules

#: What a move must save, in the logarithms of the misses: more than the noise of one point.
_LEAST_GAIN = 0.2
_MOST_BYTES = 2**40


class Limits(NamedTuple):
    machine: Machine
    #: As the machine now runs them.
    trials: Sequence[Trial]
    #: The limits that have measured sizes within a factor of two on both sides.
    determined: set[str]


async def fit_limits(machine: Machine, trials: Sequence[Trial], held: Collection[str]) -> Limits:
    """Halve or double each limit in turn, for as long as the sizes that change sides are predicted better."""
    determined = set()
    for name in [name for name in limits_of(machine) if name not in held]:
        sides = 0
        for factor in (0.5, 2):
            tried = False
            while 1 <= (size := int(limits_of(machine)[name] * factor)) <= _MOST_BYTES:
                other = with_limits(machine, {name: size})
                others = await under_rules(trials, other)
                changed = [pair for pair in zip(trials, others, strict=True) if pair[0] is not pair[1]]
                tried = tried or bool(changed)
                if not changed or _gain(changed, machine) < _LEAST_GAIN:
                    break
                machine, trials = other, others
            sides += tried
        if sides == 2:
            determined.add(name)
    return Limits(machine, trials, determined)


def _gain(changed: Sequence[tuple[Trial, Trial]], machine: Machine) -> float:
    before, after = (
        np.abs(np.log(np.maximum(times_us(side, machine), 1e-6) / [trial.measured_us for trial in side])).sum()
        for side in zip(*changed, strict=True)
    )
    return float(before - after)
