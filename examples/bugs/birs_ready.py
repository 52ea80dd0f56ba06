"""race: BIRS on one server, with "ready" the wrong way round, and its mended twin.

    rankloom check examples/bugs/birs_ready.py:broken --topology a3:8
    rankloom check examples/bugs/birs_ready.py:mended --topology a3:8

"Ready" means "you may write to me", so it must go to the rank that writes here. The broken twin sends it to the rank
that it writes to. One launch still gives the right sums. But from 6 ranks on, a write can land in the inbox of a rank
that has not begun this launch, and is still adding up the last.
"""

import rankloom


@rankloom.executor("reduce_scatter")
async def broken(rank):
    def ready(stream, to, source):
        stream.record(to.notify(("ready", rank.id)))
        stream.wait(rank.notify(("ready", source.id)))

    birs(rank, ready)


@rankloom.executor("reduce_scatter")
async def mended(rank):
    def ready(stream, to, source):
        stream.record(source.notify(("ready", rank.id)))
        stream.wait(rank.notify(("ready", to.id)))

    birs(rank, ready)


def birs(rank, ready):
    me, size, n, pairs = rank.id, rank.size, rank.count, rank.size // 2
    if size % 2 or size * n > len(rank.scratch):
        raise rankloom.Unsupported("this BIRS needs an even number of ranks, and scratch as large as the input")
    main, partner = rank.main, rank.peer(me ^ 1)
    destinations = [(me + 2 * k) % size for k in range(1, pairs + 1)]

    def block(buffer, number):
        return buffer[number * n : (number + 1) * n]

    def landed(stream, to, source):
        stream.record(to.notify(("data", me)))
        stream.wait(rank.notify(("data", source.id)))

    # Scratch holds a pair sum for each round, then an inbox for each pair.
    main.local_copy(block(rank.scratch, 0), block(rank.input, destinations[0]))
    for k in range(pairs):
        with rank.fork(2) as (hccs, copier):
            ready(main, partner, partner)
            main.write_reduce(block(partner.scratch, k), block(rank.input, destinations[k] ^ 1))
            landed(main, partner, partner)
            if k > 0:
                to, source = rank.peer((me + 2 * k) % size), rank.peer((me - 2 * k) % size)
                inbox, pair_sum = block(to.scratch, pairs + me // 2), block(rank.scratch, k - 1)
                ready(hccs, to, source)
                hccs.write(inbox, pair_sum)
                landed(hccs, to, source)
            if k < pairs - 1:
                copier.local_copy(block(rank.scratch, k + 1), block(rank.input, destinations[k + 1]))

    sums = [block(rank.scratch, pairs - 1 if pair == me // 2 else pairs + pair) for pair in range(pairs)]
    while len(sums) > 1:
        for into, other in zip(sums[::2], sums[1::2], strict=False):
            main.local_reduce(into, other)
        sums = sums[::2]
    main.local_copy(rank.output, sums[0])
