"""Makes tensors in host memory look and move like tensors of a device. To PyTorch's C++ code they stay CPU tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils._device
from torch._subclasses import FakeTensor

from ..records import FREE, Operation
from . import memory, transfers
from .log import log
from .memory import Block, Place
from .streams import Selection, Stream, selection

CPU = torch.device("cpu")
_BASE = torch._C.TensorBase


def is_plain(kind: Any) -> bool:
    """Whether a class of tensors leaves its operators to PyTorch."""
    return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def is_device(device: torch.device) -> bool:
    return device.type in ("cuda", "npu")


def as_device(device: torch.device | None) -> torch.device:
    """With its number. PyTorch reads a bare number as an `npu`, so the type is the one that the script uses."""
    return torch.device(selection.kind, selection.index if device is None or device.index is None else device.index)


def _block(tensor: torch.Tensor) -> Block | None:
    """A subclass that wraps tensors is where the first of them is."""
    if not is_plain(type(tensor)) and hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return next((_block(each) for each in inner if isinstance(each, torch.Tensor)), None)
    if tensor.layout in memory.SPARSE_LAYOUTS:
        tensor = memory.sparse_values(tensor)
    return memory.known_block(_BASE.untyped_storage(tensor)) if torch._C._has_storage(tensor) else None


def device_block(tensor: torch.Tensor) -> Block | None:
    block = _block(tensor)
    return block if block and block.place is Place.DEVICE else None


def _device(tensor: torch.Tensor) -> torch.device:
    return block.device if (block := device_block(tensor)) else _BASE.device.__get__(tensor)


def _is_on(tensor: torch.Tensor, device: torch.device) -> bool:
    if block := device_block(tensor):
        return is_device(device) and block.device.index == device.index
    return not is_device(device)


def _to(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
    if arguments and isinstance(arguments[0], torch.Tensor):
        arguments = (arguments[0].device, arguments[0].dtype, *arguments[1:])
    if (not arguments and keywords.get("device") is None) or (arguments and isinstance(arguments[0], torch.dtype)):
        return _BASE.to(tensor, *arguments, **keywords)
    copy = keywords.pop("copy", False) or arguments[3:] == (True,)
    asked = arguments[0] if arguments else keywords["device"]
    if isinstance(asked, str) and asked.startswith("npu"):  # as an object, it may be what `Module.to` made of a number
        Selection.kind = "npu"
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*arguments[:3], **keywords)
    options = {"dtype": dtype, "non_blocking": non_blocking, "memory_format": memory_format or torch.preserve_format}
    device = as_device(device) if device is not None and is_device(device) else device
    if device is None or device.type == "meta" or _is_on(tensor, device):
        stays = device is None or is_device(device)
        return _BASE.to(tensor, device=None if stays else device, copy=copy, **options)
    moved = torch.ops.aten._to_copy.default(tensor, device=device, pin_memory=False, **options)
    if moved.grad_fn is not None:  # autograd sees one device, and would leave the gradient where it is
        moved.grad_fn.register_hook(functools.partial(_move_gradient, tensor.device))
    return moved


def _move_gradient(device: torch.device, gradients: Any, incoming: Any) -> Any:
    return tuple(None if gradient is None else _to(gradient, device) for gradient in gradients)


def _new(tensor: torch.Tensor, *arguments: Any, device: Any = None) -> torch.Tensor:
    return _to(_BASE.new(tensor, *arguments), tensor.device if device is None else device)


def _moving_to(kind: str) -> Callable[..., torch.Tensor]:
    def move(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **keywords: Any) -> torch.Tensor:
        device = torch.device(kind, device) if isinstance(device, int) else device or kind
        return _to(tensor, device, non_blocking=non_blocking, **keywords)

    return move


def _from_data(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For the functions that build a tensor from Python's values, which they do unseen by any dispatch mode."""

    @functools.wraps(make)
    def make_and_move(*arguments: Any, device: Any = None, **keywords: Any) -> torch.Tensor:
        if device is None and arguments and isinstance(arguments[0], torch.Tensor):
            device = arguments[0].device
        _read_listed((*arguments, *keywords.values()), is_listed=False)
        if keywords.pop("pin_memory", False):
            return _pin(make(*arguments, device=CPU, **keywords))
        if device is None or torch.device(device).type not in ("cpu", "cuda", "npu"):
            return make(*arguments, device=device, **keywords)
        requires_grad = keywords.pop("requires_grad", False)
        tensor = _to(make(*arguments, device=CPU, **keywords), device)
        return tensor.requires_grad_() if requires_grad else tensor

    return make_and_move


