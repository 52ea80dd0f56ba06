"""An MSCCL algorithm as a target."""

import dataclasses
import functools
import math

import msgspec
import numpy as np

from ....devices.elements import ElementType, element_type, reduction_code
from ....devices.errors import Unsupported, UsageError
from ....scheduler.execution import Execution
from ....scheduler.findings import Finding
from ....scheduler.table.sites import Site
from ...collectives.regular import NO_CLAIM, collective_named
from ...collectives.shape import Collective, Layout, Shape
from ...executor.executor import Executor
from ...executor.rank import Rank
from ..documents import Document, ImportOptions
from ..listing import Listing, Tasks, play, require_same, tell
from .runtimes import CUT_BY_SMALLER, require_loadable
from .tasks import Lowering
from .wiring import block_columns, dependencies, fifos
from .xml import BUFFERS, USES_DST, USES_SRC, Algo, read_algo

#: The collectives that the format can name, besides `custom`.
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "gather", "scatter")
_USUAL_COUNT = 1024
_FP32 = element_type("fp32")


def import_executors(document: Document, options: ImportOptions) -> list[Executor]:
    return msccl_executors(read_algo(document.name, document.text), options)


def msccl_executors(algo: Algo, options: ImportOptions) -> list[Executor]:
    """One for each mode that the file allows."""
    if options.in_place is not None and options.in_place not in algo.modes:
        mode = "in place" if algo.modes[0] else "out of place"
        raise Unsupported(f"{algo.file} works only {mode}; the runtimes would skip it otherwise")
    imported = _ImportedAlgo(algo, _claimed(algo, options.collective))
    return [imported.executor(mode) for mode in algo.modes if options.in_place in (None, mode)]


def _claimed(algo: Algo, asked: str | None) -> Collective:
    name = asked or algo.coll
    if name.lower() in ("custom", "none"):
        return NO_CLAIM
    try:
        collective = collective_named(name)
    except UsageError as error:
        raise UsageError(f"{algo.file}: {error}") from None
    if collective.name not in COLLECTIVES:
        raise UsageError(f"{algo.file}: MSCCL XML has equal chunks, so it cannot claim {collective.name}")
    return collective


def _in_its_terms(execution: Execution, findings: list[Finding]) -> list[Finding]:
    """An XML file has no notifies to add."""
    help = 'give the step that must come first hasdep="1", and name it in the other with depid and deps'
    return [msgspec.structs.replace(each, help=help) if each.kind == "race" else each for each in findings]


