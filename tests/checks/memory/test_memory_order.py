"""Relaxed signals, fences, puts, packets and mailboxes under `check`."""

import pytest
from gpu_kernels import (
    REPEATING,
    chunks_by_put,
    executor_of,
    flag,
    lamport_all_gather,
    packet_all_reduce,
    put_then_barrier,
    two_shot,
)

import rankloom

NO_RELEASE, NO_ACQUIRE = "the writer lacks a release: ", "the reader lacks an acquire: "
NEITHER = "lacks a release and the reader an acquire"


def check(body, collective=None, ranks=2, launches=4, **params):
    target = executor_of(body, collective, **params)
    return rankloom.check_sync(target, topology=f"flat:{ranks}", count=8, launches=launches)


def assert_race(result, words):
    """`words` are in a race's message or help. None means clean."""
    if words is None:
        assert result.ok, str(result)
    else:
        assert any(each.kind == "race" and words in f"{each.message} {each.help}" for each in result.findings), result


@pytest.mark.parametrize("name", REPEATING)
def test_correct_kernels_are_clean(name):
    result = rankloom.check_sync(REPEATING[name], topology="flat:2", count=8, launches=4)
    assert result.ok, str(result)
    assert "fence" not in " ".join(result.coverage.not_covered)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, None),
        ({"order": "relaxed"}, NEITHER),
        ({"order": "acquire"}, NO_RELEASE),
        ({"order": "release"}, NO_ACQUIRE),
        ({"order": "relaxed", "release": True}, NO_ACQUIRE),
        ({"order": "relaxed", "acquire": True}, NO_RELEASE),
        ({"order": "acquire", "release": True}, None),
    ],
)
def test_a_missing_fence_is_one_race_that_names_its_side(params, words):
    result = check(two_shot, "all_reduce", 3, **params)
    assert_race(result, words)
    assert ["fence()" in each.help for each in result.findings] == ([True] if words else [])


def one_shot(rank, push):
    barrier, n = rankloom.Barrier(rank), rank.count
    barrier(order="relaxed")
    for peer in (rank, *rank.others()):
        if push:
            rank.main.write(peer.output[rank.id * n : (rank.id + 1) * n], rank.input)
        else:
            rank.main.read(rank.output[peer.id * n : (peer.id + 1) * n], peer.input)
    barrier(order="relaxed")


def test_relaxed_first_and_last_barriers_do_for_reads_but_not_for_writes():
    assert_race(check(one_shot, "all_gather", 3, push=False), None)
    assert_race(check(one_shot, "all_gather", 3, push=True), "launch can end before")


def litmus(rank, programs):
    """A word for each task. The data is on rank 0. Capitals release or acquire; a digit is a flag on that rank."""
    main, data, seen = rank.main, rank.peer(0).window("data", 4), 0
    for word in programs[rank.id].split():
        order = "relaxed" if word.islower() else "acquire" if word[0] == "W" else "release"
        target = rank.peer(int(word[1])) if word[1:].isdigit() else None
        match word[0].lower(), word:
            case _, "write":
                main.write(data, rank.input[:4])
            case _, "read":
                main.read(rank.output[:4], data)
            case _, "put":
                main.put(data, rank.window("source", 4))
            case _, "clear":
                main.memset(rank.window("source", 4))
            case _, "fence" | "quiet":
                getattr(main, word)()
            case "s", _:
                main.store(flag(target), seen := seen + 1, order=order)
            case "a", _:
                main.add(flag(target), 1, order=order)
            case "w", _:
                main.wait_flag(flag(rank), at_least=int(word[2:]), order=order)


@pytest.mark.parametrize(
    ("programs", "words"),
    [
        (["W=1 read", "write fence s0"], None),
        (["W=1 read", "fence write s0"], NO_RELEASE),
        (["w=1 read fence", "write S0"], NO_ACQUIRE),
        (["w=1 W=1 read", "write S0"], None),
        (["w=1 write", "read s0"], None),
        (["w=1 write", "write s0"], NEITHER),
        (["W=1 write", "write read s0"], NO_RELEASE),
        (["W=1 read", "write S2 s0", ""], NO_RELEASE),
        (["W=2 read", "write S0 s0"], None),
        (["W=2 read", "S0 write s0"], NO_RELEASE),
        (["W=2 read", "write A0 a0"], None),
        (["W=2 read", "write A0", "a0"], None),
        (["W=2 read", "write a0", "A0"], NO_RELEASE),
        (["w=2 W=2 read", "write A0", "A0"], None),
        (["W=1 read", "write S2", "W=1 S0"], None),
        (["W=1 read", "write S2", "w=1 fence s0"], None),
        (["W=1 read", "write S2", "w=1 S0"], NO_ACQUIRE),
        (["W=1 read", "write S2", "W=1 s0"], NO_RELEASE),
        (["a0 a2 w=3 fence read", "write fence a2 a0", "a0 a2 w=3 fence a0"], None),
        (["a0 a2 w=3 fence read", "write fence a2 a0", "a0 a2 w=3 a0"], "release"),
        (["W=1 read", "put S0"], "a release does not cover them"),
        (["W=1 read", "put fence S0"], None),
        (["W=1 read", "put fence s0"], None),
        (["W=1 read", "put quiet S0"], None),
        (["W=1 read", "put quiet s0"], None),
        (["w=1 read", "put quiet s0"], NO_ACQUIRE),
        (["W=1 read", "write quiet s0"], NO_RELEASE),
        (["W=1 read", "put fence write s0"], "puts complete"),
        (["", "put fence S2", "W=1 read"], "a release does not cover them"),
        (["", "put fence S0 S2", "W=1 read"], "a release does not cover them"),
        (["", "put put"], "between these two"),
        (["", "put fence put"], None),
        (["", "put clear"], "reads its source"),
        (["", "put fence S0 clear"], "reads its source"),
        (["", "put quiet clear put"], None),
    ],
)
def test_litmus(programs, words):
    assert_race(check(litmus, ranks=len(programs), launches=1, programs=programs), words)


