"""Readers for options' values. Each takes the Python value or its spelling, so that all interfaces agree."""

import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ...devices.errors import UsageError
from ...devices.units import TRUTHS, parse_size

Value = TypeVar("Value")
_MAX_LIST, _MAX_CHOICES = 4096, 100_000
_CHOICE = re.compile(r",\s*(?:\[([^][]*)\]\s*(?=,|$)|([^,]*))")


def named(name: str, read: Callable[[Any], Value], value: Any) -> Value | None:
    """`read(value)`, with the option's name in a refusal. None stays None."""
    try:
        return None if value is None else read(value)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def whole(least: int = 0, most: int = 2**63 - 1) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        try:
            if isinstance(value, bool):
                raise TypeError
            plain = not isinstance(value, str) or value.strip().lstrip("-").isdigit()
            number = (int if isinstance(value, str) else operator.index)(value) if plain else parse_size(value)
        except (TypeError, ValueError):
            raise UsageError(f"expected a whole number, not {value!r}") from None
        if not least <= number <= most:
            raise UsageError(f"must be from {least:,} to {most:,}, not {number:,}")
        return number

    return read


def size(value: Any) -> int:
    """Bytes, or text such as 16MiB."""
    return parse_size(value) if isinstance(value, str) else whole()(value)


def real(value: Any) -> float:
    try:
        if isinstance(value, bool) or not math.isfinite(number := float(value)):
            raise TypeError
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"expected a number, not {value!r}") from None
    return number


def seconds(value: Any) -> float:
    if (number := real(value)) <= 0:
        raise UsageError(f"must be more than 0, not {value}")
    return number


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"expected a file's path, not {value!r}")
    return os.fsdecode(value)


def truth(value: Any) -> bool:
    if str(value).lower() in TRUTHS or (type(value) is int and value in (0, 1)):
        return TRUTHS.get(str(value).lower(), bool(value))
    raise UsageError(f"expected true or false, not {value!r}")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"expected text, not {value!r}")
    return value.strip()


def anything(value: Any) -> Any:
    """For a value that the layer which uses it validates."""
    return value


def word_or(word: str, read: Callable[[Any], Value]) -> Callable[[Any], Value | str]:
    return lambda value: word if isinstance(value, str) and value.strip().lower() == word else read(value)


def several(read: Callable[[Any], Value]) -> Callable[[Any], tuple[Value, ...]]:
    """One value, a list, or text such as `2,4,8` or `2..32`."""

    def read_all(given: Any) -> tuple[Value, ...]:
        values: list[Value] = []
        if isinstance(given, str) and re.search(r"\d,0\d\d\b", given):
            raise UsageError(f"a comma separates values, so write {given[:40]!r} without separators of thousands")
        for item in given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]:
            first, dots, last = item.partition("..") if isinstance(item, str) else (item, "", "")
            items = range(whole()(first), whole()(last) + 1) if dots else [item]
            if not items or len(values) + len(items[: _MAX_LIST + 1]) > _MAX_LIST:
                raise UsageError(f"expected from 1 to {_MAX_LIST:,} values, rising, not {item!r}")
            values += map(read, items)
        if not values:
            raise UsageError("expected at least one value")
        return tuple(values)

    return read_all


def pairs(given: Any) -> dict[str, Any]:
    """A mapping, or a list of `key=value`."""
    if isinstance(given, Mapping):
        return {text(key): value for key, value in given.items()}
    items = [text(item).partition("=") for item in listed(given)]
    for key, equals, _ in items:
        if not equals:
            raise UsageError(f"expected key=value, not {key!r}")
    return {key.strip().replace("-", "_"): value.strip() for key, _, value in items}


def choices(key: str, value: Any) -> list[Any]:
    """Text is cut at commas that are not in brackets, and a list or range gives its items. The rest is one value."""
    if isinstance(value, str):
        value = list(dict.fromkeys((match[1] or match[2] or "").strip() for match in _CHOICE.finditer(f",{value}")))
    if not isinstance(value, list | tuple | range):
        return [value]
    if not 1 <= len(value[: _MAX_CHOICES + 1]) <= _MAX_CHOICES:
        raise UsageError(f"parameter {key} needs from 1 to {_MAX_CHOICES:,} values")
    return list(value)


def listed(given: Any) -> tuple[Any, ...]:
    """A list, or one item on its own."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
