"""A case: one executor on one topology with one shape, with every default filled in."""

import functools
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...devices.elements import element_type, reduction_name
from ...devices.errors import UsageError
from ...devices.lookup import load_topology, resized
from ...devices.topology import Topology
from ...ops.algorithms.protocols import protocol_named, under_protocol
from ...ops.collectives.shape import Shape
from ...ops.executor.executor import Executor
from ...ops.executor.launch import DEFAULT_SCRATCH_BYTES
from ...ops.formats import Document
from ...scheduler.branches import Branches
from .choice import Choice, Target
from .options import ShapeOptions

DEFAULT_RANKS = 8
DEFAULT_COUNT = 1024
_MOST_REPLAYED_BYTES = 2**30


@dataclass(frozen=True)
class Case:
    executor: Executor
    topology: Topology
    #: Launches take these in turn.
    shapes: list[Shape]
    scratch_bytes: int
    #: None leaves it to the action.
    launches: int | None
    #: The target and options that select this case on the command line.
    words: tuple[str, ...]
    notes: tuple[str, ...]
    #: What `rank.either` answers under `check`. None leaves it to try them.
    branches: Branches | None = None
    detail: str = "full"
    #: The ranks whose collectives are never folded.
    unfolded: frozenset[int] = frozenset()

    @property
    def title(self) -> str:
        return self.title_with("count " + " then ".join(str(each.count) for each in self.shapes))

    def title_with(self, counts: str) -> str:
        shape = self.shapes[0]
        if not self.executor.defaults.get("sized", True):
            return f"{self.executor.name} on {self.topology.name}"
        params = (f"{key}={value}" for key, value in shape.params.items() if isinstance(value, int | float | str))
        placement = ["in place"] if shape.in_place else []
        words = [f"{counts} of {shape.element.name}", *placement, *params]
        return f"{self.executor.name} on {self.topology.name}, {', '.join(words)}"

    @functools.cached_property
    def data_bytes(self) -> int:
        """All the ranks' inputs and outputs."""
        shape = max(self.shapes, key=lambda each: each.count)
        sizes = (self.executor.collective.layout(shape, rank)[:2] for rank in range(shape.ranks))
        return sum(max(each) if shape.in_place else sum(each) for each in sizes) * shape.element.size_bytes

    def command(self, replay: str) -> str | None:
        light = ["--no-data"] if self.data_bytes > _MOST_REPLAYED_BYTES else []
        return shlex.join(["rankloom", "run", *self.words, *light, "--replay", replay]) if self.words else None


def make_case(target: Target, found: Executor | Choice, options: ShapeOptions, *, resize: bool = False) -> Case:
    """`resize` fits the topology to an imported program, instead of refusing one of another size."""
    defaults: Mapping[str, Any] = found.defaults if isinstance(found, Executor) else {}
    given = {**defaults, **options.given()}
    spec, topology = topology_of(found, options, resize)
    element, op = element_type(given.get("dtype", "fp32")), reduction_name(given.get("op", "sum"))
    root, in_place = given.get("root", 0), given.get("in_place", False)
    if root >= topology.size:
        raise UsageError(f"root {root} is not one of the {topology.size} ranks")
    counts, notes = _counts(found, options, given, topology.size, element.size_bytes)
    params = found.bind(options.params or {})
    shapes = [
        found.collective.prepare(Shape(topology.size, count, element, op, root, in_place, given.get("counts"), params))
        for count in counts
    ]
    scratch_bytes = given.get("scratch_bytes", DEFAULT_SCRATCH_BYTES)
    faults = found.faults if isinstance(found, Choice) else ()
    unwrapped, found = _chosen(found, topology, shapes[0], scratch_bytes, options.protocol)
    selected = {**options.given(), **{name: defaults[name] for name in ("test", "in_place") if name in defaults}}
    words = _words(target, unwrapped, {**selected, "topology": spec})
    if words:  # a replay must choose the same algorithm, and the faults in its token have no say in that
        words += tuple(word for fault in faults for word in ("--fault", fault))
    launches, detail = given.get("launches"), getattr(options, "detail", "full")
    return Case(found, topology, shapes, scratch_bytes, launches, words, (*found.notes, *notes), detail=detail)


