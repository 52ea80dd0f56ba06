"""The search: plans for ever more chunks, of which those that promise to win are timed on the timeline."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

import numpy as np
import trio

from ...devices.errors import Unsupported
from ...devices.lookup import load_topology
from ...ops.collectives.shape import Shape
from ...ops.synthesis.chunks import cut
from ...ops.synthesis.connections import Neighbours, Rings
from ...ops.synthesis.ladder import ladder
from ...ops.synthesis.lowering import executor_of
from ...ops.synthesis.rings import ring_pairs
from ...ops.synthesis.schedule import Planner, Schedule
from ...scheduler.table.rows import PS_PER_US
from ..common.auto import time_case
from ..common.cases import Case
from ..common.progress import Progress
from .options import SynthOptions

#: Within this share of the links' limit, the search ends; or within the second, once a schedule has many transfers.
_CLOSE_ENOUGH, _CLOSE_ENOUGH_IF_LARGE, _MANY_TRANSFERS = 0.01, 0.02, 2**15
#: If rings reach this share of the limit, no other peers are tried.
_ENOUGH_FROM_RINGS = 0.95
#: More chunks make a longer file, and unequal ones cannot go into MSCCL XML, so they must gain this share of the time.
_GAIN_OF_MORE, _GAIN_OF_UNEQUAL = 0.003, 0.05
#: A second channel is tried where latency takes this share of a transfer's time.
_MUCH_LATENCY = 0.004
#: The share of a plan's time that streams which overlap are hoped to save, at most.
_MOST_HIDDEN = 0.5
#: Peers for each link behind a switch.
_WIDTHS = (1, 7)
#: Chunks times connections, past which a method would take minutes or gigabytes.
_MOST_WORK, _MOST_TREE_WORK = 2**26, 2**23
#: Matching with the first is best on regular graphs, and with the second where a cut is narrow.
_SUPPLIER_WEIGHTS = (1e6, 0.0)


class Candidate(NamedTuple):
    case: Case
    time_us: float
    method: str
    #: None for a built-in algorithm.
    chunks: int | None = None


class _OutOfTime(Exception):
    pass


def _load_compiled_code(shape: Shape) -> None:
    """The first use compiles for some seconds, which must not count as time spent searching."""
    topology, random = load_topology("flat:2"), np.random.default_rng(0)
    net = Rings(topology, ring_pairs(topology, False, random, lambda: None)).connections(1)
    chunks = cut("all_gather", dataclasses.replace(shape, ranks=2), 1)
    planner = Planner(net, chunks, random, lambda: None)
    planner.by_matching(0.0)
    planner.by_packing(0.0)


class Search:
    """Holds the best schedule so far that beats `rival_us`. Without a limit of time, no clock has a say in it."""

    def __init__(self, case: Case, options: SynthOptions, limit_us: float, rival_us: float) -> None:
        self._case, self._options, self._limit_us, self._rival_us = case, options, limit_us, rival_us
        self._collective, self._shape = case.executor.name, case.shapes[0]
        if options.max_time_s:
            _load_compiled_code(self._shape)
        self._deadline = monotonic() + (options.max_time_s or math.inf)
        self.best: Candidate | None = None
        self._is_close_enough = rival_us * (1 - _CLOSE_ENOUGH) <= limit_us
        self.was_cut_short = False
        #: Why schedules were left out.
        self.refusals: list[str] = []

    async def run(self, progress: Progress) -> None:
        rungs = [self._options.chunks] if self._options.chunks else ladder(self._collective, self._shape)
        try:
            if self._is_close_enough:
                return
            rounds = list(itertools.product(self._neighbourhoods(), rungs))
            for done, (neighbourhoods, pieces) in enumerate(rounds):
                if self._is_close_enough or (done == len(rungs) and self._reaches(_ENOUGH_FROM_RINGS)):
                    return
                progress(done, len(rounds))
                for neighbours in neighbourhoods:
                    for channels in (1,) if pieces % 2 else (1, 2):
                        await self._try(neighbours, pieces, channels)
        except _OutOfTime:
            self.was_cut_short = True

    def _checkpoint(self) -> None:
        if monotonic() > self._deadline:
            raise _OutOfTime

    def _reaches(self, share: float) -> bool:
        return self.best is not None and self.best.time_us * share <= self._limit_us

    def _neighbourhoods(self) -> list[list[Neighbours]]:
        """In stages, each of which tries every number of chunks. Behind switches, rings go first."""
        topology, found, has_switches = self._case.topology, [], False
        for width in (topology.size,) if self._collective == "all_to_all" else _WIDTHS:
            if (neighbours := Neighbours(topology, width)).join_all_ranks:
                found.append(neighbours)
            if not neighbours.is_thinned:
                break
            has_switches = True
        if not found and (neighbours := Neighbours(topology, topology.size)).join_all_ranks:
            found.append(neighbours)
        if has_switches:
            random, is_all_reduce = np.random.default_rng(self._options.seed), self._collective == "all_reduce"
            return [[Rings(topology, ring_pairs(topology, is_all_reduce, random, self._checkpoint))], found]
        return [found]

    def _to_beat_us(self, pieces: int) -> float:
        if not self.best or self.best.chunks == pieces:
            return self.best.time_us if self.best else self._rival_us
        loses_xml = self._shape.count % pieces and not self._shape.count % (self.best.chunks or 1)
        return self.best.time_us * (1 - (_GAIN_OF_UNEQUAL if loses_xml else _GAIN_OF_MORE))

    async def _try(self, neighbours: Neighbours, pieces: int, channels: int) -> None:
        if self._is_close_enough:
            return
        chunks = cut(self._collective, self._shape, pieces // channels)
        net = neighbours.connections(round(chunks.length.mean() * self._shape.element.size_bytes))
        latency_shares = net.fixed_us / net.time_us
        if channels > 1 and latency_shares.max() < _MUCH_LATENCY:
            return
        has_shared_links = len(np.unique(net.src * net.links + net.bottleneck)) < len(net.src)
        # Streams that share a link can hide the latency that a plan counts.
        hidden_share = min(latency_shares.max(), _MOST_HIDDEN) if channels > 1 or has_shared_links else 0.0
        least_us = self._limit_us / max(1 - latency_shares.min(), 1e-9) if not hidden_share else self._limit_us
        planner = Planner(net, chunks, np.random.default_rng([self._options.seed, chunks.pieces]), self._checkpoint)
        for method, plan in self._methods(planner):
            if self._is_close_enough or least_us >= self._to_beat_us(pieces):
                return
            await trio.lowlevel.checkpoint()
            self._checkpoint()
            planned = plan()
            if isinstance(neighbours, Rings):
                method += " over rings"
            planned_us = max(planned.end_us.max(), net.busiest_us(planned.connection))
            variants = {method: planned}
            if has_shared_links:
                variants[f"{method}, with a stream for each peer"] = planned.with_lane_per_peer()
            for words, schedule in variants.items():
                if planned_us * (1 - hidden_share) >= self._to_beat_us(pieces):
                    break
                if channels > 1:
                    halves = cut(self._collective, self._shape, pieces)
                    await self._time(schedule.on_two_channels(halves), f"{words}, on two channels")
                else:
                    await self._time(schedule, words)

    def _methods(self, planner: Planner) -> Iterator[tuple[str, Callable[[], Schedule]]]:
        work, is_paths = len(planner.chunks.root) * len(planner.net.src), self._collective == "all_to_all"
        if work > _MOST_WORK:
            sizes = f"{len(planner.chunks.root):,} chunks over {len(planner.net.src):,} connections"
            self.refusals.append(f"{sizes} are too many to search")
            return
        for weight in () if is_paths else _SUPPLIER_WEIGHTS:
            yield "greedy matching", functools.partial(planner.by_matching, weight)
        if is_paths or work <= _MOST_TREE_WORK:
            yield (
                "balanced paths" if is_paths else "packed trees",
                functools.partial(planner.by_packing, self._limit_us),
            )

    async def _time(self, schedule: Schedule, method: str) -> None:
        if self.best:  # The first plan is worth the little that it takes to keep it.
            self._checkpoint()
        executor, pieces = executor_of(self._collective, schedule, self._shape), schedule.chunks.pieces
        scratch_bytes, allowed = executor.defaults["scratch_bytes"], self._options.scratch_bytes
        if allowed is not None and scratch_bytes > int(allowed):
            self.refusals.append(f"a schedule needs {scratch_bytes:,} bytes of scratch, and may use {int(allowed):,}")
            return
        case = dataclasses.replace(self._case, executor=executor, scratch_bytes=scratch_bytes, words=())
        try:
            time_us = (await time_case(case))[0] / PS_PER_US
        except Unsupported as why:  # more streams or notifies than the device has
            self.refusals.append(str(why))
            return
        if time_us < self._to_beat_us(pieces):
            self.best = Candidate(case, time_us, method, pieces)
            margin = _CLOSE_ENOUGH_IF_LARGE if len(schedule.chunk) >= _MANY_TRANSFERS else _CLOSE_ENOUGH
            self._is_close_enough = self._reaches(1 - margin)
