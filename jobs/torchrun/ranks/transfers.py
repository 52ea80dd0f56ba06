"""Takes a collective's tensors to Rankloom, and its results back.

As in PyTorch's NCCL back end, an asynchronous operation runs on a stream of its group, after what the current stream
holds, and keeps its tensors alive until it is waited for. Its outputs keep their old values until then.
"""

import ctypes
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch

from ..payloads import Payloads
from ..records import Call, Issue, Span
from . import memory
from .log import log
from .memory import Block, Place, Use
from .streams import Event, Stream, current_stream, host

_TYPE_NAMES = {
    **{getattr(torch, name): name for name in ("int8", "int16", "int32", "int64", "uint8")},
    **{torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.float64: "fp64"},
}
#: What the reductions are on truth values.
_LOGICAL = {"sum": "max", "prod": "min", "max": "max", "min": "min"}
_numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Transfer:
    """One call of a collective. The inputs lie end to end in what it sends, and the outputs in what it receives."""

    name: str
    inputs: Sequence[torch.Tensor] = ()
    outputs: Sequence[torch.Tensor] = ()
    op: str = "sum"
    #: What `avg` and `premul_sum` multiply each input by.
    factor: Any = 1
    member: int = 0
    tag: int = 0
    #: In elements of the tensors.
    send_counts: Sequence[int] = ()
    recv_counts: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.output_bytes = [tensor.nbytes for tensor in self.outputs]


@dataclasses.dataclass(eq=False)
class InFlight:
    """An issue whose outputs have not been written yet."""

    number: int
    #: Operations of one lane complete in order.
    lane: Stream
    transfers: Sequence[Transfer]
    #: The ids of the storages that it reads and writes. It must not keep them alive but through its tensors.
    read: set[int]
    written: set[int]
    members: int


_in_flight: dict[InFlight, None] = {}
_last_in_lane: dict[Stream, tuple[Stream, Event]] = {}


def is_in_flight(block: Block) -> bool:
    return any(block.id in each.read or block.id in each.written for each in _in_flight)


def stream_of(blocks: Iterable[Block]) -> Stream:
    """The stream that an operation on this memory follows."""
    return current_stream() if any(block.place is Place.DEVICE for block in blocks) else host


def issue(
    ranks: tuple[int, ...], group: str, transfers: Sequence[Transfer], lane: Stream, beside: bool, device: str | None
) -> tuple[InFlight, Event, bool]:
    """Start transfers, on `lane` if they are to run `beside` the current stream.

    Returns them, the event of their end, and whether they are the host's.
    """
    log.require_main_thread()
    line = log.here()
    inputs, outputs = (
        [[_use(each, line) for each in getattr(transfer, side)] for transfer in transfers]
        for side in ("inputs", "outputs")
    )
    read, written = ([block for uses in side for block, _ in uses] for side in (inputs, outputs))
    # What an earlier operation of the group has yet to write here comes first, even if nobody has waited for it.
    for earlier in reversed(list(_in_flight)):
        if earlier.lane is lane and not earlier.written.isdisjoint(block.id for block in read):
            deliver(earlier)
    origin = stream_of([*read, *written]) if read or written else _barrier_stream()
    stream = lane if beside else origin
    if origin is not host:
        _place_on_device(origin, [*read, *written])
        memory.note_use(origin, (), written)
    stream.wait_stream(origin)
    # Whatever their streams, a communicator runs its operations in order.
    if (last := _last_in_lane.get(lane)) and last[0] is not stream:
        stream.wait_event(last[1])
    calls = [_call(stream, line, *each) for each in zip(transfers, inputs, outputs, strict=True)]
    memory.note_use(stream, [*read, *written])
    stream.declare()
    flight = InFlight(
        next(_numbers), lane, transfers, {each.id for each in read}, {each.id for each in written}, len(ranks)
    )
    record = Issue(stream.stream_id, line, flight.number, ranks, group, [call for call, _ in calls], device)
    for transfer in transfers:
        _send_inputs(transfer)
    log.report(record)
    for (call, staged), uses in zip(calls, outputs, strict=True):
        if staged:
            memory.queue_operation(stream, line, call.name, [staged], uses)
    _in_flight[flight] = None
    _last_in_lane[lane] = stream, stream.record_event()
    return flight, _last_in_lane[lane][1], origin is host


def _barrier_stream() -> Stream:
    return current_stream() if current_stream() in Stream.busy else host


def _place_on_device(stream: Stream, blocks: Sequence[Block]) -> None:
    device = next((block.device for block in blocks if block.place is Place.DEVICE), None)
    for block in blocks:
        if block.place is Place.UNDECIDED:
            block.move_to_device(stream, device)
        elif block.place is not Place.DEVICE:
            stream.wait_stream(host)


def _use(tensor: torch.Tensor, line: int) -> Use:
    if tensor.layout is not torch.strided or tensor.is_meta:
        log.refuse(f"a collective on a {'meta' if tensor.is_meta else 'sparse'} tensor")
    if not _has_memory(tensor):
        raise RuntimeError("a collective is given a tensor whose memory has been freed")
    return memory.use_of(tensor, line)


