"""Fits a machine's figures to trials, and says which of them the trials leave open.

A figure's unknown is the logarithm of how much slower it is than at the start. Between the points where another
path becomes the critical one, a time is linear in each latency and in the inverse of each rate. So one round of
timings per figure gives a local form that holds far, SciPy solves that, and a few such rounds settle.
"""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from ...devices.figures import figures_of, is_time, with_figures
from ...devices.machine import Machine
from ...scheduler.table.records import Floats
from .trials import Trial, times_us

MAX_ROUNDS = 20
#: A miss of more than this share counts in proportion, not squared, so that one noisy point cannot pull the rest.
_NOISE = 0.03
#: Changing a figure by a factor of e costs as much as missing one point by this share: what need not move stays.
_INERTIA = 0.04
_NUDGE = 0.02
#: The weight of a short step against the misses, when a change is spread.
_SPREAD = 0.3
#: A figure whose logarithm is less certain than this is not determined.
_DOUBT = 0.25
#: Many passes through a buffer are slow to time, and say nothing that a few do not.
_MOST_TASKS_OVER_MEDIAN = 6
_MOST_TASKS, _MOST_TASKS_IN_A_SWEEP, _LEAST_SIZES = 750_000, 120_000, 4
#: A round that leaves more than this share of the cost is the last.
_WORTH_A_ROUND = 0.99
_SLIGHT = 0.01
#: These have no effect until the host takes longer than the device.
_FLOORS = ("proxy_us", "host_us", "host_transfer_us")
_FLOOR_FACTORS = (2, 4, 8, 16)
_LIMITS = {"efficiency": (1e-3, 1.0), "gbps": (1e-2, 1e6), "us": (1e-4, 1e7)}


class Fit(NamedTuple):
    machine: Machine
    #: For each figure that the trials do not determine: the one that can stand in for it, or None if it has no effect.
    undetermined: dict[str, str | None]


