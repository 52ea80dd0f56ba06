"""Element types and reductions. Their codes are what the task table stores."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .errors import unknown


class ElementType(NamedTuple):
    code: int
    name: str
    numpy_name: str
    size_bytes: int

    @property
    def is_float(self) -> bool:
        return "float" in self.numpy_name

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.numpy_name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Types are compared by identity, so a pickled one must come back as itself."""
        return element_type, (self.name,)


ELEMENT_TYPES = (
    ElementType(0, "int8", "int8", 1),
    ElementType(1, "int16", "int16", 2),
    ElementType(2, "int32", "int32", 4),
    ElementType(3, "int64", "int64", 8),
    ElementType(4, "uint8", "uint8", 1),
    ElementType(5, "fp16", "float16", 2),
    ElementType(6, "bf16", "bfloat16", 2),
    ElementType(7, "fp32", "float32", 4),
    ElementType(8, "fp64", "float64", 8),
    ElementType(9, "fp8_e4m3", "float8_e4m3fn", 1),
    ElementType(10, "fp8_e5m2", "float8_e5m2", 1),
)
#: By an element type's code.
ITEM_BYTES = np.array([element.size_bytes for element in ELEMENT_TYPES], np.int64)
REDUCTIONS = ("sum", "prod", "max", "min")
#: A collective's tasks reduce it as a sum, and then divide.
AVERAGE = "avg"
UFUNCS = (np.add, np.multiply, np.maximum, np.minimum)

_BY_NAME = {name: element for element in ELEMENT_TYPES for name in (element.name, element.numpy_name)}
# As nccl-tests and hccl_test spell them.
_BY_NAME |= {"half": _BY_NAME["fp16"], "float": _BY_NAME["fp32"], "double": _BY_NAME["fp64"], "bfp16": _BY_NAME["bf16"]}
_BY_NAME |= {f"{prefix}{bits}": _BY_NAME[f"fp8_{bits}"] for prefix in ("f8", "fp8") for bits in ("e4m3", "e5m2")}


@functools.cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # slow to import, and most runs never need it

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return np.dtype(name)


def element_type(name: object) -> ElementType:
    """Look a type up by Rankloom's name, NumPy's name or a NumPy dtype."""
    if isinstance(name, ElementType):
        return name
    spelling = str(getattr(name, "__name__", name)).strip().lower()
    if spelling not in _BY_NAME:
        raise unknown("element type", spelling, (element.name for element in ELEMENT_TYPES))
    return _BY_NAME[spelling]


def reduction_name(name: str) -> str:
    spelling = str(name).strip().lower()
    if spelling not in REDUCTIONS and spelling != AVERAGE:
        raise unknown("reduction", name, (*REDUCTIONS, AVERAGE))
    return spelling


def reduction_code(name: str) -> int:
    """Of what each reduce does: for `avg`, that is a sum."""
    spelling = reduction_name(name)
    return REDUCTIONS.index("sum" if spelling == AVERAGE else spelling)


def divisor_of(reduction: str, terms: int) -> int:
    return terms if reduction_name(reduction) == AVERAGE else 1


def reduction_of(code: int, divisor: int) -> str:
    """The name that has this `reduction_code` and this `divisor_of`."""
    return AVERAGE if divisor > 1 else REDUCTIONS[code]


def divided(values: np.ndarray, element: ElementType, divisor: int) -> np.ndarray:
    """Floats round to their type. Integers are cut towards zero, as in C."""
    if element.is_float:
        return (values.astype(np.float64) / divisor).astype(element.numpy)
    wide = values.astype(np.int64)
    return np.asarray((wide - np.fmod(wide, divisor)) // divisor).astype(element.numpy)
