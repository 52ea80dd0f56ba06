"""Turns a job, which takes an options object, into functions that take the options as typed keywords."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from .blocking import block_on
from .options import Options

Keywords = ParamSpec("Keywords")
Given = TypeVar("Given", bound=Options)
First = TypeVar("First")
Value = TypeVar("Value")


def _dress(function: Any, name: str, options: Any, doc: str) -> None:
    """Make `help()` and `inspect.signature` show the options."""
    target = inspect.Parameter("target", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    function.__name__ = function.__qualname__ = name
    function.__signature__ = inspect.Signature([target, *inspect.signature(options).parameters.values()])
    lines = [f"{key}: {spec.keyword_help(default)}" for key, (default, spec) in options.specs().items()]
    function.__doc__ = "\n".join([doc, "", *lines])


def with_keywords(
    name: str, job: Callable[[First, Given], Awaitable[Value]], options: Callable[Keywords, Given], doc: str
) -> tuple[
    Callable[Concatenate[First, Keywords], Coroutine[Any, Any, Value]], Callable[Concatenate[First, Keywords], Value]
]:
    """The async function, and its twin for scripts and notebooks."""
    read = cast(type[Given], options).read

    async def call(target: First, *args: Keywords.args, **given: Keywords.kwargs) -> Value:
        if args:
            raise TypeError(f"{name} takes its options by name, as in topology='a3:16'")
        return await job(target, read(given))

    def call_sync(target: First, *args: Keywords.args, **given: Keywords.kwargs) -> Value:
        return block_on(lambda: call(target, *args, **given))

    _dress(call, name, options, doc)
    _dress(call_sync, f"{name}_sync", options, f"`{name}` for code that is not async. {doc}")
    return cast(Any, (call, call_sync))  # type: ignore[no-any-return]