def _chosen(
    found: Executor | Choice, topology: Topology, shape: Shape, scratch_bytes: int, protocol: str | None
) -> tuple[Executor, Executor]:
    """The executor as it was written, and as it runs: under the protocol, if one is asked for."""
    name = None if protocol is None else protocol_named(topology.machine, protocol)
    if isinstance(found, Choice) and name and found.choose_under:
        chosen = found.choose_under(topology, shape, name)
        return chosen, chosen
    chosen = found.choose(topology, shape, scratch_bytes) if isinstance(found, Choice) else found
    return chosen, under_protocol(chosen, topology.machine, name) if name else chosen


def topology_of(found: Executor | Choice, options: ShapeOptions, resize: bool) -> tuple[Any, Topology]:
    ranks = found.ranks if isinstance(found, Executor) else None
    spec = options.topology
    if spec is None:
        spec = (found.defaults if isinstance(found, Executor) else {}).get(
            "topology"
        ) or f"flat:{ranks or DEFAULT_RANKS}"
    if not isinstance(spec, str | os.PathLike | Topology | Mapping):
        raise UsageError(f"topology: expected a name such as a3:16, a file or a mapping, not {spec!r}")
    topology = load_topology(spec, options.soc)
    if ranks and ranks != topology.size:
        if not resize:
            raise UsageError(f"{found.name} is for {ranks} ranks, and {topology.name} has {topology.size}")
        spec = with_ranks(spec, ranks)
        topology = load_topology(spec, options.soc)
    return spec, topology


def with_ranks(spec: Any, ranks: int) -> str | Topology:
    if isinstance(spec, Mapping):
        spec = load_topology(spec)
    return Topology.filled(spec.machine, ranks) if isinstance(spec, Topology) else resized(spec or "flat", ranks)


def own_count(count: int, defaults: Mapping[str, Any], item_bytes: int) -> int:
    """A count that a file names for itself. If the file is about bytes, the count of as many in the type at hand."""
    return count * defaults["item_bytes"] // item_bytes if "item_bytes" in defaults else count


def _counts(
    found: Executor | Choice, options: ShapeOptions, given: Mapping[str, Any], ranks: int, item_bytes: int
) -> tuple[tuple[int, ...], list[str]]:
    if given.get("has_own_sizes") and (options.size is not None or options.count is not None):
        raise UsageError(f"{found.name} has sizes of its own, so it takes no size or count")
    if options.size is None:
        count = given.get("count", DEFAULT_COUNT)
        if options.count is None:
            count = own_count(count, given, item_bytes)
        return count if isinstance(count, tuple) else (count,), []
    if options.count is not None:
        raise UsageError("give count or size, not both")
    unit_bytes, size_bytes = item_bytes * found.collective.size_factor(ranks), int(options.size)
    if 0 < size_bytes < unit_bytes:
        raise UsageError(f"size: {size_bytes} bytes is less than one element for each part, which takes {unit_bytes}")
    rounded = size_bytes - size_bytes % unit_bytes
    notes = [f"size rounded down to {rounded:,} bytes"] if rounded != size_bytes else []
    return (size_bytes // unit_bytes,), notes


def _words(target: Target, executor: Executor, given: Mapping[str, Any]) -> tuple[str, ...]:
    """Nothing if the case cannot be spelt: its executor has no file, say."""
    target = target.name if isinstance(target, Document) else target
    words = [os.fspath(target) if isinstance(target, str | os.PathLike) else _name_in_file(executor)]
    for key, (_, spec) in ShapeOptions.specs().items():
        value = given.get(key)
        if key in ("params", "algorithms"):
            items = list((value or {}).items())
            spellable = all(isinstance(each, str | int | float) for _, each in items)
            pairs = [word for item in items for word in (str(spec.flag), "{}={}".format(*item))]
            words += pairs if spellable else [""]
        elif key == "in_place" and value is not None:
            if value:
                words.append("--in-place")
            elif executor.ranks:
                words += ["--in-place", "false"]
        elif value is not None and key != "launches":
            value = (
                element_type(value).name if key == "dtype" else ",".join(map(str, value)) if key == "count" else value
            )
            words += [
                spec.flag or f"--{key.replace('_', '-')}",
                str(value) if isinstance(value, str | int | os.PathLike) else "",
            ]
    return tuple(words) if all(words) else ()


def _name_in_file(executor: Executor) -> str:
    names = getattr(executor.body, "__globals__", {})
    return (
        f"{names['__file__']}:{executor.name}" if names.get(executor.name) is executor and "__file__" in names else ""
    )
