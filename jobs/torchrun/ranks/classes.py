"""Stand-ins for PyTorch's classes whose C++ constructors would ask for CUDA."""

from collections.abc import Callable
from typing import Any

import torch

from .log import log
from .streams import Selection

_TENSOR_TYPES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def _stand_in(real: type, make: Callable[..., Any], is_instance: Callable[[Any], bool] | None = None) -> type:
    """A class that makes objects of the real one, and passes for it in `isinstance` and in tables of types."""

    class StandIn(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return make(*arguments, **keywords)

        def __instancecheck__(cls, instance: object) -> bool:
            return is_instance(instance) if is_instance else isinstance(instance, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return StandIn(real.__name__, (), {"__module__": "torch"})


def _device_class(real: type) -> type:
    def make(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and isinstance(arguments[0], int) and not keywords:
            return real(Selection.kind, arguments[0])
        if (device := real(*arguments, **keywords)).type == "npu":
            Selection.kind = "npu"
        return device

    return _stand_in(real, make)


def _install_tensor_types() -> None:
    """`torch.cuda.FloatTensor` and its likes, which older scripts use."""
    convert, on_cpu = torch.Tensor.type, {}
    for name in (f"{each}Tensor" for each in _TENSOR_TYPES):
        real = on_cpu[f"torch.cuda.{name}"] = getattr(torch, name)

        def make(*arguments: Any, real: Any = real, device: Any = None) -> Any:
            return real(*arguments).cuda(device)

        def is_instance(instance: Any, real: Any = real) -> bool:
            return isinstance(instance, real) and instance.is_cuda

        setattr(torch.cuda, name, _stand_in(getattr(torch.cuda, name), make, is_instance))

    def convert_or_name(tensor: torch.Tensor, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if dtype is None:
            return convert(tensor).replace("torch.", "torch.cuda." if tensor.is_cuda else "torch.")
        name = f"torch.cuda.{dtype.__name__}" if getattr(dtype, "is_cuda", False) else dtype
        if name in on_cpu:
            return tensor.to("cuda", on_cpu[name].dtype)
        return convert(tensor, dtype, *arguments, **keywords)

    set_default = torch._C._set_default_tensor_type

    def set_default_on_cpu(kind: Any) -> None:
        if getattr(kind, "is_cuda", False):
            log.refuse("a default tensor type of the device; use torch.set_default_device")
        set_default(kind)

    torch.Tensor.type, torch._C._set_default_tensor_type = convert_or_name, set_default_on_cpu


def install() -> None:
    generator = torch.Generator
    torch.Generator = _stand_in(generator, lambda device=None: generator())
    torch.device = _device_class(torch.device)
    _install_tensor_types()
