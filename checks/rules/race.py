"""race: two tasks touch the same bytes, one writes, and nothing orders them."""

from collections.abc import Hashable
from typing import Any

import msgspec

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.table.kinds import REDUCES, Kind
from ...scheduler.table.rows import Mode
from ..causes import MOST_FINDINGS, in_order, origin, stream_phrase, with_remainder
from ..memory.cells import Cells
from ..memory.conflicts import Why
from ..memory.races import Race, Races
from ..order.folded import folded_call_at
from ..wording import counted
from .race_fence import missing_fence
from .race_mailbox import mailbox_race, put_help
from .race_stale_flag import stale_flag_notes

_MOST_RELATED = 3
_PREFERRED = Why.STALE, Why.CONFLICT, Why.UNSEEN, Why.BORROWED


def races(execution: Execution, cells: Cells, found: Races) -> list[Finding]:
    """One finding for each cause. Races that share a line are taken to share a cause."""

    def lines(race: Race) -> tuple[Hashable, ...]:
        if race.why != Why.BORROWED:
            return tuple(sorted({origin(execution, task) for task in race.tasks}, key=str))
        boundary, task = race.boundary_and_access(execution)
        unforked = execution.rank(boundary) == execution.rank(task)
        return origin(execution, task), *([("unforked", execution.name(task)[1])] if unforked else [])

    def preference(race: Race) -> tuple[bool, int, bool]:
        is_folded = any(folded_call_at(execution, task) for task in race.tasks)
        # A race across launches shows best what goes wrong, because it says which task was meant to come first.
        return is_folded, _PREFERRED.index(race.why), len({execution.launch_number(task) for task in race.tasks}) == 1

    by_lines: dict[tuple[Hashable, ...], list[Race]] = {}
    for race in sorted(in_order(execution, found.races), key=preference):
        by_lines.setdefault(lines(race), []).append(race)
    causes: list[tuple[set[Hashable], list[list[Race]]]] = []
    for key, group in by_lines.items():
        cause = next((cause for cause in causes if cause[0].intersection(key)), None)
        if cause is None:
            causes.append(cause := (set(), []))
        cause[0].update(key)
        cause[1].append(group)
    return with_remainder(
        [_describe_cause(execution, cells, found, groups) for _, groups in causes[:MOST_FINDINGS]], len(causes)
    )


def _describe_cause(execution: Execution, cells: Cells, found: Races, groups: list[list[Race]]) -> Finding:
    race, notes = groups[0][0], []
    finding = _describe(execution, cells, found, race)
    if others := len({execution.table.region_at(cells.edges[each.cell]).rank for each in groups[0]}) - 1:
        subject = "two lines race" if race.why != Why.BORROWED else "line races"
        notes.append(f"the same {subject} on {counted(others, 'more rank')}")
    notes += stale_flag_notes(execution, race.tasks)
    related = [group[0] for group in groups[1:] if group[0].why != Why.BORROWED]
    for other in related[:_MOST_RELATED]:
        notes.append("also unordered: " + " and ".join(_brief(execution, task) for task in other.tasks))
    one_rank = len({execution.rank(task) for each in groups[0] for task in each.tasks}) == 1
    return msgspec.structs.replace(finding, notes=notes, culprit=finding.culprit if one_rank else None)


def _describe(execution: Execution, cells: Cells, found: Races, race: Race) -> Finding:
    if race.why == Why.UNSEEN:
        return _describe_unseen(execution, cells, found, race)
    if race.why != Why.BORROWED and (words := mailbox_race(execution, *race.tasks)):
        until = race.late + 1 if execution.kind(race.late) == Kind.WAIT_PACKETS else race.late  # the read itself
        return _finding(execution, words[0], [race.late, race.early], holds=[(race.early, until)], help=words[1])
    finding = (_describe_outside_launch if race.why == Why.BORROWED else _describe_conflict)(execution, cells, race)
    for put, other in (race.tasks, race.tasks[::-1]):
        if help := put_help(execution, put, other, int(cells.edges[race.cell])):
            return msgspec.structs.replace(finding, help=help)
    return finding


def _access(cells: Cells, task: int, cell: int) -> tuple[int, int, int]:
    """The first cell, the end and the mode of the task's strongest access to a cell."""
    accesses = cells.accesses[cells.starts[task - cells.first_task] : cells.starts[task - cells.first_task + 1]]
    covering = [access for access in accesses.tolist() if access[0] <= cell < access[1]]
    return max(covering, key=lambda access: access[2] != Mode.READ)  # type: ignore[no-any-return]


def _range(execution: Execution, cells: Cells, first: int, end: int) -> str:
    return execution.table.describe_range(int(cells.edges[first]), int(cells.edges[end] - cells.edges[first]))


def _operation_at(execution: Execution, task: int) -> str | None:
    """In a program, a collective's begin and end stand for its use of the buffers. Returns that collective's name."""
    if execution.kind(task) not in (Kind.BEGIN, Kind.END):
        return folded_call_at(execution, task)
    launch = execution.table.launches[execution.rows[task]["ref"]]
    return None if launch.borrowed else str(launch.operation.name)


