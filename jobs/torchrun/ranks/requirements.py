"""What real devices and NCCL require of tensors, and host memory would not. Each check raises what PyTorch does."""

import os
from collections.abc import Sequence

import torch

from .log import log
from .memory import Block, Place, known_block
from .streams import selection

#: Besides the pointwise ones, operators that take no CPU tensor along with the device's. Others, such as indexing, may.
_ONE_DEVICE_NAMES = (
    "mm addmm bmm baddbmm mv dot convolution embedding cat stack gather index_select native_batch_norm "
    "native_layer_norm nll_loss_forward nll_loss2d_forward mse_loss binary_cross_entropy"
)
ONE_DEVICE_OPERATORS = frozenset(_ONE_DEVICE_NAMES.split())


def _block(tensor: torch.Tensor) -> Block | None:
    return known_block(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None


def physical_device(tensors: Sequence[torch.Tensor]) -> str | None:
    """Which of the job's devices holds them, if that is known. A rank may have hidden some, and so renumbered them."""
    device = next((block.device for block in map(_block, tensors) if block and block.place is Place.DEVICE), None)
    if device is None:
        return None
    number = str(device.index)
    if visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES" if device.type == "npu" else "CUDA_VISIBLE_DEVICES"):
        if device.index >= len(listed := visible.split(",")):
            return None  # the list is this computer's, and says nothing of the job's
        number = listed[device.index].strip()
    return f"device {number} of node {log.node}"


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether it is known to be. One that C++ code has made may yet turn out to be the device's."""
    block = _block(tensor)
    return block is not None and block.place in (Place.HOST, Place.PINNED)


def require_one_device(tensors: Sequence[torch.Tensor]) -> None:
    """For an operator on the device. A CPU tensor without dimensions counts as a number."""
    if any(tensor.dim() and tensor.numel() and is_on_host(tensor) for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {selection.device} and cpu")


def require_contiguous(tensors: Sequence[torch.Tensor]) -> None:
    formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    for tensor in tensors:
        if tensor.layout is torch.strided and not any(tensor.is_contiguous(memory_format=each) for each in formats):
            raise ValueError("Tensors must be contiguous")


def require_one_type(name: str, tensors: Sequence[torch.Tensor]) -> None:
    if len(types := {str(tensor.dtype) for tensor in tensors}) > 1:
        raise TypeError(f"the tensors of {name} must have one type, not {' and '.join(sorted(types))}")
