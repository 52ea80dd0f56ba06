"""`check` against a walk of every interleaving."""

from collections import Counter

import pytest
from toy import as_executor, kinds_by_brute_force, random_program

import rankloom


def shape(streams):
    return {"topology": f"flat:{max(rank for rank, _ in streams) + 1}", "count": 2}


@pytest.mark.parametrize("launches", [1, 2])
async def test_check_agrees_with_every_interleaving(launches):
    verdicts = Counter()
    for seed in range(launches * 10_000, launches * 10_000 + 1500):
        streams = random_program(seed)
        truth = kinds_by_brute_force(streams, launches)
        report = await rankloom.check(as_executor(streams), launches=launches, **shape(streams))
        found = {finding.kind for finding in report.findings}
        assert found <= truth, f"seed {seed}: false alarm"
        assert bool(found) == bool(truth), f"seed {seed}: missed {truth}"
        if len(truth) == 1:
            assert found == truth, f"seed {seed}"
        verdicts.update(found or ["ok"])
    assert len(verdicts) == 7
    assert min(verdicts.values()) >= 3
    assert verdicts["ok"] > 200


async def test_every_finding_replays():
    replayed = Counter()
    for seed in range(400):
        streams = random_program(seed)
        toy = as_executor(streams)
        for finding in (await rankloom.check(toy, launches=2, **shape(streams))).findings:
            result = await rankloom.run(toy, replay=finding.replay, **shape(streams))
            assert finding.kind in {each.kind for each in result.findings}, f"seed {seed}"
            replayed[finding.kind] += 1
    assert len(replayed) == 6


async def test_a_run_reports_only_what_some_interleaving_shows():
    for seed in range(300):
        streams = random_program(seed)
        result = await rankloom.run(as_executor(streams), seed=seed, data=False, **shape(streams))
        assert {finding.kind for finding in result.findings} <= kinds_by_brute_force(streams, 1), f"seed {seed}"
