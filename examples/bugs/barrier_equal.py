"""deadlock: a barrier waits for "equal", and a fast peer has stored its next value already.

One launch always passes, and so do many while the ranks keep in step.
"""

import rankloom


def post(rank: rankloom.Rank) -> tuple[rankloom.Buffer, list[rankloom.Buffer]]:
    """Returns this rank's count, and the slots that its peers store theirs in."""
    me, p = rank.id, rank.size
    slots, others = rank.window("slots", p, "int32"), [(me + step) % p for step in range(1, p)]
    count = slots[me : me + 1]
    rank.main.add(count, 1)
    for other in others:
        rank.main.store(rank.peer(other).window("slots", p, "int32")[me : me + 1], count)
    return count, [slots[other : other + 1] for other in others]


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    count, slots = post(rank)
    for slot in slots:
        rank.main.wait_flag(slot, equal=count)


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    count, slots = post(rank)
    for slot in slots:
        rank.main.wait_flag(slot, at_least=count)
