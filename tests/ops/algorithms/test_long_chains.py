"""Past a number of ranks, a chunked ring stands for its chunks with a few tasks."""

import numpy as np
import pytest

import rankloom
from rankloom.ops.algorithms.vendor import chunked_ring


@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("target", ["broadcast", "reduce"])
def test_it_is_sound_and_gives_the_same_values(monkeypatch, target, count):
    options = {"topology": "h100:20", "count": count, "root": 11, "dtype": "int32"}
    chunked = rankloom.run_sync(target, **options)
    monkeypatch.setattr(chunked_ring, "_MOST_CHUNKED_RANKS", 16)
    assert rankloom.check_sync(target, **options).ok
    assert np.array_equal(rankloom.run_sync(target, **options).outputs[11], chunked.outputs[11])


def test_it_loads_the_same_links_in_fewer_tasks(monkeypatch):
    options = {"topology": "h100:32", "size": "256MiB", "data": False}
    chunked = rankloom.run_sync("broadcast", **options)
    monkeypatch.setattr(chunked_ring, "_MOST_CHUNKED_RANKS", 16)
    streamed = rankloom.run_sync("broadcast", **options)
    loads = [{link.name: link.size_bytes for link in each.breakdown().links} for each in (chunked, streamed)]
    assert streamed.ok and streamed.tasks < chunked.tasks / 10 and loads[1] == pytest.approx(loads[0])
    assert streamed.time_us == pytest.approx(chunked.time_us, rel=0.08)


@pytest.mark.parametrize("size", ["4KiB", "1MiB", "16MiB"])
@pytest.mark.parametrize("target", ["broadcast", "reduce"])
def test_the_time_does_not_jump_where_it_takes_over(monkeypatch, target, size):
    options = {"topology": "h100:64", "size": size, "data": False}
    chunked = rankloom.run_sync(target, **options)
    monkeypatch.setattr(chunked_ring, "_MOST_CHUNKED_RANKS", 16)
    assert rankloom.run_sync(target, **options).time_us == pytest.approx(chunked.time_us, rel=0.02)
