"""race: the sum reads its inbox before the wait that says the data has landed."""

import rankloom


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    inbox = slice(0, rank.count)
    rank.main.local_copy(rank.output, rank.input)
    with rank.channel(to=right, source=left) as main:
        main.write(right.scratch[inbox], rank.input)
        main.local_reduce(rank.output, rank.scratch[inbox])


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    left, right = rank.peer((rank.id - 1) % rank.size), rank.peer((rank.id + 1) % rank.size)
    inbox = slice(0, rank.count)
    rank.main.local_copy(rank.output, rank.input)
    with rank.channel(to=right, source=left) as main:
        main.write(right.scratch[inbox], rank.input)
    main.local_reduce(rank.output, rank.scratch[inbox])
