"""Rings: in each of p - 1 steps, every rank passes one slice to the next."""

from ..executor import executor
from ..rank import Rank
from ..split import split


@executor("all_gather")
async def all_gather(rank: Rank) -> None:
    me, p, n = rank.id, rank.size, rank.count
    right = rank.peer((me + 1) % p)
    link = rank.channel(to=right, source=rank.peer((me - 1) % p))
    rank.main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
    for step in range(p - 1):
        first = (me - step) % p * n
        link.write(right.output[first : first + n], rank.output[first : first + n])


@executor("all_reduce")
async def all_reduce(rank: Rank) -> None:
    me, p, slices = rank.id, rank.size, split(rank.output, rank.size)
    right = rank.peer((me + 1) % p)
    link = rank.channel(to=right, source=rank.peer((me - 1) % p))
    rank.main.local_copy(rank.output, rank.input)
    for step in range(p - 1):
        part = slices[(me - step - 1) % p]
        link.write_reduce(right.output[part], rank.output[part])
    for step in range(p - 1):
        part = slices[(me - step) % p]
        link.write(right.output[part], rank.output[part])
