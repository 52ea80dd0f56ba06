"""sweep: times targets over a range of sizes, and names the winner at each."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...checks.wording import counted
from ...devices.elements import element_type
from ...devices.errors import Undecidable, Unsupported, UsageError
from ...devices.lookup import load_topology
from ...devices.units import format_size
from ...ops.collectives.counts_file import read_counts
from ...ops.executor.executor import Executor
from ...scheduler.cluster import NeedsData
from ...scheduler.faults.specs import parse_fault
from ...scheduler.findings import Finding
from ..check import check_case
from ..common.auto import slowing
from ..common.calls import with_keywords
from ..common.cases import Case, make_case, topology_of
from ..common.options import RunOptions, ShapeOptions
from ..common.progress import Progress, no_progress
from ..common.results import RunResult
from ..common.summary import noted
from ..common.targets import Choice, Target
from ..run import run_case
from ..workers.job import run_all
from ..workers.results import Cause, causes_of, found_again, notes_of
from .candidates import Candidate, candidates_of, require_few_rows
from .lower_bound import MOST_ROUTED_RANKS, all_to_all_limit_us, limit_us
from .options import SweepOptions, has_own_sizes
from .results import SweepResult
from .row import Row, broken_names

_SHARED_OUT = ("all_gather", "reduce_scatter", "all_to_all", "scatter", "gather")


def bus_factor(collective: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it. An uneven collective takes its even twin's."""
    if collective == "all_reduce":
        return 2 * (ranks - 1) / ranks
    return (ranks - 1) / ranks if collective.startswith(_SHARED_OUT) else 1.0


