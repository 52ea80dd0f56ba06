"""The layout of a task. Compiled code reads this module, so it holds constants alone."""

import enum
import struct
from typing import TypeAlias

from numpy.typing import NDArray

from .records import Int32, Int64, Record, UInt8, layout

NONE = -1
PS_PER_US = 10**6
PS_PER_S = 10**12
#: Later than anything that can happen (53 days), with room to add a delay without overflow.
NEVER_PS = 2**62


class Mode(enum.IntEnum):
    """How a task touches memory. Two touches conflict unless they have the same mode and that is not WRITE."""

    READ = 0
    WRITE = 1
    ATOMIC = 2
    FLAG = 3


class Row(Record):
    """A task. `Kind` says what the last four fields hold."""

    kind: UInt8
    options: UInt8
    element: UInt8
    op: UInt8
    stream: Int32
    site: Int32
    ref: Int32
    dst: Int64
    src: Int64
    amount: Int64


class Touch(Record):
    """Memory that a task touches besides the operands of a move."""

    task: Int32
    mode: Int32
    address: Int64
    size_bytes: Int64


ROW, TOUCH = layout(Row), layout(Touch)
Rows: TypeAlias = NDArray[Row]
Touches: TypeAlias = NDArray[Touch]

#: The end of a row: `dst`, `src` and `amount`. Python packs "n" faster than "q".
OPERANDS = struct.Struct("nnn")
pack_row = struct.Struct(f"BBBBiii{OPERANDS.format}").pack
#: Takes kind, stream, site, ref and amount.
pack_signal = struct.Struct("B3xiii16xq").pack
#: The two parts of a touch: its task, and the rest.
pack_task, pack_touch = struct.Struct("=i").pack, struct.Struct("=iqq").pack