class _ImportedAlgo:
    def __init__(self, algo: Algo, claimed: Collective) -> None:
        self._algo, self._ranks = algo, len(algo.gpus)
        self._fifos, self._dependencies = fifos(algo), dependencies(algo)
        self._notes = (*self._fifos.notes, *self._dependencies.notes, *require_loadable(algo))
        #: How many times `count` the buffer is that is cut into `algo.chunks`.
        self._factor = 1 if algo.coll.lower() in CUT_BY_SMALLER else claimed.size_factor(self._ranks)
        #: A count must be a multiple of this.
        self._unit = algo.chunks // math.gcd(algo.chunks, self._factor)
        self._collective = claimed if claimed.name else dataclasses.replace(claimed, layout=self._declared_layout)
        self._lowered = functools.lru_cache(maxsize=8)(self._lower)

    def executor(self, in_place: bool) -> Executor:
        algo = self._algo
        self._require_in_bounds(in_place)

        def prepare(shape: Shape) -> Shape:
            require_same(algo.file, "in_place", shape.in_place, in_place)
            if shape.count % self._unit:
                below = shape.count - shape.count % self._unit
                raise Unsupported(
                    f"{algo.file} cuts a buffer into {algo.chunks:,} chunks, and count {shape.count:,} gives "
                    f"that {shape.count * self._factor:,} elements, which do not divide; count must be a multiple "
                    f"of {self._unit:,}, such as {below or self._unit} or {(below or self._unit) + self._unit}"
                )
            return self._collective.prepare(shape)

        async def body(rank: Rank) -> None:
            shape = rank.collective_launch.shape
            if rank.id == 0:
                if _in_its_terms not in rank.launcher.judges:
                    rank.launcher.judges.append(_in_its_terms)
                self._tell_if_skipped(rank, shape.count * self._factor * shape.element.size_bytes)
            await play(*self._lowered(shape.count, shape.element, shape.op, in_place), rank)
            rank.collective_launch.divide_sums(rank.id, rank.main.table.here(1))  # the runtime does this, not the file

        defaults = {"count": self._usual_count(), "in_place": in_place}
        collective = dataclasses.replace(self._collective, prepare=prepare)
        return Executor(
            body, collective, algo.file, self._ranks, defaults, self._notes, Site(algo.file, algo.line, "", True)
        )

    def _chunk(self, count: int) -> int:
        return count * self._factor // self._algo.chunks

    def _declared_layout(self, shape: Shape, rank: int) -> Layout:
        counts = [chunks * self._chunk(shape.count) for chunks in self._algo.gpus[rank][:2]]
        return Layout(max(counts), max(counts)) if shape.in_place else Layout(*counts)

    def _layouts(self, count: int, in_place: bool) -> np.ndarray:
        shape = Shape(self._ranks, count, _FP32, in_place=in_place)
        return np.array([self._collective.layout(shape, rank) for rank in range(self._ranks)], np.int64)

    def _usual_count(self) -> int:
        """One that divides, and that the file's range of sizes admits in fp32 if any does."""
        unit_bytes, units = self._unit * self._factor * _FP32.size_bytes, -(-_USUAL_COUNT // self._unit)
        units = max(units, -(-(self._algo.min_bytes or 0) // unit_bytes))
        return self._unit * max(min(units, (self._algo.max_bytes or 2**63) // unit_bytes), 1)

    def _tell_if_skipped(self, rank: Rank, size_bytes: int) -> None:
        least, most = self._algo.min_bytes or 0, self._algo.max_bytes
        if size_bytes < least or (most and size_bytes > most):
            limit = f"below minBytes={least}" if size_bytes < least else f"above maxBytes={most}"
            tell(rank, f"{size_bytes:,} bytes is {limit}: at this size the runtimes would silently skip the file")

    def _require_in_bounds(self, in_place: bool) -> None:
        algo, steps = self._algo, self._algo.steps
        sizes = np.array(algo.gpus, np.int64)
        real = self._layouts(self._unit, in_place)[:, :2] // self._chunk(self._unit)
        aliased = (sizes[:, :2] == 0) & (True in algo.modes)
        sizes[:, :2] = np.where(aliased, real, np.minimum(sizes[:, :2], real))
        gpus = block_columns(algo)[0][steps.block]
        for side, uses, buffers, offsets in (
            ("src", USES_SRC, steps.srcbuf, steps.srcoff),
            ("dst", USES_DST, steps.dstbuf, steps.dstoff),
        ):
            outside = uses[steps.type] & ((offsets < 0) | (offsets + steps.cnt > sizes[gpus, buffers]))
            for at in np.flatnonzero(outside)[:1]:
                algo.refuse(
                    steps.line[at],
                    f"{side}off={offsets[at]} with cnt={steps.cnt[at]} is out of bounds: buffer "
                    f"{BUFFERS[buffers[at]]} of gpu {gpus[at]} has {sizes[gpus[at], buffers[at]]} chunks",
                )

    def _lower(self, count: int, element: ElementType, op: str, in_place: bool) -> tuple[Listing, Tasks]:
        starts = self._layouts(count, in_place)[:, 2:] * in_place
        lowering = Lowering(self._algo, self._fifos, self._chunk(count), element, reduction_code(op), starts)
        return lowering.lower(self._dependencies)
