"""deadlock: a barrier posts to one peer, and waits for it, before it posts to the next.

From three ranks on, each waits for a neighbour that is itself waiting. `rankloom.Barrier` is the mended twin.
"""

import rankloom


def slot(peer: rankloom.Peer, source: int, ranks: int) -> rankloom.Buffer:
    return peer.window("slots", ranks, "int32")[source : source + 1]


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    me, p, main = rank.id, rank.size, rank.main
    count, others = slot(rank, me, p), [(me + step) % p for step in range(1, p)]
    main.add(count, 1)
    for other in others:
        main.store(slot(rank.peer(other), me, p), count)
        main.wait_flag(slot(rank, other, p), at_least=count)


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    me, p, main = rank.id, rank.size, rank.main
    count, others = slot(rank, me, p), [(me + step) % p for step in range(1, p)]
    main.add(count, 1)
    for other in others:
        main.store(slot(rank.peer(other), me, p), count)
    for other in others:
        main.wait_flag(slot(rank, other, p), at_least=count)
