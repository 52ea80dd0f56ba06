"""Results that went through views of other types: the verdict against the values themselves."""

import itertools
import os
import random
from collections import Counter

import numpy as np
import pytest
from reducing import UFUNCS, barrier

import rankloom

PROGRAMS = int(os.environ.get("RANKLOOM_PROOF_PROGRAMS", "500"))
COUNT = 4
TYPES = ("int16", "int32", "int64", "float16", "float32", "float64")


def neutral(op, dtype):
    lowest, highest = (-np.inf, np.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest}[op]


class Mover:
    """Queues one rank's share of a random all-reduce. Nothing but a slip changes the result."""

    def __init__(self, rank, chance, op, dtype, slips):
        self.rank, self.main, self.chance, self.op, self.dtype, self.slips = rank, rank.main, chance, op, dtype, slips

    def fresh(self):
        return self.rank.alloc(COUNT)

    def spans(self, buffer):
        edges = [0, *sorted(self.chance.sample(range(1, buffer.size_bytes), 3)), buffer.size_bytes]
        return self.chance.sample([slice(*pair) for pair in itertools.pairwise(edges)], 4)

    def stitch(self, dst, *sources):
        """Copy by odd spans of bytes, each from any of the sources, and by way of an odd address."""
        for span in self.spans(dst):
            stop = self.rank.alloc(dst.size_bytes + 8, "uint8")[self.chance.randrange(8) :][span]
            self.main.read(stop, self.chance.choice(sources).view("uint8")[span])
            self.main.local_copy(dst.view("uint8")[span], stop)
        return dst

    def constant(self, dtype, value):
        buffer = self.fresh().view(dtype)
        if self.chance.random() < 0.5:
            self.main.memset(buffer, value)
        else:
            self.main.fill(buffer, [value] * len(buffer))
        return buffer

    def slip(self, total):
        chance, dtype, op = self.chance, self.chance.choice((*TYPES, "uint8")), self.chance.choice(list(UFUNCS))
        kind, raw = chance.randrange(4), total.view("uint8")
        if kind == 0:
            seen_as = chance.choice((dtype, dtype, self.dtype))
            constant = self.constant(dtype, neutral(op, dtype))
            self.main.local_reduce(total.view(seen_as), constant.view(seen_as), op=op)
        elif kind == 1:
            self.main.local_copy(raw[:3], self.stitch(self.fresh(), total).view("uint8")[chance.randrange(5) :][:3])
        elif kind == 2:
            self.main.memset(raw[self.spans(total)[0]], chance.randrange(2))
        else:
            self.main.local_reduce(total.view(dtype), self.stitch(self.fresh(), total).view(dtype), op=op)

    def total(self, order):
        total = self.stitch(self.fresh(), self.rank.peer(order[0]).input)
        for source in order[1:]:
            part = self.stitch(self.fresh(), self.rank.peer(source).input)
            if self.chance.random() < 0.3:
                halves = [self.constant(self.dtype, neutral(self.op, self.dtype)) for _ in range(2)]
                self.main.local_reduce(part, self.stitch(self.fresh(), *halves))
            if self.slips and self.chance.random() < 0.2:
                self.slip(total)
            before, total = total, self.fresh()
            self.main.local_reduce(total, *self.chance.sample((before, part), 2))
        return total


@rankloom.executor("all_reduce")
async def stitched(rank, seed, op, dtype, slips, orders, last):
    """Sums the ranks in each of `orders`, stitches those sums together, and then adds the ranks in `last`."""
    mover = Mover(rank, random.Random(seed * rank.size + rank.id), op, dtype, slips and rank.id == 0)
    await barrier(rank, "before")
    mover.stitch(rank.output, *map(mover.total, orders))
    for source in last:
        rank.main.read_reduce(rank.output, rank.peer(source).input)
    await barrier(rank, "after")


def awkward_inputs(seed, ranks, dtype):
    """Integers include the bytes of -0.0 and of signalling NaNs. Floats round at every step."""
    chance = np.random.default_rng(seed)
    if "float" in dtype:
        return list(chance.uniform(-2, 2, (ranks, COUNT)).astype(dtype))
    halves = chance.choice([0, 1, 3, 0x8000, 0x7C01, 0x7F81, 0x7FF1, 0x1235, 0xFFFF], (ranks, COUNT * 4))
    return [row.astype("u2").view(dtype)[:COUNT].copy() for row in halves]


