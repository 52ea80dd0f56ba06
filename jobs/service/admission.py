"""Refuses, without running any task, what a request's cases show to be wrong or too large."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ...devices.errors import Unsupported, UsageError
from ...devices.units import format_size
from ...ops.collectives.counts_file import read_counts
from ...ops.executor.executor import Executor
from ...ops.formats import Document
from ...scheduler.engine.timeline import timeout_ps
from ...scheduler.faults.inject import require_possible
from ...scheduler.faults.specs import parse_fault
from ...scheduler.findings import Replay
from ..calibrate.inputs import read_inputs
from ..calibrate.options import CalibrateOptions
from ..check import each_params
from ..common.cases import Case, make_case, topology_of, with_ranks
from ..common.options import MAX_LAUNCHES, CheckOptions, ShapeOptions
from ..common.targets import Choice, Target, find_target
from ..diagnose.dumps import by_rank
from ..plan.options import PlanOptions
from ..sweep.candidates import candidates_of
from ..sweep.options import SweepOptions
from ..synth.case import case_for
from ..synth.options import SynthOptions
from .dry_run import dry_run
from .requests import JobRequest, TooMuch

#: Of the combinations of parameters. A wrong one past these fails the job when it is reached.
_MOST_TRIED = 64
#: A case, and whether the job would skip it if its executor does not serve it.
_Tried = tuple[Case, bool]


def admit(request: JobRequest, limits: Mapping[str, float]) -> None:
    """Raises UsageError, or TooMuch."""
    if request.dumps:
        return _require_ranks(max(by_rank(request.dumps)) + 1, limits)
    options = request.options
    timeout_ps(getattr(options, "timeout_s", None) or 0)
    if (replay := getattr(options, "replay", None)) and Replay.parse(replay).launches > MAX_LAUNCHES:
        raise TooMuch(f"replay: it has more launches than the limit of {MAX_LAUNCHES:,}")
    if isinstance(options, SweepOptions):
        for setting in options.settings():
            _admit_cases(_sweep_cases(request.targets, setting, limits), setting, limits)
    elif isinstance(options, CalibrateOptions):
        _require_ranks(max(each.ranks or 0 for each in read_inputs(request.targets, options).measurements), limits)
    elif isinstance(options, SynthOptions):
        case = case_for(request.targets[0], options)
        _require_ranks(case.topology.size, limits)
        _require_room(case, False, limits)
    else:
        assert isinstance(options, ShapeOptions)
        _admit_cases(_cases(request.targets[0], options, limits), options, limits)


def _admit_cases(cases: Iterator[_Tried], options: ShapeOptions, limits: Mapping[str, float]) -> None:
    faults = [parse_fault(fault) for fault in getattr(options, "faults", ())]
    for case, skippable in cases:
        for fault in faults:
            require_possible(fault, case.topology.size)
        _require_room(case, getattr(options, "data", False), limits)
        if not isinstance(options, PlanOptions):  # a plan also serves shapes that cannot be run
            with _skipping_unsupported(skippable):
                dry_run(case)


def _shape(given: Mapping[str, Any], **changes: Any) -> ShapeOptions:
    return ShapeOptions.read({name: given.get(name) for name in ShapeOptions.specs()} | changes)


def _cases(target: str | Document, options: ShapeOptions, limits: Mapping[str, float]) -> Iterator[_Tried]:
    """Where a check tries many shapes, those on the fewest ranks and on the most."""
    given, varied = options.given(), dict[str, Any]()
    if options.in_place == "both":
        varied["in_place"] = None
    if options.count == "edges":
        varied["count"] = None if options.size is None else 0  # which is refused, as any count beside a size is
    specs = [options.topology]
    if ranks := given.get("ranks"):
        _require_ranks(max(ranks), limits)
        specs = [with_ranks(options.topology, each) for each in (min(ranks), max(ranks))]
    found = find_target(target, _shape(given, **varied))
    for each, spec in itertools.product(found, specs):
        combinations = each_params(each, options) if isinstance(options, CheckOptions) else [options.params]
        tried = list(itertools.islice(combinations, _MOST_TRIED))
        skippable = bool(varied or ranks or tried[1:])
        for params in tried:
            shape = _shape(given, **varied, topology=spec, params=params or None)
            with _skipping_unsupported(skippable):
                yield _case(target, each, shape, len(found) > 1, limits), skippable


def _sweep_cases(targets: list[str | Document], options: SweepOptions, limits: Mapping[str, float]) -> Iterator[_Tried]:
    """Each target at the largest size. A sweep skips what does not fit, so one that does is enough."""
    size_bytes, refusals = options.sizes_bytes()[-1], []
    _require_size(size_bytes, limits)
    options.require_agreement(read_counts(options.counts))
    candidates = candidates_of(targets, options)
    last_of_target = {id(each.found): each for each in candidates}
    tried = {each.name: each for each in (*candidates[:_MOST_TRIED], *last_of_target.values())}.values()
    for each in tried:
        if isinstance(each.found, Executor):
            each.found.bind(each.params)
        shape = _shape(options.given(), size=options.size_for(each.found, size_bytes), params=each.params or None)
        try:
            yield _case(each.target, each.found, shape, len(last_of_target) > 1, limits), True
        except Unsupported:
            pass  # a smaller size may do
        except TooMuch:
            raise
        except UsageError as error:
            refusals.append(error)
    if len(refusals) == len(tried):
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
    if isinstance(found, Executor):
        _require_ranks(found.ranks or 0, limits)
    elif found.name.endswith("/auto"):
        # Choosing means timing every algorithm, and changes no buffer's size.
        unchosen = Executor(_nothing, found.collective, found.name)
        found = found._replace(choose=lambda *_: unchosen)
    _require_ranks(topology_of(found, shape, resize)[1].size, limits)
    return make_case(target, found, shape, resize=resize)


async def _nothing(rank: object) -> None:
    pass


def _skipping_unsupported(skippable: bool) -> contextlib.AbstractContextManager[None]:
    return contextlib.suppress(Unsupported) if skippable else contextlib.nullcontext()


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
