"""ambiguous_wait: two sub streams wait on one notify, so either can take the record that is meant for the other."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    with rank.fork(2) as subs:
        for sub, half in zip(subs, rankloom.split(rank.input, 2), strict=True):
            sub.wait(rank.notify("go"))
            sub.local_copy(rank.output[half], rank.input[half])
            sub.record(rank.notify("done"))
            rank.main.record(rank.notify("go"))
            rank.main.wait(rank.notify("done"))


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    with rank.fork(2) as subs:
        for number, half in enumerate(rankloom.split(rank.input, 2)):
            subs[number].wait(rank.notify(("go", number)))
            subs[number].local_copy(rank.output[half], rank.input[half])
            subs[number].record(rank.notify("done"))
            rank.main.record(rank.notify(("go", number)))
            rank.main.wait(rank.notify("done"))
