"""A claim is data: which ranges of the inputs make each range of the outputs."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ...devices.elements import ElementType, reduction_of
from .values import EVERY_RANK, PART, Parts

__all__ = ["EVERY_RANK", "Operation", "claim"]


def claim(
    *, rank: ArrayLike, offset: ArrayLike, count: ArrayLike, source: ArrayLike, source_offset: ArrayLike
) -> Parts:
    """`rank`'s output[offset : offset + count] is `source`'s input from `source_offset` on, in elements.

    The arguments are numbers or arrays, broadcast together. `rank` may be EVERY_RANK, and so may `source`, which
    means the reduction over all ranks. Output that no part covers is not judged. Claims join with `np.concatenate`.
    """
    columns = np.broadcast_arrays(rank, offset, count, source, source_offset)
    parts = np.empty(columns[0].size, PART)
    for name, column in zip(("rank", "offset", "count", "source", "source_offset"), columns, strict=True):
        parts[name] = column.ravel()
    return parts


class Operation(msgspec.Struct, eq=False):
    """What the launches of one collective call share."""

    name: str
    #: The cluster's rank for each of the operation's.
    ranks: tuple[int, ...]
    #: None claims nothing.
    parts: Parts | None
    element: ElementType
    op: int
    #: Whether the input must be left as it was.
    keeps_input: bool
    #: What each reduction is divided by: for `avg`, the number of ranks.
    divisor: int = 1

    @property
    def reduction(self) -> str:
        return reduction_of(self.op, self.divisor)