def _from_parts(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For the functions that build a sparse tensor, which is where its values are unless the call says."""

    @functools.wraps(make)
    def make_and_move(*arguments: Any, device: Any = None, **keywords: Any) -> torch.Tensor:
        tensor = make(*arguments, **keywords)
        return tensor if device is None else _to(tensor, device)

    return make_and_move


def _read_listed(values: Sequence[Any], is_listed: bool = True) -> None:
    """The host reads each tensor in a list that a new tensor is made from."""
    for value in values:
        if isinstance(value, list | tuple):
            _read_listed(value)
        elif is_listed and isinstance(value, torch.Tensor):
            _read_on_host("tensor", value)


def _read_on_host(name: str, tensor: torch.Tensor) -> None:
    if is_plain(type(tensor)) and not tensor.is_meta and _block(tensor):
        dense = memory.sparse_values(tensor) if tensor.layout in memory.SPARSE_LAYOUTS else tensor
        memory.read_on_host(name, memory.use_of(dense, log.here()))


def _pin(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    if device_block(tensor):
        raise RuntimeError("only a CPU tensor can be pinned")
    if _is_pinned(tensor):
        return tensor
    pinned = tensor.clone()
    memory.block_of(pinned, log.here()).place = Place.PINNED
    return pinned


def _is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    return bool((block := _block(tensor)) and block.place is Place.PINNED)


def _record_stream(tensor: torch.Tensor, stream: Stream) -> None:
    if block := device_block(tensor):
        block.recorded.add(stream)


def _reading(name: str) -> Callable[..., Any]:
    """For the methods that show a tensor's values without any operator."""
    method = getattr(torch.Tensor, name)

    @functools.wraps(method)
    def read(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        _read_on_host(name.strip("_"), tensor)
        return method(tensor, *arguments, **keywords)

    return read


def _only_on_host(to_numpy: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(to_numpy)
    def numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
        if device_block(tensor) and not force:
            raise TypeError(f"can't convert {tensor.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return to_numpy(tensor, force=force)

    return numpy


def _note_saved(storage: torch.UntypedStorage) -> str | None:
    """`torch.save` asks where each storage is. Without an answer it is saved as a CPU one."""
    if block := memory.known_block(storage):
        memory.read_on_host("save", (block, block.whole))
    return str(block.device) if block and block.place is Place.DEVICE else None


def _load(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    if not location.startswith(("cuda", "npu")):
        return None
    block = memory.block_of_storage(storage, 1, Place.DEVICE, log.here())
    block.place, block.device = Place.DEVICE, as_device(torch.device(location))
    return storage


def _resize(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    """As FSDP frees a parameter, and later gets memory for it again."""
    block = memory.known_block(storage)
    if block is None or size == block.size_bytes:
        return torch._C.StorageBase.resize_(storage, size)
    if transfers.is_in_flight(block):
        stream = transfers.stream_of([block])
        stream.queue(Operation(stream.stream_id, log.here(), FREE, [], [block.whole]))
    elif block.place is Place.DEVICE:
        block.free()
    torch._C.StorageBase.resize_(storage, size)
    memory.block_of_storage(storage, 1, block.place, log.here())
    return storage


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords.get("device") is not None and is_device(torch.device(keywords["device"])):
            keywords["device"] = CPU
        return function(*arguments, **keywords)

    return call


def _grouping_by_shown_device(group: Callable[..., Any]) -> Callable[..., Any]:
    def regroup(*arguments: Any, **keywords: Any) -> dict[Any, Any]:
        groups = group(*arguments, **keywords).items()
        return {(lists[0][0].device, dtype): (lists, places) for (_, dtype), (lists, places) in groups}

    return regroup


def _number_default_devices() -> None:
    """C++ code would ask CUDA for the number of a default device that has none."""
    start = torch.utils._device.DeviceContext.__init__

    def start_with_number(context: Any, device: Any) -> None:
        start(context, as_device(torch.device(device)) if is_device(torch.device(device)) else device)

    torch.utils._device.DeviceContext.__init__ = start_with_number


def _keep_fake_tensors_on_cpu() -> None:
    """Tracing, as by `torch.export`, would give fake tensors the device that is shown, and C++ code acts on that."""
    normalize = FakeTensor._normalize_fake_device
    FakeTensor._normalize_fake_device = staticmethod(lambda device: CPU if is_device(device) else normalize(device))


def install() -> None:
    methods = {
        "device": property(_device),
        "is_cuda": property(lambda tensor: _device(tensor).type == "cuda"),
        "is_npu": property(lambda tensor: _device(tensor).type == "npu"),
        "is_cpu": property(lambda tensor: _device(tensor).type == "cpu"),
        "get_device": lambda tensor: block.device.index if (block := device_block(tensor)) else -1,
        "to": _to,
        "cuda": _moving_to("cuda"),
        "npu": _moving_to("npu"),
        "cpu": lambda tensor, **keywords: _to(tensor, CPU, **keywords),
        "type_as": lambda tensor, other: _to(tensor, other),
        "new": _new,
        "new_tensor": _from_data(_BASE.new_tensor),
        "pin_memory": _pin,
        "is_pinned": _is_pinned,
        "record_stream": _record_stream,
        "_make_wrapper_subclass": staticmethod(_on_cpu(_BASE._make_wrapper_subclass)),
        "numpy": _only_on_host(_reading("numpy")),
        **{name: _reading(name) for name in ("tolist", "__repr__")},
    }
    for name, method in methods.items():
        setattr(torch.Tensor, name, method)
    torch.utils._device._device_constructors()  # it is cached, and must have the functions that it will be shown
    for name in ("tensor", "as_tensor", "asarray"):
        setattr(torch, name, _from_data(getattr(torch, name)))
    for name in ("sparse_coo_tensor", "sparse_csr_tensor"):
        setattr(torch, name, _from_parts(getattr(torch, name)))
    _number_default_devices()
    _keep_fake_tensors_on_cpu()
    torch.UntypedStorage.resize_ = _resize
    torch.serialization.register_package(1, _note_saved, _load)
    torch._C._group_tensors_by_device_and_dtype = _grouping_by_shown_device(torch._C._group_tensors_by_device_and_dtype)