@pytest.mark.parametrize("fenced", [False, True])
def test_a_slow_wait_may_see_a_later_store_of_another_rank(fenced):
    def body(rank):
        litmus(rank, ["W=1 read", "write S0 S2", "W=1 fence" if fenced else "W=1"])
        if rank.id == 2:
            rank.main.store(flag(rank.peer(0)), 2, order="relaxed")

    assert_race(check(body, ranks=3, launches=1), None if fenced else "release")


def test_a_slow_wait_acquires_what_all_the_stores_that_it_may_see_release():
    def body(rank, order):
        main, data = rank.main, rank.peer(0).window("data", 4)
        if rank.id == 0:
            main.wait_flag(flag(rank), at_least=1)
            main.read(rank.output[:4], data)
        elif rank.id == 1:
            main.write(data, rank.input[:4])
            main.fence()
            main.store(flag(rank.peer(0)), 1)
            main.store(flag(rank.peer(2)), 1, order="relaxed")  # it releases the write, and not the store above
        else:
            main.wait_flag(flag(rank), at_least=1, order=order)
            main.store(flag(rank.peer(0)), 2)

    assert_race(check(body, ranks=3, launches=1, order="acquire"), None)
    assert_race(check(body, ranks=3, launches=1, order="relaxed"), "release")


@pytest.mark.parametrize(("first", "words"), [("write", NO_RELEASE), ("write fence", None), ("put fence", None)])
def test_a_put_into_a_mailbox_shows_earlier_writes_only_through_a_fence(first, words):
    def body(rank):
        litmus(rank, ["", first])
        box = rank.peer(0).window("box", 4)
        rank.main.put(box, rank.window("source", 4)) if rank.id else rank.main.wait_data(box)
        litmus(rank, ["fence read", ""])

    assert_race(check(body, launches=1), words)


def test_a_mailbox_that_was_waited_on_before_the_signallers_launch_needs_no_fence():
    def body(rank):
        main, data = rank.main, rank.peer(0).window("data", 4)
        if rank.launch:
            litmus(rank, ["s1", "w=1 read", ""])
        elif rank.id != 1:
            main.put(data, rank.window("source", 4)) if rank.id else main.wait_data(data)

    assert_race(check(body, ranks=3, launches=2), None)


def test_a_wait_that_can_be_overshot_is_a_deadlock_and_no_missing_fence():
    def body(rank):
        main, data, (first, second) = rank.main, rank.peer(0).window("data", 4), (flag(rank.peer(k)) for k in (0, 1))
        if rank.id == 2:
            main.write(data, rank.input[:4])
        for target, amount in [[(second, 2), (first, 1)], [(second, 1), (first, 1)], [(first, 2), (second, 1)]][
            rank.id
        ]:
            main.add(target, amount)
        if rank.id == 0:
            main.wait_flag(first, equal=4, order="relaxed")
            main.add(second, 2)
        elif rank.id == 1:
            main.wait_flag(second, equal=4)
            main.read(rank.output[:4], data)

    assert {finding.kind for finding in check(body, ranks=3, launches=1).findings} == {"deadlock"}


def test_what_was_written_before_the_signallers_launch_needs_no_fence():
    def body(rank):
        first, second = ["", "write S2", "W=1"], ["w=1 read", "", "s0"]
        litmus(rank, second if rank.launch else first)

    assert_race(check(body, ranks=3, launches=2), None)


@pytest.mark.parametrize(
    ("params", "words"), [({"shared": True}, "puts complete in any order"), ({"quiet": False}, "call quiet()")]
)
def test_puts_that_share_a_counter_or_outlive_their_source(params, words):
    assert_race(check(chunks_by_put, "all_gather", **params), words)


