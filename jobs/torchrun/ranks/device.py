"""`torch.cuda`, `torch.npu` and `torch.accelerator`, for a device that is host memory."""

import collections
import contextlib
import functools
import importlib.abc
import importlib.machinery
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch

from . import streams, transfers
from .generator import generator
from .log import is_users, log
from .streams import Event, Selection, Stream, selection

_NAME = "Rankloom device"
_CAPABILITY = 9, 0
_WITHOUT_EFFECT = (
    "init _lazy_init empty_cache ipc_collect reset_peak_memory_stats reset_accumulated_memory_stats seed seed_all "
    "reset_max_memory_allocated reset_max_memory_cached set_per_process_memory_fraction set_sync_debug_mode "
    "_sleep _record_memory_history _dump_snapshot _set_allocator_settings"
)
_MEMORY_FIGURES = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
_KERNELS = "a compiled kernel"
#: Modules that bring code for real devices. Importing one is harmless, and is often done only to see if it is there.
_REFUSED_CALLS = {
    "torch.utils.cpp_extension": {"load": f"{_KERNELS} (cpp_extension)", "load_inline": f"{_KERNELS} (cpp_extension)"},
    "torch.distributed._symmetric_memory": {"empty": "symmetric memory", "rendezvous": "symmetric memory"},
    "torch.distributed.rpc": {"init_rpc": "torch.distributed.rpc"},
    "triton.runtime.jit": {"JITFunction.run": f"{_KERNELS} (Triton)"},
}


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _index_of(device: Any) -> int:
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return selection.index if index is None or index < 0 else index


def _synchronize(device: Any = None) -> None:
    transfers.deliver_all()
    for stream in [stream for stream in Stream.busy if stream is not streams.host]:
        stream.synchronize()


class DeviceProperties(types.SimpleNamespace):
    """Only some of a real device's."""


class _SelectedDevice:
    def __init__(self, device: Any) -> None:
        self.idx = _index_of(device)

    def __enter__(self) -> None:
        self._outer, selection.index = selection.index, self.idx

    def __exit__(self, *error: object) -> None:
        selection.index = self._outer


def _module_functions(kind: str, count: int) -> dict[str, Any]:
    def set_device(device: Any) -> None:
        if _index_of(device) >= count:
            raise RuntimeError(f"invalid device ordinal {_index_of(device)}: a node has {count} devices")
        Selection.kind, Selection.is_set, selection.index = kind, True, _index_of(device)

    size_bytes = psutil.virtual_memory().total
    properties = DeviceProperties(
        name=_NAME, major=_CAPABILITY[0], minor=_CAPABILITY[1], total_memory=size_bytes, multi_processor_count=1
    )
    return {
        **dict.fromkeys(_WITHOUT_EFFECT.split(), _nothing),
        **dict.fromkeys(_MEMORY_FIGURES.split(), lambda device=None: 0),
        "is_available": lambda: os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") or kind != "cuda",
        "is_initialized": lambda: Selection.is_set,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "_is_in_bad_fork": lambda: False,
        "device_count": lambda: count,
        "current_device": lambda: selection.index,
        "set_device": set_device,
        "device": _SelectedDevice,
        "device_of": lambda tensor: _SelectedDevice(tensor.get_device()),
        "can_device_access_peer": lambda device, peer_device: _index_of(device) != _index_of(peer_device),
        "get_device_name": lambda device=None: _NAME,
        "get_device_capability": lambda device=None: _CAPABILITY,
        "get_device_properties": lambda device=None: properties,
        "mem_get_info": lambda device=None: (size_bytes, size_bytes),
        "memory_stats": lambda device=None: collections.defaultdict(int),
        "memory_summary": lambda *arguments, **keywords: "",
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        "Stream": Stream,
        "Event": Event,
        "stream": streams.using,
        "StreamContext": streams.using,
        "current_stream": streams.current_stream,
        "default_stream": lambda device=None: streams.default,
        "set_stream": streams.set_stream,
        "synchronize": _synchronize,
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "initial_seed": generator.initial_seed,
        "get_rng_state": generator.get_state,
        "set_rng_state": generator.set_state,
        "get_rng_state_all": lambda: [generator.get_state()] * count,
        "set_rng_state_all": lambda states: generator.set_state(states[selection.index]),
        "default_generators": (generator,) * count,
        "make_graphed_callables": log.refusing("a captured graph"),
        "_compile_kernel": log.refusing(_KERNELS),
    }


