"""lost_notify: both halves announce themselves on one bit, and the second can land before the first is taken."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.main.record(left.notify("ready"))
    rank.main.wait(rank.notify("ready"))
    for half in rankloom.split(rank.input, 2):
        rank.main.write(right.output[half], rank.input[half])
        rank.main.record(right.notify("data"))
        rank.main.wait(rank.notify("data"))


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    rank.main.record(left.notify("ready"))
    rank.main.wait(rank.notify("ready"))
    for number, half in enumerate(rankloom.split(rank.input, 2)):
        rank.main.write(right.output[half], rank.input[half])
        rank.main.record(right.notify(("data", number)))
        rank.main.wait(rank.notify(("data", number)))
