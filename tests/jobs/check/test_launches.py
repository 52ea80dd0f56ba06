"""How many launches `check` judges when nobody says."""

import collections
import functools
import itertools
import re
import types

import numpy as np
import pytest

import rankloom

SMALL = {"topology": "flat:2", "count": 4}


def verdict(result):
    return [finding.kind for finding in result.findings], result.launches


def handshake(rank, acknowledged=True):
    """Without the acknowledgement, the next launch's record can land on this one's."""
    other = rank.peer(1 - rank.id)
    if rank.id == 0:
        rank.main.record(other.notify("go"))
    else:
        rank.main.wait(rank.notify("go"))
    if acknowledged:
        rank.main.record(other.notify("done")) if rank.id else rank.main.wait(rank.notify("done"))


async def test_an_event_that_nobody_resets_fails_in_the_third_launch():
    @rankloom.executor()
    async def body(rank):
        if rank.id < 2:
            handshake(rank, acknowledged=False)
            (rank.main.record if rank.id else rank.main.wait)(rank.peer(0).event("taken"))

    result = await rankloom.check(body, **SMALL)
    assert verdict(result) == (["lost_notify"], 3)
    assert verdict(await rankloom.run(body, replay=result.findings[0].replay, **SMALL))[0][0] == "lost_notify"
    assert (await rankloom.check(body, launches=2, **SMALL)).ok
    assert verdict(await rankloom.check(body, topology="flat:256")) == (["lost_notify"], 3)


@rankloom.executor("broadcast")
async def fifo(rank, slots=4, credits=False):
    main, launch, reader = rank.main, rank.launch, rank.peer(1)
    slot, sent, freed = reader.window(launch % slots, rank.count), reader.window("sent", 1, "int64"), rank.peer(0)
    if rank.id == 0:
        main.local_copy(rank.output, rank.input)
        if credits:
            main.wait_flag(freed.window("freed", 1, "int64"), at_least=launch + 1 - slots)
        main.write(slot, rank.input)
        main.store(sent, launch + 1)
    else:
        main.wait_flag(sent, at_least=launch + 1)
        main.local_copy(rank.output, slot)
        main.store(freed.window("freed", 1, "int64"), launch + 1)


@pytest.mark.parametrize("slots", [2, 4, 64, 256])
async def test_a_fifo_without_credits_fails_when_it_comes_round(slots):
    assert verdict(await rankloom.check(fifo, params={"slots": slots}, **SMALL)) == (["race"], slots + 1)
    assert verdict(await rankloom.check(fifo, params={"slots": slots, "credits": True}, **SMALL)) == ([], 300)


async def test_a_sweep_checks_at_least_the_launches_that_it_times():
    options = {"topology": "flat:2", "size": 16, "params": {"slots": 400}}
    assert (await rankloom.sweep(fifo, **options)).ok
    assert [each.kind for each in (await rankloom.sweep(fifo, launches=401, **options)).findings] == ["race"]


async def test_a_counter_that_outgrows_its_type_is_refused_with_its_launch():
    @rankloom.executor()
    async def body(rank):
        rank.main.fill(rank.window("epoch", 1, "uint8"), [rank.launch + 1])

    with pytest.raises(rankloom.UsageError, match=r"256 does not fit.*in launch 256; --launches 255"):
        await rankloom.check(body, **SMALL)


CALLS = collections.Counter()
TOTAL = 0


def in_a_global_container():
    def count(rank):
        CALLS[rank] += 1
        return CALLS[rank]

    CALLS.clear()
    return count


def in_a_global_number():
    def count(rank):
        global TOTAL
        TOTAL += rank
        return TOTAL

    globals()["TOTAL"] = 0
    return count


def in_a_closure():
    total = 0

    def count(rank):
        nonlocal total
        total += 1
        return total

    return count


