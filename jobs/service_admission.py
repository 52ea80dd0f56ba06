"""Refuses, without running anything, what a request's cases show to be wrong or too large."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..devices.errors import Unsupported, UsageError
from ..devices.units import format_size
from ..ops.executor import Executor
from ..ops.formats import Document
from ..scheduler.faults import parse_fault
from ..scheduler.findings import Replay
from ..scheduler.injection import require_possible
from ..scheduler.timeline import timeout_ps
from .cases import Case, make_case, topology_of, with_ranks
from .options import MAX_LAUNCHES, ShapeOptions
from .service_requests import Submission, TooMuch
from .sweep_entrants import entrants_of
from .sweep_options import SweepOptions
from .targets import Choice, Target, find_target


def admit(submission: Submission, limits: Mapping[str, float]) -> None:
    """Raises UsageError, or TooMuch."""
    options = submission.options
    faults = [parse_fault(fault) for fault in getattr(options, "faults", ())]
    timeout_ps(getattr(options, "timeout_s", None) or 0)
    if (replay := getattr(options, "replay", None)) and Replay.parse(replay).launches > MAX_LAUNCHES:
        raise TooMuch(f"replay: it has more launches than the limit of {MAX_LAUNCHES:,}")
    if isinstance(options, SweepOptions):
        cases = _sweep_cases(submission.targets, options, limits)
    else:
        cases = _cases(submission.targets[0], options.given(), limits)
    for case in cases:
        for fault in faults:
            require_possible(fault, case.topology.size)
        _require_room(case, getattr(options, "data", False), limits)


def _shape(given: Mapping[str, Any], **changes: Any) -> ShapeOptions:
    return ShapeOptions.read({name: given.get(name) for name in ShapeOptions.specs()} | changes)


def _cases(target: str | Document, given: Mapping[str, Any], limits: Mapping[str, float]) -> Iterator[Case]:
    """Where a check tries many shapes, one on the fewest ranks and one on the most."""
    varied = {name: None for name, word in (("count", "edges"), ("in_place", "both")) if given.get(name) == word}
    shapes = [_shape(given, **varied)]
    if ranks := given.get("ranks"):
        _require_ranks(max(ranks), limits)
        specs = [with_ranks(given.get("topology"), each) for each in (min(ranks), max(ranks))]
        shapes = [_shape(given, **varied, topology=spec) for spec in specs]
    found = find_target(target, shapes[0])
    for each, shape in itertools.product(found, shapes):
        with contextlib.suppress(*[Unsupported] * bool(varied or ranks)):
            yield _case(target, each, shape, len(found) > 1, limits)


def _sweep_cases(targets: list[str | Document], options: SweepOptions, limits: Mapping[str, float]) -> Iterator[Case]:
    """Each target at the largest size. A sweep skips what does not fit, so one that does is enough."""
    size_bytes, refusals = options.sizes_bytes()[-1], []
    _require_size(size_bytes, limits)
    entrants = {id(each.found): each for each in entrants_of(targets, options)}.values()
    for each in entrants:
        shape = _shape(options.given(), size=size_bytes, params=each.params or None)
        try:
            yield _case(each.target, each.found, shape, len(entrants) > 1, limits)
        except Unsupported:
            pass  # a smaller size may do
        except TooMuch:
            raise
        except UsageError as error:
            refusals.append(error)
    if len(refusals) == len(entrants):
        raise refusals[0]


def _require_ranks(ranks: int, limits: Mapping[str, float]) -> None:
    if ranks > limits["max_ranks"]:
        raise TooMuch(f"{ranks:,} ranks are more than the limit of {limits['max_ranks']:,.0f}")


def _require_size(size_bytes: int, limits: Mapping[str, float]) -> None:
    if size_bytes > (limit_bytes := int(limits["max_size"])):
        raise TooMuch(f"a buffer of {format_size(size_bytes)} is larger than the limit of {format_size(limit_bytes)}")


def _case(
    target: Target, found: Executor | Choice, shape: ShapeOptions, resize: bool, limits: Mapping[str, float]
) -> Case:
    if isinstance(found, Choice):
        # Choosing can mean timing every algorithm, and changes no buffer's size.
        unchosen = Executor(_nothing, found.collective, found.name)
        found = found._replace(choose=lambda *_: unchosen)
    else:
        _require_ranks(found.ranks or 0, limits)
    _require_ranks(topology_of(found, shape, resize)[1].size, limits)
    return make_case(target, found, shape, resize=resize)


async def _nothing(rank: object) -> None:
    pass


def _require_room(case: Case, data: bool, limits: Mapping[str, float]) -> None:
    shape = max(case.shapes, key=lambda each: each.count)
    layouts = [case.executor.collective.layout(shape, rank)[:2] for rank in range(shape.ranks)]
    _require_size(max(max(map(max, layouts)) * shape.element.size_bytes, case.scratch_bytes), limits)
    data_bytes = sum(map(max if shape.in_place else sum, layouts)) * shape.element.size_bytes
    if data and data_bytes > limits["max_memory"]:
        raise TooMuch(
            f"the data needs {format_size(data_bytes)}, more than the limit of {format_size(int(limits['max_memory']))}"
            '; "data": false gives the same time and verdict'
        )
