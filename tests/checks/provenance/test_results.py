"""Results are judged by provenance. Values are compared with NumPy, and verdicts with a model of single elements."""

import itertools
import random
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from reducing import UFUNCS, barrier

import rankloom
from rankloom.devices.elements import ELEMENT_TYPES


@rankloom.executor("all_reduce")
async def pull(rank, sources=None):
    """Reads every rank's input in turn, between two barriers."""
    await barrier(rank, "before")
    first, *rest = range(rank.size) if sources is None else sources
    rank.main.read(rank.output, rank.peer(first).input)
    for source in rest:
        rank.main.read_reduce(rank.output, rank.peer(source).input)
    await barrier(rank, "after")


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("element", ELEMENT_TYPES, ids=lambda element: element.name)
async def test_every_type_and_reduction_rounds_each_step_as_numpy_does(element, op):
    values = np.random.default_rng(0).uniform(-120, 120, (4, 33))
    inputs = list((values if element.is_float else values.astype(int)).astype(element.numpy))
    result = await rankloom.run(pull, inputs=inputs, op=op)
    result.raise_if_failed()
    with np.errstate(all="ignore"):
        expected = UFUNCS[op](UFUNCS[op](UFUNCS[op](inputs[0], inputs[1]), inputs[2]), inputs[3])
    assert [output.tobytes() for output in result.outputs] == [expected.tobytes()] * 4


@pytest.mark.parametrize("data", [True, False])
async def test_one_rank_missing_among_32_in_bf16(data):
    sources = [rank for rank in range(32) if rank != 17]
    result = await rankloom.run(
        pull, topology="flat:32", dtype=ml_dtypes.bfloat16, params={"sources": sources}, data=data
    )
    (finding,) = result.findings
    assert "missing the contribution of rank 17" in finding.message


async def test_a_doubled_contribution_is_wrong_except_under_max_and_min():
    for op in UFUNCS:
        result = await rankloom.run(pull, topology="flat:3", op=op, params={"sources": [0, 1, 1, 2]})
        assert [each.message.count("rank 1 twice") for each in result.findings] == [1] * (op in ("sum", "prod"))


async def test_the_cost_does_not_depend_on_the_count():
    @rankloom.executor("all_gather")
    async def shifted(rank, shift):
        rank.main.local_copy(rank.output[2**39 :], rank.input[2**39 :])
        rank.main.local_copy(rank.output[: 2**39], rank.input[shift : 2**39 + shift])

    shape = {"topology": "flat:1", "count": 2**40, "data": False}
    assert (await rankloom.run(shifted, params={"shift": 0}, **shape)).ok
    (finding,) = (await rankloom.run(shifted, params={"shift": 2**32}, **shape)).findings
    assert f"holds rank 0's input[{2**32}:" in finding.message


async def only_finding(body, **options):
    (finding,) = (await rankloom.run(rankloom.executor("all_reduce")(body), topology="flat:1", **options)).findings
    assert finding.kind == "wrong_result"
    return finding


async def test_output_that_was_never_written_or_read_too_soon():
    async def half(rank):
        rank.main.local_copy(rank.output[:512], rank.input[:512])

    async def from_scratch(rank):
        rank.main.local_copy(rank.scratch[1024:2048], rank.scratch[:1024])
        rank.main.local_copy(rank.output, rank.scratch[1024:2048])

    assert "output[512:1024] was never written" in (await only_finding(half)).message
    finding = await only_finding(from_scratch)
    assert "scratch[0:1024], which was never written" in finding.message
    assert finding.tasks[0].index == 1


async def test_a_changed_input_is_wrong_unless_in_place():
    async def spoils(rank):
        rank.main.local_copy(rank.output, rank.input)
        if not rank.in_place:
            rank.main.memset(rank.input[5:6])

    finding = await only_finding(spoils)
    assert (finding.message, finding.tasks[0].kind) == ("rank 0's input[5:6] was changed", "memset")


