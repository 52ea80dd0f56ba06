import pytest
from torus import torus

import rankloom


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_every_interleaving(columns):
    shapes = {"ranks": "1..12", "count": "edges", "in_place": "both"}
    rankloom.assert_ok(rankloom.check_sync(torus, params={"columns": columns}, **shapes))


def test_large_buffers_beat_the_ring():
    shape = {"topology": "flat:16", "size": "64MiB", "data": False}
    assert rankloom.run_sync(torus, **shape).time_us < 0.55 * rankloom.run_sync("all_reduce/ring", **shape).time_us


@pytest.mark.trio
@pytest.mark.topology("flat:16")
async def test_a_hung_write_is_blamed_on_its_rank(cluster):
    result = await cluster.run(torus, faults=["hang:rank=5,task=write,nth=2"])
    rankloom.assert_finding(result, "timeout", culprit=5)
