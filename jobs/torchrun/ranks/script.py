"""Runs the script as one rank, as `python script.py` would."""

import ast
import atexit
import contextlib
import gc
import importlib
import io
import itertools
import os
import random
import re
import runpy
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import NoReturn

import numpy as np
import torch

from ..payloads import Payloads
from ..records import Ending, Plan
from . import autograd, backend, batch_norm, children, classes, device, operators, tensors
from .log import is_ours, log

#: Libraries that are slow to import, and that read nothing of their rank as they are imported.
_SHAREABLE = ("torch", "torchvision", "numpy", "transformers", "accelerate")
#: A script that imports no more than these, and builds no model, never loads PyTorch's compiler.
_LIGHT = {"torch", "torch.distributed", "numpy", *sys.stdlib_module_names}
#: What the CPU build says where a script reaches past the simulated device. That is no fault of the script's.
_NEEDS_CUDA = re.compile(
    r"not compiled with CUDA|not linked with support for cuda|without ATen_cuda|has no attribute '_cuda_"
    r"|'torch._C' has no attribute '_(scatter|gather|broadcast|nccl)"
    r"|dummy base class|from the '(CUDA|npu)' backend|PrivateUse1Hooks|No module named '(triton|cupy|flash_attn)'"
    r"|compiled without CUDA|nvidia-ml-py|No module named 'torch_npu\.|from 'torch_npu"
    r"|('DeviceProperties' object|module 'torch[._]npu[.\w]*') has no attribute"
)


def prepare(plan: Plan) -> None:
    """Do once, before the fork, what is the same on every rank."""
    sys.argv = [plan.script, *plan.arguments]
    sys.path.insert(0, str(Path.cwd() if plan.is_module else Path(plan.script).resolve().parent))
    originals = dict(vars(torch))
    device.install(plan.ranks_per_node)
    tensors.install()
    autograd.install()
    batch_norm.install()
    children.install()
    classes.install()
    backend.install(plan.store)
    _keep_scriptable(originals)
    for name in _worth_importing(plan):
        with contextlib.suppress(Exception):  # each rank will meet it again, at the script's own line
            importlib.import_module(name.partition(":")[0])
            if ":" in name:
                getattr(sys.modules[name.partition(":")[0]], name.partition(":")[2])


def _keep_scriptable(originals: dict[str, object]) -> None:
    """TorchScript knows its operators by identity, so it must learn of the functions that now stand in for them."""
    builtins = torch.jit._builtins
    for name, original in originals.items():
        if (current := getattr(torch, name)) is not original and (operator := builtins._find_builtin(original)):
            builtins._register_builtin(current, operator)


def _worth_importing(plan: Plan) -> list[str]:
    """Modules, and `module:name` for what a lazy module loads only when it is asked for.

    Other libraries than PyTorch count only at the script's very start: after that it may have set their variables.
    """
    try:
        tree = ast.parse(Path(plan.script).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ["torch._dynamo"]
    leading = itertools.takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom | ast.Expr), tree.body)
    first = [name for node in leading for name in _imported(node) if _package(name) in _SHAREABLE]
    anywhere = [name for node in ast.walk(tree) for name in _imported(node)]
    builds_model = any(isinstance(node, ast.Attribute) and node.attr in ("nn", "optim") for node in ast.walk(tree))
    is_light = not builds_model and all(name.partition(":")[0] in _LIGHT for name in anywhere)
    return [*([] if is_light else ["torch._dynamo"]), *first, *(name for name in anywhere if _package(name) == "torch")]


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}:{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _package(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def run(plan: Plan, rank: int, connection: Connection) -> NoReturn:
    status = 1
    try:
        os.environ.update(plan.environments[rank])
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # whole lines, so that ranks do not write into each other's
                stream.reconfigure(line_buffering=True, write_through=False)
        _seed(plan.seed, rank)
        node = rank // plan.ranks_per_node
        log.connect(rank, len(plan.environments), node, connection, Payloads(plan.payloads[rank]))
        with operators.recording():
            ending = _execute(plan)
            children.require_no_ranks()
            _finalize()
        log.end(ending)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _seed(seed: int, rank: int) -> None:
    """Real processes start with different generators. These do too, but with the same ones in every run."""
    for_python, for_numpy, for_torch = np.random.SeedSequence([seed, rank]).generate_state(3).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)
    torch.manual_seed(for_torch)


def _execute(plan: Plan) -> Ending:
    module = sys.modules["__main__"] = type(sys)("__main__")
    try:
        if plan.is_module:
            runpy._run_module_as_main(plan.script)  # type: ignore[attr-defined]
        else:
            path = module.__file__ = str(Path(plan.script).absolute())
            exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except SystemExit as error:
        failure = None if error.code in (None, 0) else f"called sys.exit({error.code!r})"
        return Ending(_line_of(error), failure, failure and _traceback(error))
    except BaseException as error:
        if _NEEDS_CUDA.search(str(error)):
            log.refuse(f"a call that needs a real device ({str(error).splitlines()[0][:120]})", _line_of(error))
        failure = ": ".join([f"raised {type(error).__name__}", *str(error).strip().splitlines()[:1]])
        return Ending(_line_of(error), failure, _traceback(error))
    return Ending(log.last_line)


def _line_of(error: BaseException) -> int:
    frames: list[tuple[FrameType, int]] = list(traceback.walk_tb(error.__traceback__))
    return log.line_among(reversed(frames))


def _traceback(error: BaseException) -> str:
    """Without Rankloom's own frames."""
    whole = traceback.TracebackException.from_exception(error)
    whole.stack[:] = [frame for frame in whole.stack if not is_ours(frame.filename)]
    return "".join(whole.format()).rstrip()


def _finalize() -> None:
    """What Python does as it exits, but for freeing every object, which would take longer than most scripts."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    vars(sys.modules["__main__"]).clear()
    for each in gc.get_objects():
        if issubclass(type(each), io.IOBase):
            with contextlib.suppress(Exception):
                each.flush()