def _has_memory(tensor: torch.Tensor) -> bool:
    return not tensor.numel() or tensor.untyped_storage().nbytes() > tensor.storage_offset() * tensor.element_size()


def _call(
    stream: Stream, line: int, transfer: Transfer, inputs: list[Use], outputs: list[Use]
) -> tuple[Call, Use | None]:
    """The call, and the memory from which its outputs are to be copied, unless it writes them itself."""
    tensors = [*transfer.inputs, *transfer.outputs]
    dtype, op, scale = _element(transfer, tensors[0].dtype if tensors else torch.float32)
    input, staged_input = _span(transfer.inputs, inputs, line)
    if staged_input:
        memory.queue_operation(stream, line, transfer.name, inputs, [staged_input])
    in_place = transfer.inputs is transfer.outputs
    output, staged_output = (input, staged_input) if in_place else _span(transfer.outputs, outputs, line)
    counts = ([count * scale for count in each] for each in (transfer.send_counts, transfer.recv_counts))
    return Call(transfer.name, dtype, input, output, op, transfer.member, transfer.tag, *counts), staged_output


def _element(transfer: Transfer, dtype: torch.dtype) -> tuple[str, str, int]:
    """Rankloom's type and reduction, and how many of those elements make one of the tensor's."""
    if dtype in _TYPE_NAMES:
        return _TYPE_NAMES[dtype], transfer.op, 1
    if dtype.is_complex and transfer.op in ("sum", "avg", "premul_sum"):
        return _TYPE_NAMES[dtype.to_real()], transfer.op, 2
    if "reduce" not in transfer.name:
        return "uint8", transfer.op, dtype.itemsize
    if dtype is torch.bool and transfer.op in _LOGICAL:
        return "uint8", _LOGICAL[transfer.op], 1
    log.refuse(f"the reduction {transfer.op} of {dtype}")


def _span(tensors: Sequence[torch.Tensor], uses: list[Use], line: int) -> tuple[Span | None, Use | None]:
    """One range of memory for these tensors. Several, or one with gaps, go through a buffer of the back end's."""
    if not tensors:
        return None, None
    if len(tensors) == 1 and tensors[0].is_contiguous():
        return Span(*uses[0][1][:3]), None
    block = Block(sum(tensor.nbytes for tensor in tensors), tensors[0].element_size(), Place.HOST, line)
    return Span(*block.whole[:3]), (block, block.whole)


def _bytes_of(dense: torch.Tensor) -> memoryview:
    """The tensor's memory itself. NumPy could show it too, but PyTorch would never again let it be resized."""
    return memoryview((ctypes.c_uint8 * dense.nbytes).from_address(dense.data_ptr())).cast("B")


def _send_inputs(transfer: Transfer) -> None:
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        for tensor in transfer.inputs:
            if transfer.op == "premul_sum" or (transfer.op == "avg" and not _is_whole(tensor)):
                tensor = (tensor * transfer.factor).to(tensor.dtype)
            if tensor.numel():
                dense = tensor.resolve_conj().resolve_neg().contiguous()
                log.payloads.write(_bytes_of(dense))


def _is_whole(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() and not tensor.is_complex()


def deliver(last: InFlight) -> None:
    """Write the outputs of an issue, and of those before it in its lane. This blocks until Rankloom has them."""
    if last in _in_flight:
        for flight in [each for each in _in_flight if each.lane is last.lane and each.number <= last.number]:
            _deliver(flight)


def deliver_all(lanes: Collection[Stream] | None = None) -> None:
    for flight in [each for each in _in_flight if lanes is None or each.lane in lanes]:
        _deliver(flight)


def _deliver(flight: InFlight) -> None:
    with log.outputs_of(flight.number) as payloads:
        for transfer in flight.transfers:
            for tensor, size_bytes in zip(transfer.outputs, transfer.output_bytes, strict=True):
                block = memory.known_block(tensor.untyped_storage())
                if block and block.id in flight.written and tensor.nbytes == size_bytes > 0:
                    _receive(tensor, payloads, flight.members if transfer.op == "avg" else 1)
                else:  # it is empty, or was freed in flight
                    payloads.skip(size_bytes)
    del _in_flight[flight]
    flight.transfers = ()


def _receive(tensor: torch.Tensor, payloads: Payloads, divisor: int) -> None:
    """Unseen by autograd, as a collective's writes are. Whole numbers are averaged after their sum, as in NCCL."""
    with torch._C._DisableTorchDispatch(), torch.inference_mode(tensor.is_inference()):
        target = tensor.data
        dense = target.resolve_conj().resolve_neg().contiguous()
        payloads.read_into(_bytes_of(dense))
        if divisor > 1 and _is_whole(dense):
            dense.div_(divisor, rounding_mode="trunc")
        if dense is not target:
            target.copy_(dense)
