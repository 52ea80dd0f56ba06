"""The decorators for compiled code.

Compiled code allocates nothing: Python hands it every array. That lets Numba leave out reference counting, which
would otherwise cost more than the work itself.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir

from .compile_cache import CompileCache

Function = TypeVar("Function", bound=Callable[..., Any])

#: Without the GIL, another thread can act on Ctrl-C.
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code between processes if there is a place to."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    assert not function.__closure__, "the cache's key leaves out a closure's values"
    dispatcher._cache = CompileCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def apart(function: Function) -> Function:
    """Like `inline`, for a function that is large or seldom called."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, records: Any, index: Any) -> Any:
    """`prefetch(records, index)` starts to load a record that will soon be needed. The index need not be in range.

    Tasks are stored a rank after another and run in turns, a pattern that processors do not foresee.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(records)(context, builder, arguments[0]).data
        address, number = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = numba.core.cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, into every cache, as data

    return numba.void(records, numba.int64), emit


@inline
def prefetch_task(rows: Any, steps: Any, order: Any, place: int) -> None:
    """For a loop that is at `place` in `order`."""
    if place + 32 < len(order):
        prefetch(rows, order[place + 32])
        prefetch(steps, order[place + 32])


class _FirstCompile(numba.core.event.Listener):  # type: ignore[misc]
    """Explains the one long pause, which is for the timeline's loop. No other kernel takes more than some seconds."""

    quiet = False

    def on_start(self, event: Any) -> None:
        function = event.data["dispatcher"].py_func
        is_the_loop = (function.__module__, function.__name__) == (f"{__package__}.engine.loop", "advance")
        if is_the_loop and not _FirstCompile.quiet:
            compile_quietly()
            print(
                "rankloom: compiling for first use, which takes about half a minute; later runs reuse it",
                file=sys.stderr,
            )

    def on_end(self, event: Any) -> None:
        pass


def compile_quietly() -> None:
    _FirstCompile.quiet = True


numba.core.event.register("numba:compile", _FirstCompile())
