"""The shape of one pass: the same operation, on a stretch of each part of its claim."""

import dataclasses
from typing import Any

import numpy as np

from ..messages import Batch
from ..shape import Collective, Shape
from ..uneven import Blocks, Traffic


def narrowed(collective: Collective, shape: Shape, done: int, most: int) -> Shape:
    """Up to `most` elements of each part, after its first `done`: packed, and not in place."""

    def cut(counts: Any) -> Any:
        return np.clip(np.asarray(counts, np.int64) - done, 0, most).tolist()

    counts = shape.counts
    if isinstance(counts, Blocks):
        counts = cut(counts.counts)
    elif isinstance(counts, Traffic):
        counts = cut(counts.send_counts)
    elif isinstance(counts, Batch):
        counts = [[(m.kind, m.peer, cut(m.span.stop - m.span.start)) for m in messages] for messages in counts.lists]
    return collective.prepare(dataclasses.replace(shape, count=cut(shape.count), counts=counts, in_place=False))
