"""race: an all-gather puts its second buffer right after its first, so the two overlap when the size changes.

Launches take the counts 1024 and 256 in turn. With any one count, such as `--count 1024`, nothing is wrong.
"""

import dataclasses

import rankloom

HALF = 2**20


def all_gather(rank: rankloom.Rank, second_half: int) -> None:
    me, p, n = rank.id, rank.size, rank.count
    if p * n > HALF:
        raise rankloom.Unsupported(f"the output must fit in {HALF:,} elements")
    first = rank.launch % 2 * second_half
    for peer in map(rank.peer, range(p)):
        rank.main.write(peer.window("halves", 2 * HALF)[first + me * n : first + (me + 1) * n], rank.input)
    rankloom.Barrier(rank)()
    rank.main.local_copy(rank.output, rank.window("halves", 2 * HALF)[first : first + p * n])


@rankloom.executor("all_gather")
async def broken(rank: rankloom.Rank) -> None:
    all_gather(rank, second_half=rank.size * rank.count)


@rankloom.executor("all_gather")
async def mended(rank: rankloom.Rank) -> None:
    all_gather(rank, second_half=HALF)


broken, mended = (dataclasses.replace(each, defaults={"count": (1024, 256)}) for each in (broken, mended))
