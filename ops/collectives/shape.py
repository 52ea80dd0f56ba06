"""The arguments of one collective call, and what a collective makes of them."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...checks.provenance.values import Parts
from ...devices.elements import ElementType
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.table.handles import Buffer

_PLAIN = (int, float, str, type(None))


@dataclass(frozen=True, eq=False)
class Shape:
    ranks: int
    count: int
    element: ElementType
    op: str = "sum"
    root: int = 0
    in_place: bool = False
    #: The sizes of an uneven collective, in whatever form its `Collective.prepare` takes and leaves them.
    counts: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def key(self) -> Hashable:
        """The same for two shapes only if they are alike. One with a table of counts, or a list, is unique."""
        counts = self.counts if isinstance(self.counts, tuple) else (self.counts,)
        if not all(isinstance(each, _PLAIN) for each in (*counts, *self.params.values())):
            return self
        return self.ranks, self.count, self.element.code, self.op, self.root, self.in_place, counts, repr(self.params)


class Layout(NamedTuple):
    """One rank's buffers, in elements. In place, both lie in one allocation, from the offsets given."""

    input_count: int
    output_count: int
    input_offset: int = 0
    output_offset: int = 0


def lay_out(
    layouts: Sequence[Layout], in_place: bool, allocate: Callable[[str, int], Buffer]
) -> list[tuple[Buffer, Buffer]]:
    """An input and an output for each layout, in allocations that fit them all. `allocate` takes a name and a count."""
    if not in_place:
        layouts = [Layout(each.input_count, each.output_count) for each in layouts]
    inputs = [slice(each.input_offset, each.input_offset + each.input_count) for each in layouts]
    outputs = [slice(each.output_offset, each.output_offset + each.output_count) for each in layouts]
    input_count, output_count = (max(span.stop for span in spans) for spans in (inputs, outputs))
    if in_place:
        input = output = allocate("input" if input_count > output_count else "output", max(input_count, output_count))
    else:
        input, output = allocate("input", input_count), allocate("output", output_count)
    return [(input[read], output[written]) for read, written in zip(inputs, outputs, strict=True)]


def per_rank(ranks: int) -> int:
    """The `size_factor` of a collective whose larger buffer has a block for each rank."""
    return ranks


@dataclass(frozen=True)
class Collective:
    """What an executor claims to do."""

    #: None for one that claims nothing.
    name: str | None
    layout: Callable[[Shape, int], Layout]
    #: Parts as `checks.provenance.claims.claim` makes them, or None.
    claim: Callable[[Shape], Parts | None]
    #: How many times `count` the larger of input and output is, given the number of ranks.
    size_factor: Callable[[int], int] = lambda ranks: 1
    #: Validates a shape, and fills in what it leaves open.
    prepare: Callable[[Shape], Shape] = lambda shape: shape
    #: What `rank.counts` shows a rank.
    counts_of: Callable[[Shape, int], Any] = lambda shape, rank: shape.counts
    #: For a claim that is not about data: takes the checks' findings, and returns them with its own.
    judge: Callable[[Execution, list[Finding]], list[Finding]] | None = None