def install(count: int) -> None:
    """`count` is how many devices a node has. All that a rank names have the same streams and memory."""
    npu = types.ModuleType("torch.npu")
    vars(npu).update(_module_functions("npu", count), NPUGraph=log.refusing("a captured graph"), amp=torch.cuda.amp)
    vars(npu).update(dict.fromkeys(("set_compile_mode", "set_option"), _nothing), config=types.SimpleNamespace())
    # With a back end under this name, PyTorch can read "npu:0", and a device that is only a number.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu", npu)
    functions = _module_functions("cuda", count)
    vars(torch.cuda).update(functions)
    for module in (torch.cuda.memory, torch.cuda.random, torch.cuda.streams):  # where PyTorch defines them
        vars(module).update({name: functions[name] for name in functions.keys() & vars(module).keys()})
    for graph_class in (torch.cuda.CUDAGraph, torch.cuda.graph):
        graph_class.__new__ = log.refusing("a CUDA graph")
    torch.cuda.jiterator._create_jit_fn = log.refusing(_KERNELS)
    torch.Stream, torch.Event = Stream, Event
    _install_accelerator()
    _install_autocast()
    _install_profilers()
    # The CPU has only two of the device's kernels for attention, and a script may have turned both off.
    torch._C._set_sdp_use_math = _nothing
    sys.meta_path.insert(0, _Finder(npu))
    for name in _REFUSED_CALLS.keys() & sys.modules.keys():
        _refuse_calls(sys.modules[name])


def _install_accelerator() -> None:
    def delegate(name: str) -> Callable[..., Any]:
        return lambda *arguments, **keywords: getattr(getattr(torch, selection.kind), name)(*arguments, **keywords)

    same = "is_available device_count current_stream set_stream synchronize empty_cache memory_stats"
    names = {name: name for name in f"{same} reset_peak_memory_stats {_MEMORY_FIGURES}".split()}
    names |= {"current_device_index": "current_device", "current_device_idx": "current_device"}
    names |= {"set_device_index": "set_device", "set_device_idx": "set_device", "device_index": "device"}
    vars(torch.accelerator).update({theirs: delegate(ours) for theirs, ours in names.items()})
    torch._C._accelerator_getAccelerator = torch._C._get_accelerator = lambda: torch.device(selection.kind)


def _install_autocast() -> None:
    """The device's autocast is the CPU's, with the device's default type."""
    start = torch.autocast.__init__

    def start_on_cpu(self: Any, device_type: str, dtype: Any = None, *arguments: Any, **keywords: Any) -> None:
        if device_type in ("cuda", "npu"):
            device_type, dtype = "cpu", dtype or torch.float16
        start(self, device_type, dtype, *arguments, **keywords)

    def of_cpu(ask: Callable[[str], Any]) -> Callable[[str], Any]:
        return functools.wraps(ask)(
            lambda device_type="cuda": ask("cpu" if device_type in ("cuda", "npu") else device_type)
        )

    torch.autocast.__init__ = start_on_cpu
    torch.get_autocast_gpu_dtype = functools.partial(torch.get_autocast_dtype, "cpu")
    torch.is_autocast_enabled, torch.get_autocast_dtype = map(
        of_cpu, (torch.is_autocast_enabled, torch.get_autocast_dtype)
    )


def _install_profilers() -> None:
    """Marks for NVIDIA's tools do nothing, and PyTorch's profiler sees the CPU alone."""
    torch.cuda.nvtx._nvtx = types.SimpleNamespace(
        **dict.fromkeys(("rangePushA", "rangePop", "markA", "rangeStartA", "rangeEnd"), _nothing)
    )
    runtime = types.SimpleNamespace(cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0)
    torch.cuda.cudart = lambda: runtime
    torch.cuda.profiler.start = torch.cuda.profiler.stop = _nothing
    start = torch.autograd.profiler.profile.__init__

    def start_on_cpu(self: Any, *arguments: Any, **keywords: Any) -> None:
        keywords.pop("use_cuda", None)
        start(self, *arguments, **keywords | {"use_cpu": True, "use_device": None})

    torch.autograd.profiler.profile.__init__ = start_on_cpu


def _refuse_calls(module: types.ModuleType) -> None:
    for path, what in _REFUSED_CALLS[module.__name__].items():
        *owners, name = path.split(".")
        setattr(functools.reduce(getattr, owners, module), name, log.refusing(what))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Supplies `torch_npu`, and takes over the calls of `_REFUSED_CALLS` as their modules are imported."""

    def __init__(self, npu: types.ModuleType) -> None:
        self._npu = npu

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name in _REFUSED_CALLS and (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            spec.loader = _RefusingLoader(name, str(spec.origin))
            return spec
        # A library that looks for it would take every script for one that is written for Ascend.
        if name in ("torch_npu", "torch_npu.contrib") and is_users(next(_importers())):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        def missing(name: str) -> Any:
            if name.startswith("npu_"):
                return log.refusing(f"{_KERNELS} (torch_npu.{name})")
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        Selection.kind = "npu"
        vars(module).update(npu=self._npu, transfer_to_npu=None, __getattr__=missing)
        sys.modules["torch_npu.npu"], sys.modules["torch_npu.npu.amp"] = self._npu, self._npu.amp


class _RefusingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        with contextlib.suppress(AttributeError):  # another version, without that call
            _refuse_calls(module)


def _importers() -> Iterator[str]:
    """The files of the running frames, from the one that has asked for a module on."""
    frame: types.FrameType | None = sys._getframe(2)
    while frame:
        if not frame.f_code.co_filename.startswith("<frozen"):
            yield frame.f_code.co_filename
        frame = frame.f_back
