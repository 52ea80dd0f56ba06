"""race: a broadcast alternates between two halves of a window, and its third launch can overwrite its first.

Nothing holds the root back, so it can get two launches ahead of a reader. `--launches 2` finds nothing.
"""

import rankloom


def broadcast(rank: rankloom.Rank) -> None:
    n, number, main = rank.count, rank.launch, rank.main
    half = slice(number % 2 * n, (number % 2 + 1) * n)
    if rank.id == rank.root:
        for peer in map(rank.peer, range(rank.size)):
            main.write(peer.window("halves", 2 * n)[half], rank.input)
            main.store(peer.window("filled", 1, "int32"), number + 1)
    main.wait_flag(rank.window("filled", 1, "int32"), at_least=number + 1)
    main.local_copy(rank.output, rank.window("halves", 2 * n)[half])


@rankloom.executor("broadcast")
async def broken(rank: rankloom.Rank) -> None:
    broadcast(rank)


@rankloom.executor("broadcast")
async def mended(rank: rankloom.Rank) -> None:
    # A slot for each reader: with one sum for all, a fast reader could make up for a slow one.
    emptied = rank.peer(rank.root).window("emptied", rank.size, "int32")
    if rank.id == rank.root:
        for reader in range(rank.size):
            rank.main.wait_flag(emptied[reader : reader + 1], at_least=rank.launch - 1)
    broadcast(rank)
    rank.main.add(emptied[rank.id : rank.id + 1], 1)