async def test_data_left_from_an_earlier_launch_is_wrong():
    async def accumulates(rank, clear=False):
        total = rank.window("total", rank.count)
        if clear:
            rank.main.memset(total)
        rank.main.local_reduce(total, rank.input)
        rank.main.local_copy(rank.output, total)

    target = rankloom.executor("all_reduce")(accumulates)
    assert (await rankloom.run(target, topology="flat:1")).ok
    cleared = await rankloom.check(target, topology="flat:1", count=8, params={"clear": True})
    assert (cleared.ok, cleared.launches) == (True, 300)
    assert not (await rankloom.run(target, topology="flat:1", op="max")).ok  # zero is not neutral there
    assert "left from launch 1" in (await only_finding(accumulates, launches=2)).message


async def test_a_write_that_should_reduce_is_the_task_named():
    @rankloom.executor("all_reduce")
    async def ring(rank):
        me, p, slices = rank.id, rank.size, rankloom.split(rank.output, rank.size)
        right = rank.peer((me + 1) % p)
        link = rank.channel(to=right, source=rank.peer((me - 1) % p))
        rank.main.local_copy(rank.output, rank.input)
        for step in range(2 * p - 2):
            part = slices[(me - step) % p]
            send = link.write_reduce if step < p - 1 and (me, step) != (2, 1) else link.write
            send(right.output[part], rank.output[part])

    (finding,) = (await rankloom.run(ring, topology="flat:5")).findings
    assert "missing the contribution of rank 3" in finding.message
    assert (finding.culprit, finding.tasks[0].kind, finding.tasks[0].index) == (2, "write", 9)


async def test_output_from_a_compute_task_is_refused_not_judged():
    async def computes(rank):
        rank.main.compute(lambda src, dst: np.copyto(dst, src), reads=[rank.input], writes=[rank.output])

    with pytest.raises(rankloom.Undecidable, match="compute task"):
        await only_finding(computes)


async def test_generated_inputs_differ_and_fresh_memory_is_poisoned():
    @rankloom.executor()
    async def half(rank):
        rank.main.local_copy(rank.output[:500], rank.input[:500])
        rank.main.local_copy(rank.output[500:600], rank.scratch[10**6 : 10**6 + 100])

    once, twice = [(await rankloom.run(half, launches=launches)).outputs for launches in (1, 2)]
    assert len({value for output in once[:2] + twice[:2] for value in output[:500].tolist()}) > 1990
    assert np.isnan(twice[0][500:]).all()


def random_moves(chance, count):
    """A right way to sum two ranks' inputs into rank 0's output by odd pieces, and perhaps a slip."""
    moves = []
    for kind, source, base in (("read", 0, 0), ("read", 1, count)):
        edges = [0, *sorted(chance.sample(range(1, count), 2)), count]
        moves += [(kind, "scratch", base + a, source, "input", a, b - a) for a, b in itertools.pairwise(edges)]
    for kind, base in (("read", 0), ("read_reduce", count)):
        cut = chance.randrange(count)
        moves += [(kind, "output", a, 0, "scratch", base + a, b - a) for a, b in ((0, cut), (cut, count))]
    for _ in range(chance.randrange(3)):
        size, buffers = chance.randint(1, 3), chance.sample(("output", "scratch"), 2)
        to, source = (chance.randrange(count - size) for _ in range(2))
        slip = chance.choice(("read", "read_reduce")), buffers[0], to, 0, buffers[1], chance.choice((to, source)), size
        moves.insert(chance.randrange(len(moves) + 1), slip)
    return moves


@pytest.mark.parametrize("op", ["sum", "max"])
async def test_verdicts_match_a_model_of_single_elements(op):
    @rankloom.executor("reduce")
    async def play(rank, moves):
        await barrier(rank, "before")
        for kind, dst, to, peer, src, source, size in moves * (rank.id == 0):
            getattr(rank.main, kind)(
                getattr(rank, dst)[to : to + size], getattr(rank.peer(peer), src)[source : source + size]
            )
        await barrier(rank, "after")

    verdicts = Counter()
    for seed in range(300):
        moves = random_moves(random.Random(seed), 8)
        memory = {(rank, "input", at): [(rank, at)] for rank in range(2) for at in range(8)}
        for kind, dst, to, peer, src, source, size in moves:
            for at in range(size):
                kept = memory.get((0, dst, to + at), [(-1, -1)]) if kind == "read_reduce" else []
                memory[0, dst, to + at] = kept + memory.get((peer, src, source + at), [(-1, -1)])
        terms = [memory[0, "output", at] for at in range(8)]
        right = all(sorted(each if op == "sum" else set(each)) == [(0, at), (1, at)] for at, each in enumerate(terms))
        result = await rankloom.run(play, topology="flat:2", count=8, op=op, params={"moves": moves}, data=False)
        assert result.ok == right, f"seed {seed}"
        verdicts[right] += 1
    assert min(verdicts[True], verdicts[False]) > 60