class _Problem:
    def __init__(
        self, machine: Machine, trials: Sequence[Trial], held: Collection[str], step: Callable[[], None], threads: int
    ) -> None:
        figures = {name: value for name, value in figures_of(machine).items() if name not in held}
        self.base, self.trials, self.names = machine, trials, list(figures)
        self.step, self.threads = step, threads
        self.inertia = _inertia(machine, self.names)
        self._is_slow = np.array([trial.is_slow for trial in trials])
        #: The last point at which the shares were timed, and those shares.
        self._last: tuple[Floats, Floats] | None = None
        self.start = np.array(list(figures.values()), float)
        self.signs = np.array([1 if is_time(name) else -1 for name in figures])
        self.measured_us = np.array([trial.measured_us for trial in trials])
        limits = [next(pair for unit, pair in _LIMITS.items() if name.endswith(unit)) for name in figures]
        self.limits = np.array(limits).reshape(-1, 2).T
        lower, upper = np.sort(self.signs * np.log(self.limits / self.start), axis=0)
        self.bounds = np.minimum(lower, -1e-9), np.maximum(upper, 1e-9)

    def machine(self, point: Floats, digits: int = 15) -> Machine:
        values = np.where(point, np.clip(self.start * np.exp(self.signs * point), *self.limits), self.start)
        moved = zip(self.names, values, point, strict=True)
        return with_figures(self.base, {name: float(f"{value:.{digits}g}") for name, value, step in moved if step})

    def point_of(self, machine: Machine) -> Floats:
        figures = figures_of(machine)
        values = [figures.get(name, start) for name, start in zip(self.names, self.start, strict=True)]
        point: Floats = np.clip(self.signs * np.log(values / self.start), *self.bounds)
        return point

    def times_us(self, point: Floats, trials: Sequence[Trial] | None = None) -> Floats:
        self.step()
        trials = self.trials if trials is None else trials
        return np.maximum(times_us(trials, self.machine(point), self.threads), 1e-6)

    def priced_by(self, figure: int) -> list[int]:
        owner = self.names[figure].partition(".")[0]
        return [place for place, trial in enumerate(self.trials) if trial.is_priced_by(owner)]

    def shares_us(self, point: Floats, now_us: Floats) -> Floats:
        """For each trial and figure, the part of the time that is in proportion to that figure."""
        shares_us: Floats = np.zeros((len(now_us), len(point)))
        is_kept = np.zeros(shares_us.shape, bool)
        if self._last:  # A share that was slight in a slow trial is only scaled.
            shares_us = self._last[1] * np.exp(point - self._last[0])
            is_kept = self._is_slow[:, None] & (np.abs(shares_us) < _SLIGHT * now_us[:, None])
            is_kept[:, [name.endswith(_FLOORS) for name in self.names]] = False
        for figure, nudge in enumerate(np.eye(len(point)) * np.log1p(_NUDGE)):
            priced = [place for place in self.priced_by(figure) if not is_kept[place, figure]]
            nudged_us = self.times_us(point + nudge, [self.trials[place] for place in priced])
            shares_us[priced, figure] = (nudged_us - now_us[priced]) / _NUDGE
        self._last = point, shares_us
        return shares_us

    def raise_floors(self, point: Floats, now_us: Floats) -> tuple[Floats, Floats]:
        """A proxy's time hides behind the device's until it is the longer, so no small step would find it."""
        for figure in (place for place, name in enumerate(self.names) if name.endswith(".proxy_us")):
            start, priced = point, self.priced_by(figure)
            for factor in _FLOOR_FACTORS:
                other, other_us = start.copy(), now_us.copy()
                other[figure] += np.log(factor)
                other_us[priced] = self.times_us(other, [self.trials[place] for place in priced])
                if self.cost(other, other_us) < self.cost(point, now_us):
                    point, now_us = other, other_us
        return point, now_us

    def descend(self, point: Floats, now_us: Floats, shares_us: Floats) -> tuple[Floats, Floats]:
        """Steps on one local form for as long as they gain. A step costs far less than a new form does."""
        while True:
            other, other_us = self.towards(self.best_nearby(point, now_us, shares_us), point, now_us)
            if self.cost(other, other_us) > self.cost(point, now_us) * _WORTH_A_ROUND - 0.01:
                return other, other_us
            point, now_us, shares_us = other, other_us, shares_us * np.exp(other - point)

    def misses(self, point: Floats, predicted_us: Floats) -> Floats:
        return np.concatenate([np.log(predicted_us / self.measured_us), self.inertia * point])

    def cost(self, point: Floats, predicted_us: Floats) -> float:
        return float((np.hypot(1, self.misses(point, predicted_us) / _NOISE) - 1).sum())

    def best_nearby(self, point: Floats, now_us: Floats, shares_us: Floats) -> Floats:
        def misses(other: Floats) -> Floats:
            return self.misses(other, np.maximum(now_us + shares_us @ np.expm1(other - point), now_us / 1000))

        solution = least_squares(misses, point, bounds=self.bounds, loss="soft_l1", f_scale=_NOISE, max_nfev=200)
        return np.asarray(solution.x)

    def spread_nearby(self, point: Floats, now_us: Floats, slopes: Floats) -> Floats:
        """Shares the change among all the figures that have an effect.

        Where two paths are critical at once, as the host and the device can be, shortening only one gains nothing.
        """
        rows = np.vstack([slopes, _SPREAD * np.eye(len(point))])
        wanted = np.concatenate([np.log(self.measured_us / now_us), np.zeros(len(point))])
        moved: Floats = np.clip(point + np.linalg.lstsq(rows, wanted, rcond=None)[0], *self.bounds)
        return moved

    def towards(self, goal: Floats, point: Floats, now_us: Floats) -> tuple[Floats, Floats]:
        """The farthest of a few points on the way that costs less, or else the same point; and its times."""
        for share in (1, 1 / 2, 1 / 4, 1 / 10):
            other = point + share * (goal - point)
            if self.cost(other, other_us := self.times_us(other)) < self.cost(point, now_us):
                return other, other_us
        return point, now_us


