"""Rounds the times of a folded collective's transfers, in a run that has very many.

Transfers that start or end at nearly one time then do so together, and their links are shared out once for all.
"""

from ..heap import EventHeap
from ..jit import inline

#: At least so many, so that rounding moves each end of a transfer by less than 0.8% of its length.
_TICKS_PER_TRANSFER = 64


@inline
def tick_of(length_ps: int) -> int:
    """What a transfer of this length is rounded to. It is a power of two, so that unlike transfers meet too."""
    bits = length_ps // _TICKS_PER_TRANSFER
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return (bits >> 1) + 1


@inline
def rounded_ps(heap: EventHeap, delay_ps: int, tick_ps: int) -> int:
    """The delay until the tick that is nearest to the end of this one."""
    now_ps = heap.clock[0].now_ps
    return delay_ps if tick_ps == 1 else max(((now_ps + delay_ps + tick_ps // 2) & -tick_ps) - now_ps, 0)
