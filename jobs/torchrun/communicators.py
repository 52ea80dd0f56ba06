"""Faults in how a script sets up its groups and devices. The replay has neither, so they are found in the records."""

import collections
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...checks.wording import ranks_phrase
from ...scheduler.findings import Finding, TaskRef
from .records import Ending, Issue, Line, NewGroup
from .replay import Script

_SAME_ORDER = (
    "PyTorch numbers groups as they are made, so every rank must call `new_group` for every group, "
    "in the same order, even if it is no member"
)
_OWN_DEVICE = 'give each rank a device of its own, as with `torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))`'


class _Made(NamedTuple):
    rank: int
    group: NewGroup


def unmatched_group(script: Script) -> Finding | None:
    """The first group that its members do not all make alike. Whatever they then do in it cannot complete."""
    used = {(each.ranks, each.group) for log in script.logs for each in log if type(each) is Issue}
    by_name = collections.defaultdict[tuple[int, str], list[_Made]](list)
    for rank, log in enumerate(script.logs):
        worlds = 0  # names start again after `destroy_process_group`
        for group in (each for each in log if type(each) is NewGroup):
            if group.name == "default":
                worlds += 1
            by_name[worlds, group.name].append(_Made(rank, group))
    everything = [each for made in by_name.values() for each in made]
    for made in by_name.values():
        if any(group.connects_at_once or (group.ranks, group.name) in used for _, group in made) and (
            finding := _name_taken_twice(script, made) or _member_absent(script, made, everything)
        ):
            return finding
    return None


def _name_taken_twice(script: Script, made: list[_Made]) -> Finding | None:
    first = made[0]
    other = next((each for each in made if each.group.ranks != first.group.ranks), None)
    if other is None:
        return None
    sides = (f"{ranks_phrase(each.group.ranks)} on rank {each.rank}" for each in (first, other))
    message = f"ranks disagree on the members of group {first.group.name!r}: it has {', and '.join(sides)}"
    return Finding("mismatch", message, tasks=[_making(script, each) for each in (first, other)], help=_SAME_ORDER)


def _member_absent(script: Script, made: list[_Made], everything: list[_Made]) -> Finding | None:
    """A member that has failed, or is stuck at an earlier line, is left to the replay's findings."""
    group, present = made[0].group, [each.rank for each in made]
    if len(present) == len(group.ranks):
        return None
    alike = [each for each in everything if each.group.ranks == group.ranks]
    own_names = {each.group.name for each in alike if each.rank == present[0]}
    renamed = {each.rank: each for each in alike if each.group.name not in own_names}
    missing = sorted(set(group.ranks) - set(present))
    absent = [rank for rank in missing if _has_exited(script, rank) or (rank in renamed and group.name != "default")]
    if not absent:
        return None
    rank, help = absent[0], _SAME_ORDER
    if group.name == "default":
        message = f"`init_process_group` is called by {ranks_phrase(present)} and never by {ranks_phrase(absent)}"
        other, help = _exit(script, rank), "it waits for every rank that torchrun has started, so all must call it"
    elif rank in renamed:
        message = (
            f"ranks have made different numbers of groups: that of {ranks_phrase(group.ranks)} is "
            f"{group.name!r} on {ranks_phrase(present)}, and {renamed[rank].group.name!r} on rank {rank}"
        )
        other = _making(script, renamed[rank])
    else:
        message = f"group {group.name!r} is made by {ranks_phrase(present)} and never by {ranks_phrase(absent)}"
        other = _exit(script, rank)
    culprit = rank if len(missing) == 1 and (len(present) > 1 or rank not in renamed) else None
    victims = [] if culprit is None else present
    return Finding("mismatch", message, culprit, victims, tasks=[_making(script, made[0]), other], help=help)


def shared_device(script: Script) -> Finding | None:
    """The first operation to which two ranks bring tensors of one device."""
    first_users: dict[Hashable, tuple[int, Issue]] = {}
    for rank, log in enumerate(script.logs):
        turns = collections.defaultdict[Hashable, Iterator[int]](itertools.count)
        for issue in (each for each in log if type(each) is Issue):
            for call in issue.calls:
                pair = frozenset((rank, issue.ranks[call.member])) if call.name in ("send", "recv") else None
                series = issue.ranks, issue.group, pair
                other, theirs = first_users.setdefault((series, next(turns[series]), issue.device), (rank, issue))
                if issue.device and other != rank:
                    message = (
                        f"ranks {other} and {rank} both use {issue.device} in group {issue.group!r}, "
                        'which NCCL and HCCL refuse ("Duplicate GPU detected")'
                    )
                    both = (other, theirs), (rank, issue)
                    tasks = [_at(script, whose, each.calls[0].name, each.line) for whose, each in both]
                    return Finding("task_failed", message, tasks=tasks, help=_OWN_DEVICE)
    return None


def _has_exited(script: Script, rank: int) -> bool:
    return any(type(each) is Ending and not each.failure for each in script.logs[rank][-1:])


def _making(script: Script, made: _Made) -> TaskRef:
    return _at(script, made.rank, "init" if made.group.name == "default" else "new_group", made.group.line)


def _exit(script: Script, rank: int) -> TaskRef:
    ending = script.logs[rank][-1]
    assert isinstance(ending, Ending)
    return _at(script, rank, "exit", ending.line)


def _at(script: Script, rank: int, kind: str, line: int) -> TaskRef:
    lines = (each for each in script.logs[rank] if type(each) is Line and each.id == line)
    site = script.sites[next((script.places[each.file, each.number] for each in lines), 0)]
    return TaskRef(rank, "host", 0, kind, site.file, site.line, source=site.text)
