"""A constant may go into a reduction exactly if NumPy finds that it changes nothing."""

import numpy as np
import pytest

import rankloom
from rankloom.devices.elements import ELEMENT_TYPES, REDUCTIONS, UFUNCS

#: What the accumulator is set to, and in which type. None leaves a fresh window as it is.
CONSTANTS = [None, (0, "int32"), (1, "uint8"), (1, "int16"), (255, "uint8"), (-1, "int64"), (-128, "int8")]


def changes_nothing(constant, element, op):
    value, dtype = constant or (0, "uint8")
    start = np.full(8, value, dtype).view(element.numpy)[:8, None]
    extremes = [-np.inf, np.inf] if element.is_float else [np.iinfo(element.numpy).min, np.iinfo(element.numpy).max]
    if element.name == "fp8_e4m3":  # it has no infinities
        extremes = [-448, 448]
    samples = np.array([0, 1, 2, *extremes], element.numpy)
    with np.errstate(all="ignore"):
        return (UFUNCS[REDUCTIONS.index(op)](start, samples) == samples).all()


@pytest.mark.parametrize("element", ELEMENT_TYPES, ids=lambda element: element.name)
@pytest.mark.parametrize("op", REDUCTIONS)
async def test_a_constant_is_judged_in_the_type_of_the_reduce(element, op):
    for constant in CONSTANTS:

        @rankloom.executor("all_reduce")
        async def accumulate(rank, constant=constant):
            total = rank.window("total", rank.count)
            if constant:
                rank.main.memset(total.view(constant[1]), constant[0])
            rank.main.local_reduce(total, rank.input)
            rank.main.local_copy(rank.output, total)

        result = await rankloom.check(accumulate, topology="flat:1", count=8, dtype=element.name, op=op, launches=1)
        assert result.ok == changes_nothing(constant, element, op), constant
