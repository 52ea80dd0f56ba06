"""race: a compute task reads a turn before it has landed, because its wait counts turns from 0.

Each rank sends its input to the right in turns, and adds its own input to each turn that comes from the left.
"""

import numpy as np

import rankloom

TURNS = 4


def shift_and_add(rank: rankloom.Rank, first_turn: int) -> None:
    right, main = rank.peer((rank.id + 1) % rank.size), rank.main
    landed, before = rank.window("landed", 1, "int32"), rank.launch * TURNS
    barrier = rankloom.Barrier(rank)
    barrier()
    with rank.fork(1) as (sender,):
        for turn, part in enumerate(rankloom.split(rank.input, TURNS), first_turn):
            sender.write(right.scratch[part], rank.input[part])
            sender.add(right.window("landed", 1, "int32"), 1)
            main.wait_flag(landed, at_least=before + turn)
            main.compute(np.add, reads=(rank.scratch[part], rank.input[part]), writes=rank.output[part])
    barrier()


@rankloom.executor()
async def broken(rank: rankloom.Rank) -> None:
    shift_and_add(rank, first_turn=0)


@rankloom.executor()
async def mended(rank: rankloom.Rank) -> None:
    shift_and_add(rank, first_turn=1)
