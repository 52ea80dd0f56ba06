"""What each collective means: the sizes of its buffers, and its claim."""

from collections.abc import Callable

import numpy as np

from ...checks.provenance.claims import EVERY_RANK, claim
from ...checks.provenance.values import Parts
from ...checks.rules.wrong_result import judge_barriers
from ...devices.errors import UsageError, unknown
from .counts import MAX_MATRIX_RANKS
from .send_recv import BATCH_SEND_RECV, SEND_RECV
from .shape import Collective, Layout, Shape, per_rank
from .uneven import UNEVEN


def _whole(shape: Shape, rank: int) -> Layout:
    return Layout(shape.count, shape.count)


def _gathering(shape: Shape, rank: int) -> Layout:
    return Layout(shape.count, shape.ranks * shape.count, input_offset=rank * shape.count)


def _scattering(shape: Shape, rank: int) -> Layout:
    return Layout(shape.ranks * shape.count, shape.count, output_offset=rank * shape.count)


def _exchanging(shape: Shape, rank: int) -> Layout:
    return Layout(shape.ranks * shape.count, shape.ranks * shape.count)


def _all_of(shape: Shape, rank: int, source: int) -> Parts:
    return claim(rank=rank, offset=0, count=shape.count, source=source, source_offset=0)


def _gathered(shape: Shape, rank: int) -> Parts:
    each = np.arange(shape.ranks)
    return claim(rank=rank, offset=each * shape.count, count=shape.count, source=each, source_offset=0)


def _scattered(shape: Shape, source: int) -> Parts:
    each = np.arange(shape.ranks)
    return claim(rank=each, offset=0, count=shape.count, source=source, source_offset=each * shape.count)


def _exchanged(shape: Shape) -> Parts:
    if shape.ranks > MAX_MATRIX_RANKS:
        limit = f"up to {MAX_MATRIX_RANKS:,} ranks, not {shape.ranks:,}"
        raise UsageError(f"an all-to-all in full or with data takes {limit}; use fewer, or fold it with --no-data")
    to, source, count = np.arange(shape.ranks)[:, None], np.arange(shape.ranks), shape.count
    return claim(rank=to, offset=source * count, count=count, source=source, source_offset=to * count)


def _without_counts(shape: Shape) -> Shape:
    if shape.counts is not None:
        takers = ", ".join(str(each.name) for each in (*UNEVEN, BATCH_SEND_RECV))
        raise UsageError(f"counts is for {takers}; the other collectives take one count")
    return shape


def _even(
    name: str, layout: Callable[[Shape, int], Layout], claim: Callable[[Shape], Parts], *, blocks: bool = True
) -> Collective:
    return Collective(name, layout, claim, per_rank if blocks else lambda ranks: 1, _without_counts)


NO_CLAIM = Collective(None, _whole, lambda shape: None)
ROOTED = ("broadcast", "reduce", "gather", "scatter")
COLLECTIVES = {
    str(collective.name): collective
    for collective in (
        _even("all_reduce", _whole, lambda shape: _all_of(shape, EVERY_RANK, EVERY_RANK), blocks=False),
        _even("all_gather", _gathering, lambda shape: _gathered(shape, EVERY_RANK)),
        _even("reduce_scatter", _scattering, lambda shape: _scattered(shape, EVERY_RANK)),
        _even("broadcast", _whole, lambda shape: _all_of(shape, EVERY_RANK, shape.root), blocks=False),
        _even("reduce", _whole, lambda shape: _all_of(shape, shape.root, EVERY_RANK), blocks=False),
        _even("scatter", _scattering, lambda shape: _scattered(shape, shape.root)),
        _even("gather", _gathering, lambda shape: _gathered(shape, shape.root)),
        _even("all_to_all", _exchanging, _exchanged),
        *UNEVEN,
        SEND_RECV,
        BATCH_SEND_RECV,
        Collective(
            "barrier",
            lambda shape, rank: Layout(0, 0),
            lambda shape: _all_of(shape, EVERY_RANK, EVERY_RANK)[:0],
            prepare=_without_counts,
            judge=judge_barriers,
        ),
    )
}


def collective_named(name: str) -> Collective:
    """Takes any letter case, with or without separators: `all_reduce`, `AllReduce`, `all-reduce`."""
    letters = "".join(str(name).lower().replace("_", " ").replace("-", " ").split())
    for known, collective in COLLECTIVES.items():
        if known.replace("_", "") == letters:
            return collective
    raise unknown("collective", name, COLLECTIVES)
