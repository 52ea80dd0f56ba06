"""Holds a caller's own buffers to what a collective needs."""

from typing import Any

from ...devices.elements import ElementType
from ...devices.errors import UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer
from ..collectives.shape import Layout

#: A member's input or output, if it has one, and how many times the operation's count it must hold.
Side = tuple[Any, int] | None


def require_buffer(what: str, buffer: object, main: Stream) -> Buffer:
    """A buffer of the rank, and of the cluster, that `main` belongs to."""
    rank, regions = main.rank, main.table.regions
    if type(buffer) is not Buffer:
        raise UsageError(f"{what} must be a buffer, such as alloc gives, not {type(buffer).__name__}")
    if buffer.rank != rank:
        raise UsageError(f"{what} on rank {rank} must be in that rank's memory, and {buffer} is not")
    if buffer.region.id >= len(regions) or regions[buffer.region.id] is not buffer.region:
        raise UsageError(f"{what}, {buffer}, belongs to another cluster or run")
    return buffer


def require_fit(what: str, buffer: Buffer, count: int, element: ElementType) -> None:
    if buffer.element is not element or buffer.count != count:
        raise UsageError(f"{what} needs {count} of {element.name}, but {buffer} is {buffer.count} of {buffer.dtype}")


def block_of(name: str, input: Side, output: Side, main: Stream) -> tuple[int | None, str]:
    """An even operation's count and type, which the side with fewer blocks gives and the other must fit."""
    if input:
        require_buffer(f"the input of {name}", input[0], main)
    if output:
        require_buffer(f"the output of {name}", output[0], main)
    is_input_smaller = input and (not output or input[1] <= output[1])
    small, large = (input, output) if is_input_smaller else (output, input)
    if not small:
        return None, "fp32"
    buffer, blocks = small
    count, rest = divmod(buffer.count, blocks)
    if rest:
        raise UsageError(f"{name} needs {blocks} equal blocks, but {buffer} has {buffer.count} elements")
    if large:
        what = f"the {'output' if is_input_smaller else 'input'} of {name}"
        require_fit(what, large[0], count * large[1], buffer.element)
    return count, buffer.dtype


def overlap(one: Buffer, other: Buffer) -> bool:
    return max(one.address, other.address) < min(one.address + one.size_bytes, other.address + other.size_bytes)


def lie_in_place(layout: Layout, input: Buffer, output: Buffer) -> bool:
    """Whether input and output share memory in the one way that an algorithm expects."""
    shift = (layout.input_offset - layout.output_offset) * input.item_bytes
    return input.region is output.region and input.address - output.address == shift
