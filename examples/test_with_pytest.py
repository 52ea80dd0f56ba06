"""Run with `pytest examples/test_with_pytest.py`. It needs pytest-trio."""

import pytest

import rankloom


@pytest.mark.trio
async def test_deadlock(cluster):
    @rankloom.executor()
    async def waits_first(rank):
        rank.main.wait(rank.notify("go"))
        rank.main.record(rank.peer((rank.id + 1) % rank.size).notify("go"))

    rankloom.assert_finding(await cluster.run(waits_first), "deadlock")


@pytest.mark.trio
@pytest.mark.topology("a3:16")
async def test_timeout(cluster):
    result = await cluster.run("all_reduce/ring", faults=["hang:rank=2,task=write,nth=1"])
    finding = rankloom.assert_finding(result, "timeout", culprit=2)
    assert len(finding.victims) == 15
    assert result.time_us > 1836e6  # half an hour, in no time
