"""Wide accesses that repeat: their races and their results, beside answers worked out in full."""

import itertools
import random

import numpy as np

import rankloom

ELEMENTS = 200
WIDE = [(0, ELEMENTS), (0, 90), (70, ELEMENTS)]


def random_steps(seed):
    """Accesses, each as stream, first, end and whether it writes; and signals, each from one stream to another."""
    chance, steps, stream = random.Random(seed), [], 0
    for _ in range(30):
        if chance.random() < 0.4:
            other = chance.choice([each for each in range(3) if each != stream])
            if chance.random() < 0.9:
                steps.append((stream, other))
            stream = other
        first = chance.randrange(ELEMENTS)
        span = chance.choice(WIDE[: 1 + seed % 3]) if chance.random() < 0.6 else (first, first + 1)
        steps.append((stream, *span, chance.random() < (0.3 if span not in WIDE else 0.1 * (seed % 2))))
    return steps


def has_race(steps):
    follows, accesses = [set(), set(), set()], {}
    for number, step in enumerate(steps):
        if len(step) == 2:
            follows[step[1]] |= follows[step[0]]
        else:
            follows[step[0]].add(number)
            accesses[number] = (*step[1:], set(follows[step[0]]))
    return any(
        max(one[0], other[0]) < min(one[1], other[1]) and (one[2] or other[2]) and early not in other[3]
        for (early, one), (_, other) in itertools.combinations(accesses.items(), 2)
    )


def as_executor(steps):
    @rankloom.executor()
    async def body(rank):
        data = rank.scratch[:ELEMENTS]
        for place in range(0, ELEMENTS, 2):  # cuts the buffer into one cell for each element
            rank.main.memset(data[place : place + 1])
        with rank.fork(3) as streams:
            for number, (stream, *rest) in enumerate(steps):
                if len(rest) == 1:
                    streams[stream].record(rank.notify(number))
                    streams[rest[0]].wait(rank.notify(number))
                else:
                    first, end, writes = rest
                    streams[stream].compute(**{"writes" if writes else "reads": [data[first:end]]})

    return body


async def test_a_repeated_access_hides_no_race_and_adds_none():
    racy = 0
    for seed in range(200):
        steps = random_steps(seed)
        result = await rankloom.check(as_executor(steps), topology="flat:1", count=1, launches=1)
        assert {finding.kind for finding in result.findings} == ({"race"} if has_race(steps) else set()), seed
        racy += has_race(steps)
    assert 50 < racy < 150


async def test_only_copies_that_nothing_sees_are_passed_over():
    """Copies of whole buffers, beside the same copies of NumPy arrays."""
    right = 0
    for seed in range(150):
        chance = random.Random(seed)
        copies = [(chance.randrange(1, 3), chance.randrange(3), chance.choice(WIDE)) for _ in range(8)]
        arrays = np.array([[True], [False], [False]]).repeat(ELEMENTS, axis=1)  # which elements hold the input
        for dst, src, span in copies:
            arrays[dst, slice(*span)] = arrays[src, slice(*span)]

        @rankloom.executor("all_reduce")
        async def body(rank, copies=copies):
            buffers = rank.input, rank.output, rank.scratch[:ELEMENTS]
            for place in range(0, ELEMENTS, 2):
                rank.main.compute(reads=[rank.input[place : place + 1]])
            for dst, src, span in copies:
                rank.main.local_copy(buffers[dst][slice(*span)], buffers[src][slice(*span)])

        result = await rankloom.check(body, topology="flat:1", count=ELEMENTS, launches=1)
        assert result.ok == arrays[1].all(), seed
        right += result.ok
    assert 15 < right < 135