def left_to_right(inputs, op, order):
    total = inputs[order[0]]
    for source in order[1:]:
        total = UFUNCS[op](total, inputs[source])
    return total


async def test_an_ok_result_equals_numpy_and_whole_elements_are_ok():
    verdicts = Counter()
    for seed in range(PROGRAMS // 2):
        chance = random.Random(seed)
        ranks, op, dtype = chance.randint(2, 4), chance.choice(["sum", *UFUNCS]), chance.choice(TYPES)
        order = chance.sample(range(ranks), ranks)
        first, last = order[: (cut := chance.randint(2, ranks))], order[cut:]
        orders, slips = [first, chance.choice((first, chance.sample(first, cut)))], chance.random() < 0.5
        params = {"seed": seed, "op": op, "dtype": dtype, "slips": slips, "orders": orders, "last": last}
        inputs = awkward_inputs(seed, ranks, dtype)
        result = await rankloom.run(stitched, inputs=inputs, op=op, params=params)
        assert {finding.kind for finding in result.findings} <= {"wrong_result"}, params
        if result.ok:
            one, other = (left_to_right(inputs, op, each + last) for each in orders)
            assert all(((output == one) | (output == other)).all() for output in result.outputs), params
        one_value = "int" in dtype or op in ("max", "min") or orders[0][2:] == orders[1][2:]
        assert result.ok or slips or not one_value, (params, result.findings)
        verdicts[result.ok, slips] += 1
    assert len(verdicts) == 4, verdicts


@rankloom.executor("all_reduce")
async def halves(rank, second):
    """The first element's low byte is from a sum in the order 0, 1, 2. All else is from one in the order `second`."""
    await barrier(rank, "before")
    for total, order in ((rank.scratch[: rank.count], (0, 1, 2)), (rank.output, second)):
        rank.main.read(total, rank.peer(order[0]).input)
        for source in order[1:]:
            rank.main.read_reduce(total, rank.peer(source).input)
    rank.main.local_copy(rank.output.view("uint8")[:1], rank.scratch.view("uint8")[:1])
    await barrier(rank, "after")


async def test_bytes_of_two_sums_that_round_differently_are_neither():
    inputs = [np.full(2, value, "float16") for value in (1, -(2**-12), -(2**-12))]
    result = await rankloom.run(halves, inputs=inputs, params={"second": (2, 1, 0)})
    assert result.outputs[0].tolist() == [0.875, 1 - 2**-11]
    (finding,) = result.findings
    assert "output[0:1] is stitched from the bytes of two reductions" in finding.message
    assert (finding.tasks[0].kind, finding.culprit) == ("read_reduce", None)


async def test_bytes_of_two_sums_in_one_order_are_that_sum():
    report = await rankloom.check(halves, topology="flat:3", count=2, params={"second": (1, 0, 2)}, additions=True)
    assert report.ok
    assert [(each.start, each.stop, each.order) for each in report.additions] == [(0, 2, "((0+1)+2)")] * 3


@pytest.mark.parametrize("seen_as", ["int16", "int64", "float16", "float32"])
async def test_adding_zeros_as_floats_changes_integers(seen_as):
    @rankloom.executor("all_reduce")
    async def adds_zeros(rank):
        rank.main.local_copy(rank.output, rank.input)
        rank.main.local_reduce(rank.output.view(seen_as), rank.window("zeros", 2).view(seen_as))

    inputs = [np.array([-(2**31), 7], "int32")]
    result = await rankloom.run(adds_zeros, inputs=inputs)
    assert result.ok == (result.outputs[0] == inputs[0]).all() == ("int" in seen_as)


async def test_elements_that_were_split_and_joined_are_not_blamed_for_another_fault():
    params = {"seed": 0, "op": "sum", "dtype": "float32", "slips": False, "orders": [[0, 1]], "last": []}
    result = await rankloom.run(stitched, topology="flat:3", count=COUNT, params=params)
    assert result.findings
    assert all("missing the contribution of rank 2" in finding.message for finding in result.findings)
