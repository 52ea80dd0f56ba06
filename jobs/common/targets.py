"""From a target's name to its executors."""

import functools
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ...devices.errors import UsageError, unknown
from ...devices.topology import Topology
from ...ops.algorithms import ALGORITHMS, algorithm_named
from ...ops.algorithms.selector import usual_algorithm
from ...ops.collectives.regular import collective_named
from ...ops.collectives.shape import Shape
from ...ops.executor.executor import Executor
from ...ops.formats.documents import Document, ImportOptions
from ...ops.formats.paths import is_trace_prefix, read_document
from ...ops.formats.registry import import_document
from ...ops.fused import FUSED, fused_named
from ...ops.groups.choosing import require_serves
from ...scheduler.faults.specs import Fault
from .auto import fastest, slowing
from .choice import Choice as Choice
from .choice import Target as Target
from .options import ShapeOptions


def find_target(target: Target, options: ShapeOptions) -> list[Executor | Choice]:
    """Usually one. A file can hold several tests, or allow several modes."""
    found = look_up(target, getattr(options, "faults", ()))
    if isinstance(found, Document):
        in_place = options.in_place if isinstance(options.in_place, bool) else None
        algorithms = find_algorithms(options.algorithms or {})
        chosen = ImportOptions(options.collective, options.test, in_place, algorithms=algorithms)
        return list(import_document(found, chosen))
    if not isinstance(found, Executor | Choice):
        hint = "; put @rankloom.executor(...) above it" if callable(found) else ""
        raise UsageError(f"{getattr(found, '__name__', found)!r} is not a target{hint}")
    if options.collective or options.test:
        raise UsageError(f"--collective and --test are for imported files; {found.name} makes its own claim")
    if options.algorithms:
        raise UsageError(f"--algorithm is for Chakra traces, and {found.name} is not one")
    return [found]


def find_algorithms(given: Mapping[str, Any]) -> dict[str, Executor]:
    """What `--algorithm` names, by collective."""
    chosen = {}
    for name, algorithm in given.items():
        collective = str(collective_named(name).name)
        if isinstance(algorithm, str) and "." not in algorithm:
            algorithm = algorithm_named(collective, algorithm.lower().replace("-", "_").removeprefix(f"{collective}/"))
        executor, *others = find_target(algorithm, ShapeOptions())
        if others or not isinstance(executor, Executor):
            raise UsageError(f"--algorithm {name}: {algorithm} is not one algorithm")
        require_serves(executor, collective, executor.ranks or 0)
        chosen[collective] = executor
    return chosen


def look_up(target: Target, faults: Iterable[str | Fault] = ()) -> object:
    """What a name stands for: a Document if it is a file to import."""
    return _by_name(os.fspath(target), faults) if isinstance(target, str | os.PathLike) else target


def is_built_in(name: str) -> bool:
    """Whether a target's name means no file."""
    return name.strip().lower().replace("-", "_") in built_in_names()


def built_in_names() -> list[str]:
    variants = [
        (collective, ["", "/auto", *(f"/{name}" for name in names)]) for collective, names in ALGORITHMS.items()
    ]
    return [*(collective + suffix for collective, suffixes in variants for suffix in suffixes), *FUSED]


def _by_name(name: str, faults: Iterable[str | Fault]) -> object:
    if is_built_in(name):
        return _built_in(name.strip().lower().replace("-", "_"), faults)
    file, _, attribute = name.rpartition(":")
    if name.lower().endswith(".py") or file.lower().endswith(".py"):
        return _from_python(Path(name), None) if name.lower().endswith(".py") else _from_python(Path(file), attribute)
    folder, _, last = name.rpartition("/")
    is_on_disk = os.path.exists(name) or os.path.isdir(folder)  # noqa: PTH110, PTH112 - these never raise
    if "." in last or is_on_disk or is_trace_prefix(name):
        return read_document(name)
    collective, _, algorithm = name.lower().partition("/")
    if collective in ALGORITHMS:
        raise unknown("target", name, [each for each in built_in_names() if each.startswith(f"{collective}/")])
    if having := [each for each in built_in_names() if each.endswith(f"/{name.lower()}")]:
        raise UsageError(f"{name!r} needs its collective: {', '.join(having)}")
    raise unknown("target", name, [each for each in built_in_names() if ("/" in each) == bool(algorithm)])


def _built_in(name: str, faults: Iterable[str | Fault]) -> Executor | Choice:
    collective, _, algorithm = name.partition("/")
    if name in FUSED:
        return fused_named(name)
    if algorithm == "auto":
        slow = slowing(faults)
        return Choice(collective_named(collective), name, functools.partial(fastest, collective, slow), slow)
    if algorithm:
        return algorithm_named(collective, algorithm)

    def usual(topology: Topology, shape: Shape, scratch_bytes: int) -> Executor:
        return usual_algorithm(collective, topology, tuple(range(topology.size)), shape)

    def usual_under(topology: Topology, shape: Shape, protocol: str) -> Executor:
        return usual_algorithm(collective, topology, tuple(range(topology.size)), shape, protocol)

    return Choice(collective_named(collective), name, usual, choose_under=usual_under)


def _from_python(path: Path, name: str | None) -> object:
    module = _import_file(path)
    executors = [key for key, value in vars(module).items() if isinstance(value, Executor)]
    if not name and len(executors) != 1:
        raise UsageError(
            f"say which executor of {path} to take, as {path}:NAME; it has {', '.join(executors) or 'none'}"
        )
    if name and not hasattr(module, name):
        raise unknown(f"executor of {path}", name, executors)
    return getattr(module, name or executors[0])


def _import_file(path: Path) -> ModuleType:
    """Run a file afresh, so that edits count. As for a script, its neighbours can be imported."""
    if not os.path.isfile(path):  # noqa: PTH113 - this one never raises
        raise UsageError(f"cannot read {path}: there is no such file")
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(f"rankloom_target_{path.stem}", None))
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.resolve().parent) not in sys.path:
        sys.path.append(str(path.resolve().parent))
    try:
        linecache.checkcache(str(path))
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)
        ]
        where = f"{path}:{lines[-1]}" if lines else str(path)
        raise UsageError(f"cannot import {where}: {type(error).__name__}: {error}") from error
    return module
