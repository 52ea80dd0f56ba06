"""A race on a collective's buffer names the collective, and does not say which access came first."""

import pytest

import rankloom


@pytest.mark.parametrize("launches", [1, 3])
@pytest.mark.parametrize("target", ["input", "output"])
async def test_a_write_while_a_collective_runs(target, launches):
    @rankloom.program
    async def too_soon(rank):
        work = rank.group().all_reduce(rank.window("input", 8), output=rank.window("output", 8))
        rank.main.memset(rank.window(target, 8))
        work.wait(rank.main)

    findings = (await rankloom.check(too_soon, topology="flat:2", count=1, launches=launches)).findings
    assert {finding.kind for finding in findings} == {"race"}
    for finding in findings:
        assert "still" not in finding.message
        assert not {"begin", "end"} & {task.kind for task in finding.tasks}
        assert not any("begin at" in note or "end at" in note for note in finding.notes)
    assert {"all_reduce", "memset"} <= {task.kind for task in findings[0].tasks}
