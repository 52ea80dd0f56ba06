"""wrong_result: the ring goes on adding for one step too long, so one slice is summed twice."""

import rankloom


@rankloom.executor("all_reduce")
async def broken(rank: rankloom.Rank) -> None:
    me, p, slices = rank.id, rank.size, rankloom.split(rank.output, rank.size)
    right = rank.peer((me + 1) % p)
    link = rank.channel(to=right, source=rank.peer((me - 1) % p))
    rank.main.local_copy(rank.output, rank.input)
    for step in range(2 * (p - 1)):
        part = slices[(me - step) % p]
        if step <= p - 1:
            link.write_reduce(right.output[part], rank.output[part])
        else:
            link.write(right.output[part], rank.output[part])


@rankloom.executor("all_reduce")
async def mended(rank: rankloom.Rank) -> None:
    me, p, slices = rank.id, rank.size, rankloom.split(rank.output, rank.size)
    right = rank.peer((me + 1) % p)
    link = rank.channel(to=right, source=rank.peer((me - 1) % p))
    rank.main.local_copy(rank.output, rank.input)
    for step in range(2 * (p - 1)):
        part = slices[(me - step) % p]
        if step < p - 1:
            link.write_reduce(right.output[part], rank.output[part])
        else:
            link.write(right.output[part], rank.output[part])
