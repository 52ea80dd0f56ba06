"""The exceptions that mean "the caller is at fault". A broken program gives findings instead."""

import difflib
import importlib.util
from collections.abc import Iterable

_MOST_CHARACTERS = 200


class UsageError(ValueError):
    """Bad input, or a call that can never be right. The command line exits with 2."""


class Unsupported(UsageError):
    """An executor does not serve this shape: bad input for one run, a skip in a sweep."""


class Undecidable(UsageError):
    """Rankloom cannot judge this program, and says so instead of calling it clean."""


def unknown(what: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `choices`, with the nearest one that is."""
    names, typed = {choice.lower(): choice for choice in choices}, str(name)[:_MOST_CHARACTERS]
    nearest = difflib.get_close_matches(typed.lower(), names, n=1)
    listed = f"choose from {', '.join(names.values())}" if names else "there are none"
    hint = f"did you mean {names[nearest[0]]!r}?" if nearest else listed
    return UsageError(f"unknown {what} {typed if isinstance(name, str) else name!r}; {hint}")


def require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UsageError(f"{what} needs the extra `{extra}`: in a checkout of Rankloom, run pip install '.[{extra}]'")
