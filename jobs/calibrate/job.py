"""calibrate: fit a machine's figures to measured times."""

import fnmatch
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import trio

from ...devices.errors import UsageError, unknown
from ...devices.figures import figures_of, limits_of, with_limits
from ...devices.files import PathLike
from ...devices.machine import Machine
from ...devices.topology import Topology
from ...ops.collectives.regular import collective_named
from ...ops.formats import Document
from ..common.blocking import block_on
from ..common.progress import Progress, no_progress
from ..workers.pool import cores
from .clusters import placed
from .inputs import Inputs, read_inputs
from .limits import fit_limits
from .options import CalibrateOptions
from .results import Calibration, Figure, Point, Status
from .trials import Trial, queue_trial, times_us, under_rules

if TYPE_CHECKING:
    from .fit import Fit

Paths = PathLike | Document | Iterable[PathLike | Document]
MAX_ALL_TO_ALL_RANKS = 256
#: How often a fit times the trials for each figure, as a rule.
_USUAL_PASSES = 4


async def calibrate(measurements: Paths, **options: Any) -> Calibration:
    """Fit a topology to nccl-tests logs, hccl_test logs or CSV files. The options are those of the command."""
    return await calibrate_job(measurements, CalibrateOptions.read(options))


def calibrate_sync(measurements: Paths, **options: Any) -> Calibration:
    return block_on(lambda: calibrate(measurements, **options))


async def calibrate_job(paths: Paths, options: CalibrateOptions, progress: Progress = no_progress) -> Calibration:
    inputs = read_inputs([paths] if isinstance(paths, str | os.PathLike | Document) else list(paths), options)
    start = inputs.base.machine
    held = _held(start, options.hold)
    bar = _Progress(progress, len(inputs.measurements) + _USUAL_PASSES * len(figures_of(start).keys() - held))
    trials = await queue_trials(inputs, bar.step)
    threads = options.workers or cores()
    before_us = times_us(trials, start, threads).tolist()
    fitted, trials, determined = await fit_with_choices(start, trials, held, bar.step, threads)
    undetermined = fitted.undetermined | {name: None for name in limits_of(start) if name not in determined}
    timed = zip(trials, times_us(trials, fitted.machine, threads).tolist(), before_us, strict=True)
    points = [
        Point(*each.sweep[:2], each.size_bytes, each.algorithm, each.measured_us, after, before, each.sweep[2])
        for each, after, before in timed
    ]
    topology = Topology(f"{inputs.base.name} (calibrated)", fitted.machine, inputs.base.places)
    figures = list(_figures(start, fitted.machine, held, undetermined))
    return Calibration(inputs.base.name, topology, figures, points, inputs.notes)


class _Progress:
    """Counts steps, of which only the usual number is known."""

    def __init__(self, show: Progress, expected: int) -> None:
        self._show, self._done, self._expected = show, 0, expected

    def step(self) -> None:
        self._done += 1
        self._show(self._done, max(self._expected, self._done + self._done // 10 + 1))


async def fit_with_choices(
    start: Machine,
    trials: Sequence[Trial],
    held: Collection[str],
    step: Callable[[], None] = lambda: None,
    threads: int = 1,
) -> tuple["Fit", Sequence[Trial], set[str]]:
    """The fit; the trials as its machine runs them; and which of the rules' limits they determine.

    The library's choices follow from its limits and from the network's latency, so fitting may change them.
    """
    from .fit import fit

    def between_passes() -> None:
        trio.from_thread.check_cancelled()
        step()

    fitted = await trio.to_thread.run_sync(fit, start, trials, held, between_passes, None, threads)
    machine, chosen, determined = await fit_limits(fitted.machine, await under_rules(trials, fitted.machine), held)
    if any(old is not new for old, new in zip(trials, chosen, strict=True)) or limits_of(machine) != limits_of(start):
        start = with_limits(start, limits_of(machine))
        fitted = await trio.to_thread.run_sync(fit, start, chosen, held, between_passes, machine, threads)
        chosen = await under_rules(chosen, fitted.machine)
    return fitted, chosen, determined


def _quantities(machine: Machine) -> dict[str, float]:
    return {**figures_of(machine), **limits_of(machine)}


def _figures(start: Machine, fitted: Machine, held: set[str], undetermined: dict[str, str | None]) -> Iterator[Figure]:
    after = _quantities(fitted)
    for name, value in _quantities(start).items():
        if name in held:
            yield Figure(name, value, value, "held", None)
        else:
            # Only an efficiency can drop out of the file, by reaching its default.
            status: Status = "undetermined" if name in undetermined else "determined"
            yield Figure(name, value, after.get(name, 1.0), status, undetermined.get(name))


def _held(machine: Machine, patterns: Iterable[str]) -> set[str]:
    names, held = list(_quantities(machine)), set[str]()
    for pattern in (each.strip() for given in patterns for each in str(given).split(",")):
        # A name's brackets are its own, and no pattern.
        if not (matching := fnmatch.filter(names, pattern.replace("[", "[[]"))):
            raise unknown("figure", pattern, names)
        held.update(matching)
    return held


async def queue_trials(inputs: Inputs, step: Callable[[], None] = lambda: None) -> Sequence[Trial]:
    base, trials, left_out = inputs.base, [], Counter[str]()
    topologies: dict[tuple[int, int | None], Topology] = {(base.size, None): base}
    for each in inputs.measurements:
        assert each.ranks and each.collective
        step()
        if each.size_bytes < collective_named(each.collective).size_factor(each.ranks):
            left_out["of less than one byte for each rank"] += 1
        elif each.collective.startswith("all_to_all") and each.ranks > MAX_ALL_TO_ALL_RANKS:
            left_out[f"of all-to-all on more than {MAX_ALL_TO_ALL_RANKS} ranks, which takes too long to time"] += 1
        else:
            if (where := (each.ranks, each.ranks_per_server)) not in topologies:
                topologies[where] = placed(base.machine, *where)
            trials.append(
                await queue_trial(topologies[where], each.collective, each.size_bytes, each.time_us, each.dtype)
            )
    if not trials:
        raise UsageError(f"every size is one {' or '.join(left_out)}")
    inputs.notes.extend(f"left out {count} sizes {why}" for why, count in left_out.items())
    return trials
