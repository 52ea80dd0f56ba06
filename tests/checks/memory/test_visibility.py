"""`check` against a walk of every interleaving, on a machine with store buffers and puts in flight."""

import os
from collections import Counter

import pytest
from flag_walks import executor_of, launches_of
from interleavings import walk
from random_kernels import random_kernel, relaxed_protocol

import rankloom

PROGRAMS = int(os.environ.get("RANKLOOM_PROOF_PROGRAMS", "500"))


@pytest.mark.parametrize(("draw", "count"), [(random_kernel, 3 * PROGRAMS), (relaxed_protocol, PROGRAMS)])
async def test_check_agrees_with_the_walk(draw, count):
    verdicts = Counter()
    for seed in range(count):
        program = draw(seed)
        truth, shape = walk(program, until="race").kinds, {"topology": f"flat:{len(program)}", "count": 1}
        try:
            report = await rankloom.check(executor_of(program), launches=launches_of(program), **shape)
        except rankloom.Undecidable:
            verdicts["refused"] += 1
            continue
        found = {finding.kind for finding in report.findings}
        assert found or not truth, f"seed {seed}: missed {truth}"
        assert found <= truth or "race" in truth, f"seed {seed}: false alarm"
        verdicts.update(found or ["ok"])
    assert verdicts["refused"] <= count // 100, verdicts
    assert verdicts["ok"] > count // 3 and min(verdicts["race"], verdicts["deadlock"]) > count // 20, verdicts
