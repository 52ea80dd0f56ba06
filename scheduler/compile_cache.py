"""Keeps machine code between processes. Whatever goes wrong with it costs a compilation, and nothing else.

Numba's own cache would not do: its key covers one source file only and ignores whether bounds are checked, and it
loads a damaged file as it is.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _imported(path: Path) -> list[Path]:
    """The modules of ours that a module imports. A name that is taken from a package may itself be a module."""
    found = []
    for dots, module, names in _RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8")):
        source = path.parents[len(dots) - 1].joinpath(*module.split("."))
        if source.is_dir():
            found += [source / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names))]
        else:
            found.append(source.with_suffix(".py"))
    return [each for each in found if each.is_file()]


@functools.cache
def _source_hash(path: Path) -> str:
    """A hash of a module, and of every module of ours that it imports, however indirectly."""
    paths = [path]
    for each in paths:
        paths += [module for module in _imported(each) if module not in paths]
    texts = sorted({each.read_bytes() for each in paths})
    return hashlib.sha256(b"".join(texts)).hexdigest()[:16]


class CompileCache:
    """What a Numba dispatcher asks of its cache: one file for each signature of one function, behind a checksum.

    It relies on private parts of Numba. Where a release has changed them, nothing is cached.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        root = os.environ.get("RANKLOOM_CACHE_DIR") or platformdirs.user_cache_dir("rankloom")
        self.cache_path = Path(root, f"{source.stem}-{_source_hash(source)}")
        self._name = function.__name__

    def _file(self, signature: object, codegen: Any) -> Path:
        compiler = sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        key = hashlib.sha256(repr((signature, compiler)).encode())
        return self.cache_path / f"{self._name}-{key.hexdigest()[:16]}"

    def load_overload(self, signature: object, context: Any) -> Any:
        """The compiled function, or None. It leaves Numba's compiler unloaded, which is a third of a warm start."""
        with contextlib.suppress(Exception):
            content = self._file(signature, context.codegen()).read_bytes()
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(pickled).digest():
                numba.core.runtime.rtsys.initialize(context)
                return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(pickled))
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        """A file that is cut short, or that two processes write at once, fails its checksum and is made again."""
        with contextlib.suppress(Exception):
            if not compiled.library.has_dynamic_globals:  # those are addresses in this process
                # Loading an environment imports its module: for some, SciPy. Only their constants are ever read.
                *parts, environments = compiled._reduce()
                pickled = numba.core.serialize.dumps((*parts, [each for each in environments if each.consts]))
                self.cache_path.mkdir(parents=True, exist_ok=True)
                self._file(signature, compiled.codegen).write_bytes(hashlib.sha256(pickled).digest() + pickled)
