"""A ring all-gather, with every task spelt out. Try `rankloom check examples/ring.py --ranks 1..16`."""

import rankloom


@rankloom.executor("all_gather")
async def ring(rank: rankloom.Rank) -> None:
    me, p, n, main = rank.id, rank.size, rank.count, rank.main
    left, right = rank.peer((me - 1) % p), rank.peer((me + 1) % p)
    main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
    for step in range(p - 1):
        first = (me - step) % p * n
        main.record(left.notify("ready"))
        main.wait(rank.notify("ready"))
        main.write(right.output[first : first + n], rank.output[first : first + n])
        main.record(right.notify("data"))
        main.wait(rank.notify("data"))


if __name__ == "__main__":
    print(rankloom.run_sync(ring, topology="a3:16", count=1024))
    print(rankloom.check_sync(ring, topology="a3:16", count=1024))
