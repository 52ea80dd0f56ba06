"""Executors as users write them: every task spelt out, with no helper but `fork`."""

import rankloom


@rankloom.executor("all_reduce")
async def ring(rank):
    me, p, n, main = rank.id, rank.size, rank.count // rank.size, rank.main
    left, right = rank.peer((me - 1) % p), rank.peer((me + 1) % p)
    main.local_copy(rank.output, rank.input)
    for step in range(2 * (p - 1)):
        first = (me - step) % p * n
        send = main.write_reduce if step < p - 1 else main.write
        main.record(left.notify("ready"))
        main.wait(rank.notify("ready"))
        send(right.output[first : first + n], rank.output[first : first + n])
        main.record(right.notify("data"))
        main.wait(rank.notify("data"))


@rankloom.executor("all_gather")
async def mesh(rank):
    me, p, n = rank.id, rank.size, rank.count
    rank.main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
    with rank.fork(p - 1) as subs:
        for distance, sub in enumerate(subs, 1):
            peer = rank.peer((me + distance) % p)
            sub.record(peer.notify(("ready", me)))
            sub.wait(rank.notify(("ready", peer.id)))
            sub.write(peer.output[me * n : (me + 1) * n], rank.input)
            sub.record(peer.notify(("data", me)))
            sub.wait(rank.notify(("data", peer.id)))
