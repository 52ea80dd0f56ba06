"""Events of one instant are ordered by rank and then by stream, up to the limits of both."""

import itertools

from rankloom.devices.topology import MAX_RANKS
from rankloom.scheduler.heap import LAST, stream_of, tie_of
from rankloom.scheduler.table.table import FIRST_EXTRA_STREAM, FIRST_LANE, MAX_STREAMS


def test_ties_rise_with_rank_and_number_and_stay_below_a_timeouts():
    numbers = (0, 1, FIRST_EXTRA_STREAM - 1, FIRST_LANE - 1, FIRST_LANE)
    keys = list(itertools.product((0, 65_535, 65_536, MAX_RANKS - 1), numbers, (0, MAX_STREAMS - 1)))
    ties = [tie_of.py_func(*key) for key in keys]
    assert ties == sorted(set(ties)) and ties[-1] < LAST
    assert [stream_of.py_func(each) for each in ties] == [stream for _, _, stream in keys]