def in_an_attribute():
    class Epochs:
        __slots__ = ("last",)

        def count(self, rank):
            self.last += 1
            return self.last

    epochs = Epochs()
    epochs.last = 0
    return epochs.count


def in_a_class():
    class Epochs:
        last = 0

        @classmethod
        def count(cls, rank):
            cls.last += 1
            return cls.last

    return Epochs.count


def in_an_array():
    def count(totals, rank):
        totals[rank] += 1
        return int(totals[rank])

    return functools.partial(count, np.zeros(2, int))


def in_a_cache():
    @functools.cache
    def state(rank):
        return []

    return lambda rank: state(rank).append(None) or len(state(rank))


def in_an_iterator():
    state = types.SimpleNamespace(counters=[itertools.count(1), itertools.count(1)])
    return lambda rank: next(state.counters[rank])


def counting_on_the_host(count, slips_at):
    """Rank 1 counts its calls, and waits for a flag that counts them too. Once, it waits for one too many."""

    @rankloom.executor()
    async def body(rank):
        flag = rank.peer(1).window("arrivals", 1, "int64")
        if rank.id == 0:
            rank.main.add(flag, 1)
        else:
            epoch = count(1)
            rank.main.wait_flag(flag, at_least=epoch + (epoch == slips_at))
        handshake(rank)

    return body


@pytest.mark.parametrize(
    "counter",
    [
        *(in_a_global_container, in_a_global_number, in_a_closure, in_an_attribute, in_a_class),
        *(in_an_array, in_a_cache, in_an_iterator),
    ],
)
async def test_python_state_starts_again_with_each_cluster(counter):
    assert verdict(await rankloom.check(counting_on_the_host(counter(), None), topology="flat:2")) == ([], 300)
    assert verdict(await rankloom.check(counting_on_the_host(counter(), 100), **SMALL)) == (["deadlock"], 100)


async def test_state_that_cannot_be_put_back_is_refused_and_not_blamed():
    def body():
        epochs = (number for number in itertools.count(1))
        return counting_on_the_host(lambda rank: next(epochs), None)

    with pytest.raises(rankloom.Undecidable, match="state that check cannot put back"):
        await rankloom.check(body(), **SMALL)
    assert (await rankloom.check(body(), launches=300, **SMALL)).ok


async def test_only_an_executor_that_reads_no_outside_state_is_proved_to_repeat():
    @rankloom.executor()
    async def own(rank):
        handshake(rank)

    proved, tried = await rankloom.check("all_reduce/ring", **SMALL), await rankloom.check(own, **SMALL)
    assert (proved.launches, proved.coverage.not_covered) == (2, ())
    assert proved.coverage.covered[0].startswith("any number of launches")
    assert (tried.coverage.covered, tried.coverage.not_covered) == (
        (),
        ("more than 300 launches; see the launches option",),
    )


async def test_launches_that_grow_stay_within_the_budget():
    @rankloom.executor()
    async def body(rank):
        for _ in range(rank.launch**2):
            rank.main.local_copy(rank.output, rank.input)

    result = await rankloom.check(body, **SMALL)
    assert result.ok and 4 < result.launches < 300 and result.tasks < 10**6


async def test_events_that_nothing_orders_get_fewer_launches_and_no_refusal():
    @rankloom.executor()
    async def body(rank):
        event = rank.peer(0).event("ready")
        if rank.id == 0:
            rank.main.reset(event)
        rank.main.record(event)
        if rank.id == 1:
            rank.main.wait(event)

    result = await rankloom.check(body, **SMALL)
    assert result.ok and 8 < result.launches < 300


async def test_a_file_is_judged_for_the_launches_that_it_holds(tmp_path):
    path = tmp_path / "fifo.json"
    await rankloom.export(fifo, params={"credits": True}, output=path, **SMALL)
    result = await rankloom.check(path)
    assert verdict(result) == ([], 4)
    assert re.match(r"launch 5 and later: .* holds only 4 launches", result.coverage.not_served[0])
