"""`check` against a walk of every interleaving."""

import itertools
import os
from collections import Counter

import numpy as np
import pytest
from flag_walks import executor_of, random_credits, random_program, random_protocol, random_rounds
from interleavings import Step, walk

import rankloom
from rankloom.checks.happens_before import happens_before

PROGRAMS = int(os.environ.get("RANKLOOM_PROOF_PROGRAMS", "500"))


def assert_same_order(execution, program, truth):
    """The graph has a path exactly where no interleaving has the two steps the other way round."""
    tasks = {(execution.rank(task), execution.name(task)[2]): task for task in range(len(execution.rows))}
    first = execution.name(execution.launches[0].begin)[2] + 1
    pairs = list(itertools.permutations(truth.follows, 2))
    early, late = ([tasks[pair[side][0], pair[side][1] + first] for pair in pairs] for side in (0, 1))
    expected = [index < truth.follows[later][rank] for (rank, index), later in pairs]
    assert np.array_equal(happens_before(execution)[0].ordered(early, late), expected), program


async def compare(program):
    """Returns what sort of program it was."""
    truth, target, shape = walk(program), executor_of(program), {"topology": f"flat:{len(program)}", "count": 1}
    try:
        report = await rankloom.check(target, launches=1, **shape)
    except rankloom.Undecidable:
        return "refused"
    kinds = {finding.kind for finding in report.findings}
    assert kinds <= truth.kinds, program
    assert bool(kinds) == bool(truth.kinds), program
    assert ("deadlock" in kinds) == ("deadlock" in truth.kinds) or "lost_notify" in kinds, program
    for finding in report.findings[:1]:
        shown = await rankloom.run(target, replay=finding.replay, **shape)
        assert finding.kind in {each.kind for each in shown.findings}, program
        assert finding.kind != "deadlock" or not shown.execution.finished, program
    if truth.kinds - {"race"}:
        return "missed" if report.execution.finished or report.execution.replay.holds else "stuck"
    if happens_before(report.execution).contested:
        return "explored race" if kinds else "explored"
    assert_same_order(report.execution, program, truth)
    return "race" if kinds else "clean"


@pytest.mark.parametrize("programs", [random_program, random_protocol])
async def test_random_programs_get_the_verdict_and_the_order_of_every_interleaving(programs):
    sorts = Counter([await compare(programs(seed)) for seed in range(PROGRAMS)])
    wanted = "stuck", "missed", "race", "clean", "explored", "explored race"
    assert min(sorts[sort] for sort in wanted) >= PROGRAMS // 200, sorts
    assert sorts["refused"] <= PROGRAMS // 100, sorts


@pytest.mark.parametrize("programs", [random_rounds, random_credits])
async def test_rounds_of_adds_get_the_verdict_and_the_order_of_every_interleaving(programs):
    sorts = Counter([await compare(programs(seed)) for seed in range(PROGRAMS // 2)])
    assert sorts["refused"] <= PROGRAMS // 200, sorts
    assert min(sorts[sort] for sort in ("stuck", "missed", "race", "clean")) >= PROGRAMS // 200, sorts


async def test_a_wait_follows_what_all_its_possible_releasers_follow():
    gate, counter, cell = (1, 0), (3, 0), (0, 0)
    program = [
        [Step("write", cell), Step("add", gate, 1), Step("add", (2, 0), 1)],
        [Step("at_least", gate, 1), Step("add", counter, 1)],
        [Step("at_least", (2, 0), 1), Step("add", counter, 1)],
        [Step("at_least", counter, 1), Step("read", cell)],
    ]
    assert await compare(program) == "clean"
    assert await compare([*program[:2], program[2][1:], program[3]]) == "race"


async def test_a_barrier_of_counters_orders_what_came_before_it_though_no_one_add_is_needed():
    def rounds(me):
        posts = [Step("add", ((me + step) % 3, 0), 1) for step in range(3)]
        turns = [
            [Step("write", (0, 0))] * (me == turn) + posts + [Step("at_least", (me, 0), 3 * turn + 3)]
            for turn in range(3)
        ]
        return list(itertools.chain(*turns))

    assert await compare([rounds(me) for me in range(3)]) == "clean"
