"""An address holds a region's number and an offset in bytes. Compiled code reads this module.

63 bits cannot hold both the largest buffers and the most. So a run's first regions are *wide*, and lie in the lower
half of the addresses; the later ones are *narrow*. The highest bit of an address is its half.
"""

from typing import TypeVar

import numba
import numpy as np

from .records import Ints

_HALF_BITS, _WIDE_BITS, _NARROW_BITS = 62, 43, 38
WIDE_REGIONS = 2 ** (_HALF_BITS - _WIDE_BITS)
_NARROW_REGIONS = 2 ** (_HALF_BITS - _NARROW_BITS)
MAX_REGIONS = WIDE_REGIONS + _NARROW_REGIONS
MAX_REGION_BYTES, MAX_NARROW_BYTES = 2**_WIDE_BITS - 1, 2**_NARROW_BITS - 1

Number = TypeVar("Number", int, Ints)


def region_of(address: Number) -> Number:
    half = address >> _HALF_BITS
    offset_bits = _WIDE_BITS - half * (_WIDE_BITS - _NARROW_BITS)
    region: Number = (address >> offset_bits) - half * (_NARROW_REGIONS - WIDE_REGIONS)
    return region


numba.extending.register_jitable(_nrt=False, forceinline=True)(region_of)


def offset_of(address: Number) -> Number:
    half = address >> _HALF_BITS
    offset: Number = address & (MAX_REGION_BYTES >> (half * (_WIDE_BITS - _NARROW_BITS)))
    return offset


def start_of(region: int) -> int:
    return region << _WIDE_BITS if region < WIDE_REGIONS else 2**_HALF_BITS + ((region - WIDE_REGIONS) << _NARROW_BITS)


def addresses_in(regions: Ints, offsets: Ints | int) -> Ints:
    """An offset that no region could hold stays in its own, as the last one."""
    regions = np.asarray(regions, np.int64)
    wide = (regions << _WIDE_BITS) + np.minimum(offsets, MAX_REGION_BYTES)
    narrow = 2**_HALF_BITS + ((regions - WIDE_REGIONS) << _NARROW_BITS) + np.minimum(offsets, MAX_NARROW_BYTES)
    addresses: Ints = np.where(regions < WIDE_REGIONS, wide, narrow)
    return addresses
