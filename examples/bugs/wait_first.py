"""deadlock: every rank waits to hear that its neighbour is ready before it says so itself."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.main.wait(rank.notify("ready"))
    rank.main.record(left.notify("ready"))
    rank.main.write(right.output, rank.input)
    rank.main.record(right.notify("data"))
    rank.main.wait(rank.notify("data"))


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.main.record(left.notify("ready"))
    rank.main.wait(rank.notify("ready"))
    rank.main.write(right.output, rank.input)
    rank.main.record(right.notify("data"))
    rank.main.wait(rank.notify("data"))
