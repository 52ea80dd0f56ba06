"""Refuses calls that can never be right, and says why."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...devices.errors import UsageError
from ...devices.machine import Device
from .flag_values import Comparison
from .handles import Buffer
from .kinds import Kind, Option, is_local_move, is_read
from .rows import PS_PER_US, Mode, pack_touch

#: Of a flag task: a whole number, or a flag to take it from.
Value = int | Buffer
_MAX_DELAY_US = 1e12
_READ, _WRITE = int(Mode.READ), int(Mode.WRITE)
_CROSSING = {
    Kind.WRITE: "use read to take from a peer",
    Kind.WRITE_REDUCE: "use read_reduce to take from a peer",
    Kind.READ: "use write to give to a peer",
    Kind.READ_REDUCE: "use write_reduce to give to a peer",
}


def check_buffer(kind: Kind, buffer: object) -> Buffer:
    if type(buffer) is not Buffer:
        raise UsageError(f"{kind.word} takes buffers, such as rank.input[a:b], not {type(buffer).__name__}")
    return buffer


def check_local(kind: Kind, rank: int, buffers: Iterable[Buffer]) -> None:
    for buffer in buffers:
        check_buffer(kind, buffer)
        if buffer.rank != rank:
            hint = _CROSSING.get(kind, "it must be in that rank's own memory")
            raise UsageError(f"{kind.word} on rank {rank} cannot use {buffer} there; {hint}")


def operand_touches(kind: int, rank: int, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> tuple[list[bytes], int]:
    """As `TaskTable.add_touches` takes them, and their bytes in all. The buffers must be the rank's own."""
    touches, total_bytes, mode = [], 0, _READ
    for buffers in (reads, writes):
        for buffer in buffers:
            if type(buffer) is not Buffer or buffer.rank != rank:
                check_local(Kind(kind), rank, [buffer])
            if size_bytes := buffer.count * buffer.item_bytes:
                touches.append(pack_touch(mode, buffer.address, size_bytes))
                total_bytes += size_bytes
        mode = _WRITE
    return touches, total_bytes


def check_move(kind: Kind, rank: int, dst: Buffer, src: Buffer) -> None:
    name = kind.word
    check_buffer(kind, dst)
    check_buffer(kind, src)
    check_local(kind, rank, (dst, src) if is_local_move(kind) else (dst,) if is_read(kind) else (src,))
    if dst.count != src.count:
        raise UsageError(f"{name} needs equal lengths, but {dst} has {dst.count} elements and {src} has {src.count}")
    if dst.element is not src.element:
        raise UsageError(f"{name} needs one element type, but {dst} is {dst.dtype} and {src} is {src.dtype}")
    if 0 < abs(dst.address - src.address) < src.size_bytes:
        raise UsageError(f"the operands of {name} partly overlap: {dst} and {src}")


def typed_values(kind: Kind, buffer: Buffer, values: ArrayLike) -> np.ndarray:
    """A copy of `values` in the buffer's type: one per element for a fill, and otherwise one."""
    name, given = kind.word, np.asarray(values).ravel()
    wanted = buffer.count if kind == Kind.FILL else 1
    if len(given) != wanted:
        raise UsageError(f"{name} of {buffer} needs {wanted} values, not {len(given)}")
    if given.dtype.kind not in "biufV":
        raise UsageError(f"{name} takes numbers, not {given.dtype}")
    with np.errstate(all="ignore"):
        typed = given.astype(buffer.element.numpy)
    if not buffer.element.is_float and (typed != given).any():
        raise UsageError(f"{name}: {given[typed != given][0]} does not fit {buffer.dtype}")
    return typed


def repeated_bits(values: np.ndarray) -> int | None:
    """If all the values are the same, their bits repeated to fill 64."""
    data, size = values.tobytes(), values.itemsize
    if not data or data != data[:size] * len(values):
        return None
    return int.from_bytes(data[:size] * (8 // size), "little", signed=True)


def empty_bits(buffer: Buffer, empty: float) -> int:
    bits = repeated_bits(typed_values(Kind.WAIT_DATA, buffer, empty))
    assert bits is not None
    return bits


def order_option(order: str, usual: str) -> int:
    """The option of a flag task that has this memory order."""
    if order == usual:
        return 0
    if order != "relaxed":
        raise UsageError(f'order is "{usual}" or "relaxed" here, not {order!r}')
    return Option.RELAXED


def flag_value(value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"a flag's value is a whole number or a local flag, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise UsageError(f"{number} does not fit 64 bits, as a flag's value must")
    return number


def flag_test(at_least: Value | None, equal: Value | None, not_equal: Value | None, modular: bool) -> tuple[int, Value]:
    """The `Comparison` and the value that the arguments of a `wait_flag` stand for."""
    if at_least is not None and equal is None and not_equal is None:
        return Comparison.MODULAR if modular else Comparison.AT_LEAST, at_least
    value = not_equal if equal is None else equal
    if value is None or at_least is not None or (equal is not None and not_equal is not None):
        raise UsageError("wait_flag takes one of at_least=, equal= and not_equal=")
    if modular:
        raise UsageError("modular=True goes with at_least=; equal= and not_equal= need nothing to survive a wrap")
    return Comparison.NOT_EQUAL if equal is None else Comparison.EQUAL, value


def delay_ps(time_us: float) -> int:
    if not isinstance(time_us, int | float | np.number) or not 0 <= time_us <= _MAX_DELAY_US:
        raise UsageError(f"a time is from 0 to {_MAX_DELAY_US:.0e} µs, not {time_us!r}")
    return round(float(time_us) * PS_PER_US)


def compute_ps(device: Device, flops: float, size_bytes: float, cores: int) -> int:
    """How long the whole device would need."""
    if not isinstance(cores, int | np.integer) or not 1 <= cores <= device.cores:
        raise UsageError(f"compute takes from 1 to {device.cores} cores on this device, not {cores!r}")
    if not (0 <= flops < math.inf and 0 <= size_bytes < math.inf):
        raise UsageError(f"compute needs flops and size_bytes of 0 or more, not {flops!r} and {size_bytes!r}")
    arithmetic_us = flops / device.tflops / 1e6 if device.tflops else 0
    memory_us = size_bytes / device.memory_gbps / 1e3 if device.memory_gbps else 0
    return delay_ps(max(arithmetic_us, memory_us))
