"""What each collective means: the sizes of its buffers, and its claim."""

import numpy as np

from ..checks.claims import EVERY_RANK, claim
from ..devices.errors import unknown
from ..scheduler.rows import Records
from .shape import Collective, Layout, Shape


def _whole(shape: Shape, rank: int) -> Layout:
    return Layout(shape.count, shape.count)


def _gathering(shape: Shape, rank: int) -> Layout:
    return Layout(shape.count, shape.ranks * shape.count, input_offset=rank * shape.count)


def _scattering(shape: Shape, rank: int) -> Layout:
    return Layout(shape.ranks * shape.count, shape.count, output_offset=rank * shape.count)


def _exchanging(shape: Shape, rank: int) -> Layout:
    return Layout(shape.ranks * shape.count, shape.ranks * shape.count)


def _all_of(shape: Shape, rank: int, source: int) -> Records:
    return claim(rank=rank, offset=0, count=shape.count, source=source, source_offset=0)


def _gathered(shape: Shape, rank: int) -> Records:
    each = np.arange(shape.ranks)
    return claim(rank=rank, offset=each * shape.count, count=shape.count, source=each, source_offset=0)


def _scattered(shape: Shape, source: int) -> Records:
    each = np.arange(shape.ranks)
    return claim(rank=each, offset=0, count=shape.count, source=source, source_offset=each * shape.count)


def _exchanged(shape: Shape) -> Records:
    to, source, count = np.arange(shape.ranks)[:, None], np.arange(shape.ranks), shape.count
    return claim(rank=to, offset=source * count, count=count, source=source, source_offset=to * count)


def _per_rank(ranks: int) -> int:
    return ranks


NO_CLAIM = Collective(None, _whole, lambda shape: None)
COLLECTIVES = {
    str(collective.name): collective
    for collective in (
        Collective("all_reduce", _whole, lambda shape: _all_of(shape, EVERY_RANK, EVERY_RANK)),
        Collective("all_gather", _gathering, lambda shape: _gathered(shape, EVERY_RANK), _per_rank),
        Collective("reduce_scatter", _scattering, lambda shape: _scattered(shape, EVERY_RANK), _per_rank),
        Collective("broadcast", _whole, lambda shape: _all_of(shape, EVERY_RANK, shape.root)),
        Collective("reduce", _whole, lambda shape: _all_of(shape, shape.root, EVERY_RANK)),
        Collective("scatter", _scattering, lambda shape: _scattered(shape, shape.root), _per_rank),
        Collective("gather", _gathering, lambda shape: _gathered(shape, shape.root), _per_rank),
        Collective("all_to_all", _exchanging, _exchanged, _per_rank),
    )
}


def collective_named(name: str) -> Collective:
    """Takes any letter case, with or without separators: `all_reduce`, `AllReduce`, `all-reduce`."""
    letters = str(name).strip().lower().replace("_", "").replace("-", "")
    for known, collective in COLLECTIVES.items():
        if known.replace("_", "") == letters:
            return collective
    raise unknown("collective", name, COLLECTIVES)
