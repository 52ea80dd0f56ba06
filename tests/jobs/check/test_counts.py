"""Which counts `check` tries when nobody says, and how it tells what it covered."""

import html

import pytest

import rankloom


def copying(kept):
    """An all-gather on one rank, of the first `kept(count)` elements."""

    @rankloom.executor("all_gather")
    async def copy(rank):
        count = kept(rank.count)
        rank.main.local_copy(rank.output[:count], rank.input[:count])

    return copy


async def check(executor, **options):
    return await rankloom.check(executor, **{"topology": "flat:1", "launches": 2, **options})


@pytest.mark.parametrize(
    ("kept", "smallest"),
    [
        (lambda count: count // 2 * 2, 1),
        (lambda count: count if count < 32 else count // 32 * 32, 33),
        (lambda count: count % 2**16, 2**16 + 1),
        (lambda count: min(count, 200 * 2**20 // 4), 200 * 2**20 // 4 + 1),
        (lambda count: count % 2**31, 2**31 + 1),
    ],
)
async def test_a_fault_at_odd_or_large_counts_is_reported_at_the_smallest(kept, smallest):
    (finding,) = (await check(copying(kept))).findings
    assert (finding.kind, f"count {smallest} of" in finding.notes[0]) == ("wrong_result", True)
    again = await rankloom.run(copying(kept), topology="flat:1", count=smallest, data=False, replay=finding.replay)
    assert again.findings[0].message == finding.message
    assert (await check(copying(kept), count=1024)).ok


async def test_a_fault_at_the_usual_count_names_the_smallest_and_replays_as_it_is():
    executor = copying(lambda count: min(count, 32))
    (finding,) = (await check(executor)).findings
    assert finding.notes == ["smallest failing case: copy on flat:1, count 33 of fp32"]
    assert not (await rankloom.run(executor, topology="flat:1", replay=finding.replay)).ok


async def test_a_fault_that_needs_an_odd_count_and_a_late_launch():
    @rankloom.executor("all_gather")
    async def body(rank):
        if rank.count % 2 == 0 or rank.launch != 5:
            rank.main.local_copy(rank.output, rank.input)

    result = await check(body, launches=None)
    assert (result.ok, result.launches, result.case.shapes[0].count) == (False, 6, 1)


@rankloom.executor("all_gather")
async def staged(rank):
    if not rank.count:
        raise ValueError("nothing to do")
    rank.main.local_copy(rank.scratch[: rank.count], rank.input)
    rank.main.local_copy(rank.output, rank.scratch[: rank.count])


async def test_counts_that_are_refused_aloud_are_listed_and_no_failure():
    result = await check(staged)
    small, large = result.coverage.not_served
    assert (result.ok, result.unsupported) == (True, 3)
    assert small.startswith("count 0: ValueError: nothing to do")
    assert large.startswith("counts 52428801, 2147483649; at 52,428,801: [0:52428801] is out of range")
    with pytest.raises(rankloom.UsageError, match="out of range"):
        await check(staged, count=52428801)


async def test_edges_tell_a_count_that_is_refused_from_an_executor_that_is_wrong():
    @rankloom.executor()
    async def body(rank, peer=0):
        rank.main.memset(rank.peer(peer).scratch[: rank.count])

    assert (await check(body, count="edges")).unsupported == 1
    with pytest.raises(rankloom.UsageError, match="no rank 1"):
        await check(body, count="edges", params={"peer": 1})


async def test_an_executor_need_not_serve_the_usual_count():
    @rankloom.executor()
    async def body(rank):
        if rank.count % rank.size:
            raise rankloom.Unsupported("the ranks must divide the count")

    result = await check(body, topology="flat:3")
    assert result.ok and result.coverage.not_served[0] == "count 1024: the ranks must divide the count"


@pytest.mark.parametrize("how", ["tasks", "fills", "data"])
async def test_counts_that_would_take_long_are_left_out_by_name(how):
    @rankloom.executor()
    async def body(rank):
        if how == "tasks":
            for first in range(0, rank.count, 8):
                rank.main.sleep(first % 2)
        elif how == "fills":
            rank.main.fill(rank.output, [0.0] * rank.count)
        elif rank.count:
            await rank.main.fetch(rank.input[:1])

    result = await check(body)
    assert result.ok and any("2147483649, which the budget" in each for each in result.coverage.not_covered)


@pytest.mark.parametrize("job", [check, rankloom.run])
async def test_coverage_has_the_same_words_everywhere(job, tmp_path):
    result = await job(staged, topology="flat:1")
    result.write_report(tmp_path / "page.html")
    page, parts = html.unescape((tmp_path / "page.html").read_text()), result.as_json()["coverage"]
    assert parts["covered"] and parts["not_covered"]
    for name, sentences in parts.items():
        for line in (f"{name.replace('_', ' ')}: {each}" for each in sentences):
            assert line in str(result) and line in page
    assert ("covered: one order" in str(result)) == (job is rankloom.run)


async def test_a_root_that_was_left_open_is_named_as_not_covered():
    left_open = await check("broadcast/ring", topology="flat:2", count=4)
    given = await check("broadcast/ring", topology="flat:2", count=4, root=1)
    assert "roots other than 0; see the root option" in left_open.coverage.not_covered
    assert "root" not in str(given.coverage)
