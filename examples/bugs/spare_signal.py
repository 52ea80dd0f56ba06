"""unconsumed_notify: an acknowledgement that nobody waits for stays set, and would mislead the next operation."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.exchange(right.output, rank.input, to=right, source=left)
    rank.main.record(left.notify("thanks"))


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.exchange(right.output, rank.input, to=right, source=left)
    rank.main.record(left.notify("thanks"))
    rank.main.wait(rank.notify("thanks"))
