"""Fences, puts and packets in an exported program. It holds the calls, and not the rows that they become."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....devices.elements import REDUCTIONS, reduction_code
from ....devices.errors import UsageError
from ....scheduler.table.addresses import offset_of
from ....scheduler.table.gpu_state import GpuCall
from ....scheduler.table.handles import Buffer
from ....scheduler.table.kinds import PACKET_READS, PUTS, Kind, Option
from ....scheduler.table.operands import repeated_bits
from ....scheduler.table.rows import NONE
from . import schema
from .kinds import CLASSES, KINDS

GPU_TASKS = schema.Fence, schema.Quiet, schema.Put, schema.WritePackets, schema.ReadPackets, schema.WaitData


def span(buffer: Buffer) -> schema.SpanEntry:
    return schema.SpanEntry(buffer.region.id, offset_of(buffer.address), buffer.size_bytes, buffer.dtype)


def wait_options(timeout_ps: int) -> schema.WaitOptions | None:
    return None if timeout_ps == NONE else schema.WaitOptions(timeout_ps)


def update_options(options: int) -> schema.UpdateOptions | None:
    return schema.UpdateOptions(relaxed=True) if options & Option.RELAXED else None


def class_of(call: GpuCall) -> type[schema.Task]:
    return schema.Put if call.kind in PUTS else schema.ReadPackets if call.kind in PACKET_READS else CLASSES[call.kind]


def fields_of(call: GpuCall) -> tuple[Any, ...]:
    """The fields of its task, after the stream and the source."""
    operands = call.dst, call.src, call.flag, call.value, call.tag
    dst, src, flag, value, tag = (span(each) if isinstance(each, Buffer) else each for each in operands)
    if call.kind in PUTS:
        return dst, src, flag, 1 if flag is None else value, tag if call.kind == Kind.PUT_PACKETS else None
    if call.kind in PACKET_READS:
        op = REDUCTIONS[call.op] if call.kind == Kind.REDUCE_PACKETS else None
        return dst, src, tag, op, wait_options(call.timeout_ps)
    if call.kind == Kind.WAIT_DATA:
        assert call.dst is not None and isinstance(tag, int)
        return dst, tag.to_bytes(8, "little", signed=True)[: call.dst.item_bytes], wait_options(call.timeout_ps)
    if call.kind == Kind.WRITE_PACKETS:
        return dst, src, tag
    return () if flag is None else (flag, value, update_options(call.options))


def call_of(
    task: schema.Task, stream: int, site: int, timeout_ps: int, buffer: Callable[[schema.SpanEntry], Buffer]
) -> GpuCall:
    def operand(given: int | schema.SpanEntry) -> int | Buffer:
        return given if isinstance(given, int) else buffer(given)

    call = GpuCall(KINDS[type(task)], stream, site, timeout_ps=timeout_ps)
    if isinstance(task, schema.Put):
        call.dst, call.src, call.value = buffer(task.dst), buffer(task.src), operand(task.value)
        call.flag = None if task.signal is None else buffer(task.signal)
        if task.packet_flag is not None:
            call.kind, call.tag = Kind.PUT_PACKETS, operand(task.packet_flag)
    elif isinstance(task, schema.WritePackets):
        call.dst, call.src, call.tag = buffer(task.dst), buffer(task.src), operand(task.flag)
        if isinstance(task, schema.ReadPackets) and task.op is not None:
            call.kind, call.op = Kind.REDUCE_PACKETS, reduction_code(task.op)
    elif isinstance(task, schema.WaitData):
        call.dst = buffer(task.span)
        if len(task.empty) != call.dst.item_bytes:
            raise UsageError(f"{len(task.empty)} bytes are not one {call.dst.dtype} value")
        call.tag = repeated_bits(np.frombuffer(task.empty, call.dst.element.numpy)) or 0
    return call
