import numpy as np
import pytest

from rankloom.checks.flags.scan import first_refused
from rankloom.checks.flags.waits import Accepted


@pytest.mark.parametrize("step", [1, -1])
def test_skipping_blocks_finds_what_a_look_at_every_value_does(step):
    chance = np.random.default_rng(0)
    values = (chance.choice([0, 0, 0, 0, 1, 1, -1], 3000).cumsum() + 128) % 256 - 128
    starts, stops = np.sort(chance.integers(0, 3000, (2, 400)), axis=0)[::step]
    lows, widths = values[starts] - chance.integers(0, 100, 400), chance.integers(0, 256, 400)
    expected = [
        next((at for at in range(start, stop, step) if (values[at] - low) % 256 > width), -1)
        for start, stop, low, width in zip(starts, stops, lows, widths, strict=True)
    ]
    accepted = Accepted(lows.astype(np.uint64), widths.astype(np.uint64), np.full(400, 255, np.uint64))
    assert first_refused(values, accepted, starts, stops, step).tolist() == expected
    assert (abs(np.array(expected) - starts)[np.array(expected) >= 0] > 128).sum() > 50