def on_one_rank(body, **options):
    return rankloom.run_sync(rankloom.executor("all_reduce")(body), topology="flat:1", count=4, **options)


@pytest.mark.parametrize("shift", range(9))
def test_a_reduce_must_meet_whole_elements(shift):
    @rankloom.executor("all_reduce")
    async def shifted(rank):
        main, packed = rank.main, rank.scratch.view("uint8")
        await barrier(rank, "before")
        main.memset(rank.scratch[:32])
        main.local_copy(packed[shift : shift + 16], rank.input.view("uint8"))
        main.read(packed[64 + shift : 80 + shift], rank.peer(1 - rank.id).input.view("uint8"))
        main.local_reduce(rank.scratch[:8], rank.scratch[16:24])
        main.local_copy(rank.output.view("uint8"), packed[shift : shift + 16])
        await barrier(rank, "after")

    inputs = [np.arange(4, dtype="f4") + 0.3, np.arange(4, dtype="f4") * 1.7]
    result = rankloom.run_sync(shifted, inputs=inputs)
    assert result.ok == (result.outputs[0] == sum(inputs)).all() == (shift % 4 == 0)
    assert result.ok or "parts of elements" in result.findings[0].message


@pytest.mark.parametrize(
    ("value", "set_as", "reduced_as", "op", "shift"),
    [
        (1, "int32", "int32", "prod", 0),
        (1, "int32", "int16", "prod", 0),
        (1, "int16", "int32", "prod", 0),
        (1, "int32", "int32", "prod", 1),
        (0, "uint8", "int32", "sum", 1),
        (0, "uint8", "int32", "max", 0),
    ],
)
def test_a_constant_is_neutral_only_as_the_reduce_sees_it(value, set_as, reduced_as, op, shift):
    async def body(rank):
        rank.main.local_copy(rank.output, rank.input)
        rank.main.memset(rank.scratch[8:16].view(set_as), value)
        rank.main.local_copy(rank.scratch.view("uint8")[:16], rank.scratch.view("uint8")[32 + shift : 48 + shift])
        rank.main.local_reduce(rank.output.view(reduced_as), rank.scratch[:4].view(reduced_as), op=op)

    inputs = [np.array([70000, -3, 5, 1], "int32")]
    result = on_one_rank(body, inputs=inputs)
    assert result.ok == (result.outputs[0] == inputs[0]).all()


def test_copies_of_a_wrong_range_are_one_finding():
    @rankloom.executor("all_reduce")
    async def hands_round(rank):
        rank.main.local_copy(rank.output, rank.input)
        await barrier(rank, "before")
        for peer in range(1, rank.size) if rank.id == 0 else ():
            rank.main.write(rank.peer(peer).output, rank.output)
        await barrier(rank, "after")

    (finding,) = rankloom.run_sync(hands_round, topology="flat:2").findings
    assert "missing the contribution of rank 1" in finding.message


def test_a_failed_result_is_false():
    async def nothing(rank):
        pass

    assert rankloom.run_sync("all_reduce") and not on_one_rank(nothing)


@pytest.mark.parametrize("algorithm", ["all_gather/ring", "all_reduce/ring"])
def test_a_verdict_does_not_depend_on_the_first_room_for_operands(algorithm, monkeypatch):
    monkeypatch.setattr("rankloom.checks.provenance.prepare._FIRST_RUN_ROOM", 1)
    assert rankloom.run_sync(algorithm, topology="flat:20", count=40, data=False).ok