class _Measured(NamedTuple):
    row: Row
    causes: tuple[Cause, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Grid:
    """The rows of one setting: a topology, and faults that strike together."""

    candidates: list[Candidate]
    sizes_bytes: list[int]
    options: SweepOptions
    topology_name: str = ""
    is_compared: bool = False

    @property
    def rows(self) -> int:
        return len(self.candidates) * len(self.sizes_bytes)

    async def measure(self, index: int) -> tuple[_Measured, list[Finding]]:
        number, place = divmod(index, len(self.sizes_bytes))
        candidate, size_bytes = self.candidates[number], self.sizes_bytes[place]
        found = candidate.found
        params = found.bind(candidate.params) if isinstance(found, Executor) else {}
        row = Row(
            name=candidate.name,
            target=candidate.target_name,
            params={key: _as_data(params[key]) for key in candidate.params},
            collective=found.collective.name,
            size_bytes=size_bytes,
            topology=self.topology_name,
            faults=" + ".join(slowing(self.options.faults)),
        )
        if self.is_compared:
            row = replace(row, name=f"{row.name} on {row.setting}")
        try:
            case = self.case(candidate, size_bytes)
            result = await self._run(case)
            findings = result.findings or await self._check(candidate, case)
        except Unsupported as why:
            return _Measured(replace(row, status="skipped", reason=str(why))), []
        except UsageError as error:
            error.args = (f"{row.name} at {format_size(size_bytes)}: {error}",)
            raise
        row = _filled(row, case, result, findings)
        if isinstance(found, Choice):
            return _Measured(replace(row, algorithm=case.executor.name), causes_of(findings)), findings
        return _Measured(row, causes_of(findings), notes_of(result)), findings

    def case(self, candidate: Candidate, size_bytes: int) -> Case:
        given = {name: getattr(self.options, name) for name in ShapeOptions.specs()}
        size = self.options.size_for(candidate.found, size_bytes)
        options = ShapeOptions.read(given | {"size": size, "params": candidate.params or None})
        found, ranks = candidate.found, load_topology(options.topology, options.soc).size
        if isinstance(found, Executor) and found.ranks not in (None, ranks):
            raise Unsupported(f"it is for {found.ranks} ranks, not {ranks}")
        element = element_type(options.dtype or getattr(found, "defaults", {}).get("dtype", "fp32"))
        if 0 < size_bytes < element.size_bytes * found.collective.size_factor(ranks):
            raise Unsupported("less than one element for each part")
        return dataclasses.replace(make_case(candidate.target, found, options), detail=self.options.detail)

    async def _run(self, case: Case) -> RunResult:
        try:
            return await run_case(case, RunOptions(data=self.options.data, faults=self.options.faults))
        except NeedsData:
            return await run_case(case, RunOptions(data=True, faults=self.options.faults))

    async def _check(self, candidate: Candidate, case: Case) -> list[Finding]:
        """Leaving out a wait saves time, and seldom shows in the timed run."""
        if candidate.built_in or not self.options.check:
            return []
        try:
            chosen = case if has_own_sizes(case.executor) else dataclasses.replace(case, launches=None)
            return (await check_case(chosen, at_least=case.launches or 0, shares=self.rows)).findings
        except Undecidable as why:
            raise Undecidable(f"{why}; --no-check times it unchecked") from None


@dataclass(frozen=True)
class _Grids:
    """Called with a row's number, it times that row."""

    grids: list[_Grid]

    async def __call__(self, index: int) -> _Measured:
        return (await self.measure(index))[0]

    async def measure(self, index: int) -> tuple[_Measured, list[Finding]]:
        number, index = divmod(index, self.grids[0].rows)
        return await self.grids[number].measure(index)


def _as_data(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _larger_buffer_bytes(case: Case) -> int:
    shape, layout = case.shapes[0], case.executor.collective.layout
    return max(max(layout(shape, rank)[:2]) for rank in range(shape.ranks)) * shape.element.size_bytes


def _filled(row: Row, case: Case, result: RunResult, findings: list[Finding]) -> Row:
    shape, used_bytes, time_us = case.shapes[0], _larger_buffer_bytes(case), result.time_us / result.launches
    is_sized = not has_own_sizes(case.executor)
    if is_sized:
        row = replace(row, count=shape.count, dtype=shape.element.name, used_bytes=used_bytes)
    if findings:
        return replace(row, status="failed", reason=", ".join(dict.fromkeys(each.kind for each in findings)))
    if not time_us or not is_sized:
        return replace(row, time_us=time_us)
    algbw_gbps = used_bytes / time_us / 1000
    row = replace(row, time_us=time_us, algbw_gbps=algbw_gbps)
    if row.collective == "all_to_all" and shape.ranks > MOST_ROUTED_RANKS:
        least_us = all_to_all_limit_us(case.topology, shape.count * shape.element.size_bytes)
    elif row.collective is None or (parts := case.executor.collective.claim(shape)) is None:
        return row
    else:
        least_us = limit_us(case.topology, parts, shape.element.size_bytes)
    busbw_gbps = algbw_gbps * bus_factor(row.collective, shape.ranks)
    return replace(row, busbw_gbps=busbw_gbps, limit_us=least_us, of_limit=least_us / time_us if least_us else None)


def _with_winners(rows: list[Row]) -> list[Row]:
    """Only targets of one collective, in one setting, compete. A tie goes to the first."""
    broken = broken_names(rows)
    best: dict[object, tuple[float, int]] = {}
    for index, row in enumerate(rows):
        if row.time_us is not None and row.name not in broken:
            entry = row.time_us, index
            best[row.contest] = min(best.get(row.contest, entry), entry)
    winners = {index for _, index in best.values()}
    return [replace(row, winner=index in winners) for index, row in enumerate(rows)]


async def _findings(grid: _Grids, outcomes: list[_Measured]) -> list[Finding]:
    """Each distinct failure of each target, at its smallest size."""
    places: dict[tuple[str, Cause], list[int]] = {}
    for index, (row, causes, _) in enumerate(outcomes):
        for cause in causes:
            places.setdefault((row.target, cause), []).append(index)
    findings = []
    for (_, cause), indexes in places.items():
        row, (_, again) = outcomes[indexes[0]].row, await grid.measure(indexes[0])
        where = f"{row.name} at {format_size(row.size_bytes)}"
        findings.append(noted(found_again(cause, again, where), f"first in {where}; in {counted(len(indexes), 'row')}"))
    return findings


def _notes(candidates: list[Candidate], rows: list[Row], options: SweepOptions) -> list[str]:
    notes = [f"{name} is broken, so it wins nowhere" for name in broken_names(rows)]
    if not options.check and not all(each.built_in for each in candidates):
        notes.append("not checked: a race that the timed runs did not show would go unseen")
    if skipped := sum(row.status == "skipped" for row in rows):
        notes.append(f"{counted(skipped, 'row')} of {len(rows):,} skipped")
    return notes


def _targets_notes(outcomes: list[_Measured]) -> list[str]:
    """What `run` says of a target at every size, such as what was not checked."""
    common: dict[str, list[str]] = {}
    for row, _, notes in outcomes:
        if row.status != "skipped":
            common[row.target] = [note for note in common.get(row.target, notes) if note in notes]
    return [f"{target}: {note}" for target, notes in common.items() for note in notes]


def _grid_of(targets: Target | Sequence[Target], options: SweepOptions) -> tuple[_Grid, _Grid]:
    """The grid as the caller spelt it, for commands that replay; and with its files read, once and for all workers."""
    for fault in (each for each in options.faults if not slowing([each])):
        raise UsageError(f"fault {parse_fault(fault)}: a sweep times slow_link and delay; `stress` tries the others")
    candidates = candidates_of(targets, options)
    if options.topology is None:
        # An imported program has a size of its own, which the other targets then take.
        leader = next((each.found for each in candidates if getattr(each.found, "ranks", None)), candidates[0].found)
        options = dataclasses.replace(options, topology=topology_of(leader, options, False)[0])
    topology, counts = load_topology(options.topology, options.soc), read_counts(options.counts)
    loaded = dataclasses.replace(options, topology=topology, counts=None if options.counts is None else counts)
    sizes_bytes = options.sizes_bytes()
    options.require_agreement(counts)
    if any(own := [has_own_sizes(each.found) for each in candidates]):
        if not all(own):
            raise UsageError("a trace has sizes of its own, so it can be swept only beside other traces")
        sizes_bytes = [0]
    elif not isinstance(counts, str):
        sizes_bytes = [_larger_buffer_bytes(_Grid(candidates, [], loaded).case(candidates[0], 0))]
    return _Grid(candidates, sizes_bytes, options), _Grid(candidates, sizes_bytes, loaded)


def _named(grids: Sequence[_Grid], loaded: Sequence[_Grid]) -> _Grids:
    """With the names of their topologies, numbered where two settings would otherwise look alike."""
    seen, named = Counter[object](), []
    for grid, source in zip(grids, loaded, strict=True):
        name = source.options.topology.name
        seen[setting := (name, slowing(grid.options.faults))] += 1
        name = name if seen[setting] == 1 else f"{name} #{seen[setting]}"
        named.append(dataclasses.replace(grid, topology_name=name, is_compared=len(grids) > 1))
    return _Grids(named)


async def sweep_job(
    targets: Target | Sequence[Target], options: SweepOptions, progress: Progress = no_progress
) -> SweepResult:
    as_spelt, loaded = zip(*(_grid_of(targets, each) for each in options.settings()), strict=True)
    spelt, grids = _named(as_spelt, loaded), _named(loaded, loaded)
    candidates, sizes_bytes, count = loaded[0].candidates, loaded[0].sizes_bytes, len(loaded) * loaded[0].rows
    require_few_rows(count)
    ranks = max(grid.options.topology.size for grid in loaded)
    topologies = " and ".join(dict.fromkeys(grid.topology_name for grid in grids.grids))
    outcomes = await run_all(grids, count, options, progress, run_bytes=2 * sizes_bytes[-1] * ranks * options.data)
    rows = _with_winners([each.row for each in outcomes])
    span = [format_size(sizes_bytes[0]), format_size(sizes_bytes[-1])]
    if all(row.status == "skipped" for row in rows):
        raise Unsupported(f"nothing could be timed; {rows[-1].name} at {span[-1]}: {rows[-1].reason}")
    subject = candidates[0].name if len(candidates) == 1 else counted(len(candidates), "target")
    sizes = "" if has_own_sizes(candidates[0].found) else f", {' to '.join(dict.fromkeys(span))}"
    return SweepResult(
        target=f"{subject} on {topologies}{sizes}",
        findings=await _findings(spelt, outcomes),
        ranks=ranks,
        notes=[*_notes(candidates, rows, options), *_targets_notes(outcomes)],
        topology=topologies,
        sizes_bytes=sizes_bytes,
        rows=rows,
    )


sweep, sweep_sync = with_keywords(
    "sweep", sweep_job, SweepOptions, "Time a target, or a list of them, over a range of sizes."
)