def fit(
    machine: Machine,
    trials: Sequence[Trial],
    held: Collection[str] = (),
    step: Callable[[], None] = lambda: None,
    guess: Machine | None = None,
    threads: int = 1,
) -> Fit:
    """Fit every figure that `machine` sets and that is not `held`, from those of `guess` if there is one.

    `step` is called for each pass over the trials.
    """
    problem = _Problem(machine, _affordable(trials), held, step, threads)
    if not problem.names:
        return Fit(machine, {})
    with threadpool_limits(1):  # the matrices are small, and BLAS's idle threads would spin throughout
        return _solve(problem, guess)


def _solve(problem: _Problem, guess: Machine | None) -> Fit:
    point = problem.point_of(guess or problem.base)
    now_us = problem.times_us(point)
    if guess is None:
        point, now_us = problem.raise_floors(point, now_us)
    for _ in range(MAX_ROUNDS):
        shares_us = problem.shares_us(point, now_us)
        slopes, enough = shares_us / now_us[:, None], problem.cost(point, now_us) * _WORTH_A_ROUND - 0.01
        point, now_us = problem.descend(point, now_us, shares_us)
        if problem.cost(point, now_us) > enough:
            other, other_us = problem.towards(problem.spread_nearby(point, now_us, slopes), point, now_us)
            if problem.cost(other, other_us) > enough:
                break
            point, now_us = other, other_us
    point[np.abs(point) < 1e-3] = 0
    noise = max(float(np.abs(np.log(now_us / problem.measured_us)).mean()), _NOISE)
    return Fit(problem.machine(point, digits=4), _undetermined(problem.names, slopes / noise))


def _inertia(machine: Machine, names: Sequence[str]) -> Floats:
    """A slow network is put down to its link before its protocols, so that those which no trial shows learn of it."""
    links = [f"{level.link}.latency_us" for level in machine.levels if level.transport == "RDMA"]
    inertia = np.full(len(names), _INERTIA)
    if machine.nccl and any(link in names for link in links):
        inertia[[name in links for name in names]] /= 4
        inertia[[name.endswith(".network_latency_us") for name in names]] *= 10
    return inertia


def _affordable(trials: Sequence[Trial]) -> list[Trial]:
    """Without the trials of many passes through a buffer; and if too much is left, with fewer sizes of large sweeps."""
    sweeps: dict[object, list[Trial]] = {}
    for trial in trials:
        sweeps.setdefault(trial.sweep, []).append(trial)
    usual = []
    for sweep in sweeps.values():
        most = max(_MOST_TASKS_OVER_MEDIAN * statistics.median(len(trial.table) for trial in sweep), 10_000)
        usual.append([trial for trial in sweep if len(trial.table) <= most])
    if _tasks(trial for sweep in usual for trial in sweep) > _MOST_TASKS:
        usual = list(map(_thinned, usual))
    return [trial for sweep in usual for trial in sweep]


def _tasks(trials: Iterable[Trial]) -> int:
    return sum(len(trial.table) for trial in trials)


def _thinned(sweep: list[Trial]) -> list[Trial]:
    stride = min(math.ceil(_tasks(sweep) / _MOST_TASKS_IN_A_SWEEP), len(sweep) // _LEAST_SIZES)
    return sorted(sweep, key=lambda trial: -trial.size_bytes)[:: max(stride, 1)]


def _undetermined(names: Sequence[str], slopes: Floats) -> dict[str, str | None]:
    """`slopes` are in units of the noise. Before any data, a figure is taken to be known to within a factor of e."""
    covariance = np.linalg.inv(slopes.T @ slopes + np.eye(len(names)))
    doubts = np.sqrt(np.diag(covariance))
    kinship = np.abs(covariance / np.outer(doubts, doubts)) - np.eye(len(names))
    has_effect = np.linalg.norm(slopes, axis=0) > 1 / _DOUBT
    return {
        name: names[kinship[place].argmax()] if has_effect[place] else None
        for place, name in enumerate(names)
        if doubts[place] > _DOUBT
    }
