"""Saves the Python state that an executor can reach, tells whether it has changed, and puts it back.

Every trial starts on a new cluster, whose windows are zeros. An epoch that the executor counts on the host must start
again with them, or correct code would seem to hang.
"""

import ast
import collections
import contextlib
import functools
import itertools
import operator
import random
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .executor import Executor

_MOST_OBJECTS = 100_000
_MOST_ARRAY_BYTES = 2**24
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
#: Libraries may come from another environment too, through `PYTHONPATH` or a `.pth` file.
_INSTALLED_IN = frozenset(("site-packages", "dist-packages"))
#: Their state is that of the run itself, so putting it back would hang the run.
_OWN_PACKAGES = (__name__.partition(".")[0], "trio")
_IMMUTABLE = frozenset((int, float, str, bytes, bool, type(None)))
_UNSET = object()


class PythonState:
    """Follows closures, defaults, containers, and the globals and attributes of the user's own modules and classes."""

    def __init__(self, executor: Executor, params: Iterable[object]) -> None:
        self._home = getattr(executor.body, "__module__", None)
        self._undo: list[Callable[[], object]] = []
        #: An `itertools.count` cannot be wound back, so whatever holds one is given another with the same arguments.
        self._counters: dict[object, list[Any]] = {}
        self._new_counters: dict[object, object] = {}
        #: How to read each piece of state, and what that gave at first.
        self._readings: list[tuple[Callable[[], list[Any]], list[Any]]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        #: False if it has met something that can change unseen.
        self.is_whole = True
        seen: dict[int, object] = {}
        waiting = collections.deque[object]([executor, *params])
        while waiting and len(seen) < _MOST_OBJECTS:
            value = waiting.popleft()
            if id(value) not in seen:
                seen[id(value)] = value
                waiting.extend(each for each in self._save(value) if type(each) not in _IMMUTABLE)
        self.is_whole &= not waiting
        #: About how many values `has_changed` compares.
        self.size = sum(len(saved) for _, saved in self._readings) + sum(saved.size for _, saved in self._arrays)

    def has_changed(self) -> bool:
        if any(_differ(read(), saved) for read, saved in self._readings):
            return True
        return any(array.tobytes() != saved.tobytes() for array, saved in self._arrays)

    def restore(self) -> None:
        self._new_counters = {old: itertools.count(*arguments) for old, arguments in self._counters.items()}
        for undo in self._undo:
            undo()
        for array, saved in self._arrays:
            np.copyto(array, saved)

    def _watch(self, read: Callable[[], list[Any]]) -> None:
        self._readings.append((read, read()))

    def _save(self, value: Any) -> Iterator[object]:
        """Arrange to put back one object's own state, and yield what it refers to."""
        if isinstance(value, Iterator | random.Random | np.random.Generator):
            self.is_whole = False
        if isinstance(value, dict | list | set | collections.deque | bytearray):
            yield from self._save_container(value)
        elif isinstance(value, tuple | frozenset):
            yield from value
        elif isinstance(value, np.ndarray):
            self._save_array(value)
        elif isinstance(value, itertools.count):
            with contextlib.suppress(ValueError):
                self._counters[value] = ast.literal_eval(f"[{repr(value).removeprefix('count(')[:-1]}]")
        elif isinstance(value, types.CellType):
            yield from self._save_attributes(value, ["cell_contents"])
        elif isinstance(value, types.FunctionType):
            yield from self._save_function(value)
        else:
            yield from self._unwrap(value)
        if isinstance(value, types.ModuleType):
            if self._is_users(value.__name__):
                yield from self._save_attributes(value, [name for name in vars(value) if not name.startswith("__")])
        elif isinstance(value, type):
            yield from self._save_class(value)
        elif isinstance(value, types.SimpleNamespace) or self._is_users(type(value).__module__):
            slots = [
                name
                for base in type(value).__mro__
                for name, each in vars(base).items()
                if isinstance(each, types.MemberDescriptorType)
            ]
            yield from (type(value), getattr(value, "__dict__", None), *self._save_attributes(value, slots))

    def _unwrap(self, value: Any) -> Iterable[object]:
        if isinstance(value, Executor):
            return [value.body]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, functools._lru_cache_wrapper) and self._is_users(value.__wrapped__.__module__):
            if not value.cache_info().currsize:
                self._undo.append(value.cache_clear)
            return [value.__wrapped__]
        return []

    def _save_container(self, container: Any) -> Iterable[object]:
        if len(container) > _MOST_OBJECTS:
            self.is_whole = False
            return []
        saved = _contents(container)
        self._readings.append((functools.partial(_contents, container), saved))

        def undo() -> None:
            wanted = [self._renewed(each) for each in saved]
            if _differ(wanted, _contents(container)):
                container.clear()
                if isinstance(container, dict):
                    for key, each in zip(wanted[::2], wanted[1::2], strict=True):
                        container[key] = each
                else:
                    (container.update if isinstance(container, set) else container.extend)(wanted)

        self._undo.append(undo)
        return saved

    def _save_array(self, array: np.ndarray) -> None:
        if array.nbytes > _MOST_ARRAY_BYTES:
            self.is_whole = False
        elif array.flags.writeable:
            self._arrays.append((array, array.copy()))

    def _save_function(self, function: types.FunctionType) -> Iterator[object]:
        yield getattr(function, "__wrapped__", None)
        if self._is_users(function.__globals__.get("__name__")):
            yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
            # Only the globals that it names: the rest of the module is not the executor's to change.
            names = function.__globals__
            saved = {name: names.get(name, _UNSET) for name in _names_in(function.__code__)}
            self._watch(lambda: [names.get(name, _UNSET) for name in saved])
            self.is_whole &= "random" not in saved

            def undo() -> None:
                for name, each in saved.items():
                    if each is _UNSET:
                        names.pop(name, None)
                    else:
                        names[name] = self._renewed(each)

            self._undo.append(undo)
            yield from saved.values()

    def _save_class(self, cls: type) -> Iterator[object]:
        if self._is_users(cls.__module__):
            plain = [
                name for name, each in vars(cls).items() if not (name.startswith("__") or hasattr(each, "__get__"))
            ]
            self._save_attributes(cls, plain)
            yield from (*cls.__bases__, *vars(cls).values())

    def _save_attributes(self, owner: object, names: Iterable[str]) -> Iterable[object]:
        saved: dict[str, object] = {}
        for name in names:
            with contextlib.suppress(AttributeError, ValueError):  # an empty slot or cell
                saved[name] = getattr(owner, name)
        self._watch(lambda: [getattr(owner, name, _UNSET) for name in saved])

        def undo() -> None:
            for name, each in saved.items():
                if getattr(owner, name, _UNSET) is not (wanted := self._renewed(each)):
                    with contextlib.suppress(AttributeError):  # read-only
                        setattr(owner, name, wanted)

        self._undo.append(undo)
        return saved.values()

    def _renewed(self, value: object) -> object:
        return self._new_counters.get(value, value) if type(value) is itertools.count else value

    def _is_users(self, module_name: str | None) -> bool:
        """Whether a module is the executor's own, or else neither Rankloom's, Python's nor an installed library's."""
        package = str(module_name).partition(".")[0]
        if package in _OWN_PACKAGES:
            return False
        if package == str(self._home).partition(".")[0]:
            return True
        file = getattr(sys.modules.get(str(module_name)), "__file__", None) or ""
        is_installed = file.startswith(_LIBRARY_FOLDERS) or not _INSTALLED_IN.isdisjoint(Path(file).parts)
        return package not in sys.stdlib_module_names and not is_installed


def _differ(values: list[Any], others: list[Any]) -> bool:
    return len(values) != len(others) or any(map(operator.is_not, values, others))


def _contents(container: Any) -> list[Any]:
    """For a dict, its keys and values in turn."""
    return list(itertools.chain.from_iterable(container.items()) if isinstance(container, dict) else container)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
