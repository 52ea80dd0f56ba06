"""A run's later buffers have addresses of another layout, which must work as well as the first."""

import numpy as np
import pytest

import rankloom
from rankloom.scheduler.table import addresses
from rankloom.scheduler.table.addresses import MAX_NARROW_BYTES, MAX_REGION_BYTES, MAX_REGIONS, WIDE_REGIONS


def test_an_address_gives_its_region_and_offset_back():
    regions = np.array([0, 1, WIDE_REGIONS - 1, WIDE_REGIONS, WIDE_REGIONS + 1, MAX_REGIONS - 1])
    offsets = np.array([0, 5, MAX_REGION_BYTES, 0, 7, MAX_NARROW_BYTES])
    made = addresses.addresses_in(regions, offsets)
    assert (np.diff(made) > 0).all() and made[-1] == 2**63 - 1
    assert made.tolist() == [addresses.start_of(int(each)) + at for each, at in zip(regions, offsets, strict=True)]
    assert np.array_equal([addresses.region_of(made), addresses.offset_of(made)], [regions, offsets])
    assert addresses.region_of(addresses.addresses_in(regions, 2**50)).tolist() == regions.tolist()


@rankloom.executor("all_reduce")
async def after_many_buffers(rank, count: int = 64, waits: bool = True):
    if not rank.id:
        regions = rank.main.table.regions
        regions += [regions[0]] * (2**20 + 5 - len(regions))  # past the old limit too
    spare = rank.alloc(count, name="spare")[: rank.count]
    with rank.fork(1) as (sub,):
        sub.local_copy(spare, rank.input)
        if not waits:
            rank.main.local_copy(rank.output, spare)
    rank.main.local_copy(rank.output, spare)


def test_late_buffers_hold_data_and_race():
    options = {"topology": "flat:1", "count": 64, "launches": 1}
    result = rankloom.run_sync(after_many_buffers, inputs=[np.arange(64, dtype=np.float32)], **options)
    assert result.ok and result.outputs[0].tolist() == list(range(64))
    (race,) = rankloom.check_sync(after_many_buffers, params={"waits": False}, **options).findings
    assert race.kind == "race" and "spare[0:64]" in race.message


def test_a_late_buffer_that_is_too_large_is_refused():
    with pytest.raises(rankloom.UsageError, match="smaller than 256 GiB"):
        rankloom.run_sync(after_many_buffers, topology="flat:1", params={"count": 2**36}, data=False)