@pytest.mark.parametrize(("between", "words"), [("quiet", None), ("fence", None), (None, "a release does not cover")])
def test_a_barrier_announces_puts_only_after_a_fence_or_quiet(between, words):
    assert_race(check(put_then_barrier, "all_gather", 3, between=between), words)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"flag_of": lambda rank: rank.launch + 1}, None),
        ({"flag_of": lambda rank: 1 + rank.launch % 2}, None),
        ({"flag_of": lambda rank: 1}, "stale packets"),
        ({"flag_of": lambda rank: rank.launch}, "stale packets"),
        ({"barrier": False}, "can overwrite"),
    ],
)
def test_packets(params, words):
    assert_race(check(packet_all_reduce, "all_reduce", 3, **params), words)


@pytest.mark.parametrize(("fences", "words"), [((), NEITHER), ((1,), NO_ACQUIRE), ((0,), NO_RELEASE), ((0, 1), None)])
def test_packets_show_other_writes_only_through_fences(fences, words):
    def body(rank):
        main, box, data = rank.main, rank.peer(0).window("box", 16), rank.peer(0).window("data", 8)
        main.write(data, rank.input) if rank.id else main.read_packets(rank.output, box, 1)
        if rank.id in fences:
            main.fence()
        main.write_packets(box, rank.input, 1) if rank.id else main.local_copy(rank.output, data)

    assert_race(check(body, launches=1), words)


@pytest.mark.parametrize(
    ("params", "words"),
    [({}, None), ({"ahead": 1}, "can clear"), ({"ahead": 0}, "stale payload"), ({"polled": slice(7, 9)}, "not cover")],
)
def test_lamport_mailboxes(params, words):
    assert_race(check(lamport_all_gather, "all_gather", **params), words)


@pytest.mark.parametrize("clear", ["memset", "store"])
@pytest.mark.parametrize(("ahead", "clean"), [(1, False), (2, True)])
def test_a_mailbox_of_one_word_that_is_stored(ahead, clean, clear):
    def body(rank):
        rank.main.store(flag(rank.peer(rank.id ^ 1), ("box", rank.launch % 3)), 7)
        getattr(rank.main, clear)(flag(rank, ("box", (rank.launch + ahead) % 3)), 0)
        rank.main.wait_data(flag(rank, ("box", rank.launch % 3)))

    assert_race(check(body, launches=6), None if clean else "clear")


@pytest.mark.parametrize("owner", [0, 1])
def test_a_store_that_clears_a_mailbox_races_whichever_store_ran_first(owner):
    def body(rank):
        rank.main.store(flag(rank.peer(owner)), 0 if rank.id == owner else 7)
        if rank.id == owner:
            rank.main.wait_data(flag(rank))

    assert_race(check(body, launches=1), "can clear")


def test_a_sub_stream_sees_the_mailbox_that_its_main_stream_waited_on():
    def body(rank, polled):
        if rank.id:
            return rank.main.write(rank.peer(0).window("box", 8), rank.input)
        for part in polled:
            rank.main.wait_data(rank.window("box", 8)[part])
        with rank.fork(1) as (sub,):
            sub.local_copy(rank.output, rank.window("box", 8))

    assert_race(check(body, launches=1, polled=[slice(0, 5), slice(3, 8)]), None)
    assert_race(check(body, launches=1, polled=[slice(0, 4), slice(0, 4)]), "not cover")


@pytest.mark.parametrize(
    ("send", "words"),
    [
        (lambda main, box, data: main.write_packets(box, data, 2), "it holds flag 2 from rank 1's write_packets"),
        (lambda main, box, data: main.write_packets(box[:8], data[:4], 1), "flag 1 to rank 0's window 'box'[8:16]"),
        (lambda main, box, data: main.write(box[:8], data), "holds plain data"),
    ],
)
def test_packets_that_never_come_are_a_deadlock_that_says_what_is_there(send, words):
    def body(rank):
        box = rank.peer(0).window("box", 16)
        send(rank.main, box, rank.input) if rank.id else rank.main.read_packets(rank.output, box, 1)

    (finding,) = check(body, launches=1).findings
    assert finding.kind == "deadlock" and words in finding.message


@pytest.mark.parametrize(
    "kernel",
    [
        executor_of(lamport_all_gather, "all_gather", ahead=1),
        executor_of(lamport_all_gather, "all_gather", ahead=0),
        executor_of(packet_all_reduce, "all_reduce", barrier=False),
        executor_of(packet_all_reduce, "all_reduce", flag_of=lambda rank: min(rank.launch + 1, 3)),
        executor_of(chunks_by_put, "all_gather", shared=True),
        executor_of(two_shot, "all_reduce", order="relaxed"),
    ],
)
def test_check_finds_each_as_a_race_with_no_option(kernel):
    assert {finding.kind for finding in rankloom.check_sync(kernel).findings} == {"race"}
