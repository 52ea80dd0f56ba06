"""Reads and names a group's members."""

import itertools
from collections.abc import Iterable
from typing import Any

from ...checks.wording import ranks_phrase
from ...devices.errors import UsageError


def members_of(ranks: Iterable[int] | None, size: int) -> tuple[int, ...]:
    """A group's ranks, in rising order. None is every rank."""
    if ranks is None:
        return tuple(range(size))
    given = list(itertools.islice(ranks, size + 1)) if isinstance(ranks, Iterable) else []
    if not given:
        raise UsageError(f"a group takes a list of ranks, with at least one, not {ranks!r}")
    for rank in given:
        if not hasattr(rank, "__index__") or not 0 <= rank < size:
            raise UsageError(f"there is no rank {rank!r} among {size}")
    members = tuple(sorted(map(int, given)))
    for rank, following in itertools.pairwise(members):
        if rank == following:
            raise UsageError(f"rank {rank} is in the group twice")
    return members


def require_tag(tag: object) -> None:
    try:
        hash(tag)
    except TypeError:
        raise UsageError(f"a tag is a number or text, not {tag!r}") from None


def title_of(members: tuple[int, ...], name: str | None) -> str:
    if not isinstance(name, str | int | None):
        raise UsageError(f"a group's name is text, not {name!r}")
    ranks = ranks_phrase(members).partition(" ")[2]
    return f"group {name!r} ({ranks})" if name is not None else f"group [{ranks}]"


def member_number(what: str, number: Any, members: tuple[int, ...], title: str) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or not 0 <= number < len(members):
        is_rank = type(number) is int and number in members
        hint = f"; rank {number} is its member {members.index(number)}" if is_rank else ""
        raise UsageError(f"{what} is a number in {title}, from 0 to {len(members) - 1}, not {number!r}{hint}")
    return int(number)