def _brief(execution: Execution, task: int) -> str:
    return f"{_operation_at(execution, task) or execution.kind(task).word} at {execution.place(task)}"


def _actor(execution: Execution, task: int, *, by_stream: bool) -> str:
    if operation := _operation_at(execution, task):
        return f"rank {execution.rank(task)}'s {operation}"
    return stream_phrase(execution, task) if by_stream else f"rank {execution.rank(task)}"


def _verb(execution: Execution, task: int, mode: int) -> str:
    if execution.kind(task) == Kind.FREE:
        return "free"
    return "read" if mode == Mode.READ else "reduce into" if execution.kind(task) in REDUCES else "write"


def _finding(execution: Execution, message: str, tasks: list[int], **fields: Any) -> Finding:
    finding = execution.finding("race", message, tasks, **fields)
    refs = [
        msgspec.structs.replace(ref, kind=_operation_at(execution, task) or ref.kind)
        for task, ref in zip(tasks, finding.tasks, strict=True)
    ]
    return msgspec.structs.replace(finding, tasks=refs)


def _describe_conflict(execution: Execution, cells: Cells, race: Race) -> Finding:
    early, late = sorted(
        race.tasks, key=lambda task: (execution.launch_number(task) or 0, execution.kind(task) == Kind.FREE)
    )
    first, end, early_mode = _access(cells, early, race.cell)
    late_first, late_end, late_mode = _access(cells, late, race.cell)
    where = _range(execution, cells, max(first, late_first), min(end, late_end))
    one_rank = execution.rank(early) == execution.rank(late)
    who, whom = (_actor(execution, task, by_stream=one_rank) for task in (late, early))
    does, did = _verb(execution, late, late_mode), _verb(execution, early, early_mode)
    doing = did.replace(" ", "s ") if " " in did else f"{did}s"
    # A group's stream is in no launch, so nothing here says which of the two was meant to come first.
    launches = execution.launch_number(early), execution.launch_number(late)
    if None not in launches and launches[0] != launches[1]:
        message = f"{who} can {does.replace('write', 'overwrite')} {where} while {whom} still {doing} it"
        help = (
            f"nothing that {who} waits for comes after {whom}'s {did.split()[0]}; wait for a signal from {whom} first"
        )
    else:
        message = f"{who} can {does} {where} while {whom} {doing} it"
        help = "record a notify after the one that must come first, and wait for it before the other"
        if does == did == "reduce into":
            help += "; or, if any order will do, give both atomic=True"
            if execution.rows[["op", "element"]][early] != execution.rows[["op", "element"]][late]:
                help += ", one reduction and one type"
    if does == "free":
        help = "the allocator may hand freed memory out at once; make the main stream wait for this use before the free"
    culprit = execution.rank(early) if one_rank else None
    return _finding(execution, message, [late, early], holds=[(early, late)], help=help, culprit=culprit)


def _describe_unseen(execution: Execution, cells: Cells, found: Races, race: Race) -> Finding:
    assert found.visibility
    (write, task), signal = race.tasks, found.visibility.weakest_signal(*race.tasks)
    first, end, _ = _access(cells, write, race.cell)
    one_rank = execution.rank(write) == execution.rank(task)
    who, whom = (_actor(execution, each, by_stream=one_rank) for each in (task, write))
    if execution.kind(task) in (Kind.BEGIN, Kind.END):
        where = _range(execution, cells, first, end)
        does = f"rank {execution.rank(task)}'s launch can end before {whom}'s write to {where}"
    else:
        its_first, its_end, mode = _access(cells, task, race.cell)
        where = _range(execution, cells, max(first, its_first), min(end, its_end))
        does = f"{who} can {_verb(execution, task, mode)} {where} before {whom}'s write"
    why, help = missing_fence(execution, write, signal)
    tasks = list(dict.fromkeys([task, write, *(signal[:2] if signal else ())]))
    return _finding(execution, f"{does} is visible to it; {why}", tasks, help=help)


def _describe_outside_launch(execution: Execution, cells: Cells, race: Race) -> Finding:
    boundary, task = race.boundary_and_access(execution)
    first, end, mode = _access(cells, task, race.cell)
    owner, rank = execution.rank(boundary), execution.rank(task)
    boundary_launch, task_launch = execution.launch_number(boundary) or 0, execution.launch_number(task) or 0
    too_early = (
        boundary_launch <= task_launch if execution.kind(boundary) == Kind.BEGIN else boundary_launch < task_launch
    )
    who = _actor(execution, task, by_stream=rank == owner)
    when = f"before rank {owner} has begun its launch" if too_early else f"after rank {owner}'s launch has ended"
    if not too_early:
        help = f"signal rank {owner} after this task, and have its main stream wait for that"
    elif rank == owner:
        help = "start the sub stream from the main stream, as `with rank.fork(...)` does; activation orders nothing"
    else:
        help = f"wait for a signal from rank {owner} first"
    return _finding(
        execution,
        f"{who} can {_verb(execution, task, mode)} {_range(execution, cells, first, end)} {when}",
        [task, boundary],
        holds=[(boundary, task) if too_early else (task, boundary)],
        help=f"outside a launch, input, output and scratch belong to someone else; {help}",
        culprit=rank if rank == owner else None,
    )
