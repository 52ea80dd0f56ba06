"""unjoined_stream: the launch can end, and its output be handed on, while a sub stream still copies."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    sub = rank.stream(0)
    rank.main.record(rank.notify(("start", rank.launch)))
    sub.wait(rank.notify(("start", rank.launch)))
    sub.local_copy(rank.output, rank.input)


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    with rank.fork(1) as (sub,):
        sub.local_copy(rank.output, rank.input)
