"""The exceptions that mean "the caller is at fault". A broken program gives findings instead."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input, or a call that can never be right. The command line exits with 2."""


class Unsupported(UsageError):
    """An executor does not serve this shape: bad input for one run, a skip in a sweep."""


class Undecidable(UsageError):
    """Rankloom cannot judge this program, and says so instead of calling it clean."""


def unknown(what: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `choices`, with the nearest one that is."""
    names = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names) or 'nothing'}"
    return UsageError(f"unknown {what} {name!r}; {hint}")
