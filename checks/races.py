"""race: two tasks touch the same bytes, one writes, and nothing orders them."""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec
import numpy as np

from ..devices.elements import ELEMENT_TYPES
from ..devices.errors import Undecidable
from ..scheduler.execution import Execution
from ..scheduler.findings import Finding
from ..scheduler.rows import NONE, REDUCES, Kind, Mode, Records
from ..scheduler.state import Outcome
from .causes import MOST_CASES, MOST_FINDINGS, in_order, origin, with_remainder
from .cells import Cells
from .conflicts import ENTRY, GROUPS, LOAN, TOTALS, Conflicts, Owners, Why, list_conflicts
from .graph import Graph
from .reach import Answer
from .trespass import operation_pairs
from .wording import counted

_MAX_PAIRS = 2**29
_MOST_RELATED = 3

#: Two tasks, a cell that they share, and a `Why`.
Race = list[int]


class Races(NamedTuple):
    findings: list[Finding]
    #: Two floating-point atomic reduces into the same elements that nothing orders, if there are any.
    unordered_atomics: tuple[int, int] | None


def races(execution: Execution, cells: Cells, graph: Graph, unjoined: Records) -> Races:
    pairs = _conflicts(execution, cells)
    if (inner := operation_pairs(execution, cells)).size:
        pairs = np.hstack((pairs, inner))
    atomic = pairs[3] == Why.ATOMIC
    atomics = pairs[:2, :0]
    if atomic.any():
        floats = [element.code for element in ELEMENT_TYPES if element.is_float]
        atomics = pairs[:2, atomic & np.isin(execution.rows["element"][pairs[1]], floats)]
        atomics, pairs = atomics[:, graph.answers(*atomics, enough=1) == Answer.NO], pairs[:, ~atomic]
    found = pairs[:, graph.answers(pairs[0], pairs[1], enough=MOST_CASES) == Answer.NO]
    # A stream that outlives its launch also touches the launch's memory too late. That is reported already.
    loose = {(execution.stream(task), execution.rank(task)) for task in unjoined[0].tolist()}
    cases = [
        race
        for race in found.T[np.argsort(found[3], kind="stable")[:MOST_CASES]].tolist()
        if race[3] == Why.CONFLICT or not _is_overrun(execution, race, loose)
    ]
    return Races(_report(execution, cells, cases), tuple(atomics[:, 0].tolist()) if atomics.size else None)


def _conflicts(execution: Execution, cells: Cells) -> Records:
    of_region = np.full(len(execution.table.regions), NONE, np.int32)
    by_rank: list[list[int]] = [[NONE] for _ in range(execution.topology.size)]
    for launch in execution.launches:
        if launch.borrowed:
            rank = launch.input.rank
            of_region[[launch.input.region.id, launch.output.region.id, launch.scratch.region.id]] = rank
            by_rank[rank] += [
                t for t in (launch.begin, launch.end) if t != NONE and execution.outcome(t) == Outcome.DONE
            ]
    marks = np.array([*(mark for marks in by_rank for mark in marks), NONE], np.int32)
    room = 4 * len(cells.accesses) + len(cells.edges) + 2
    while room < _MAX_PAIRS:
        next_mark = np.flatnonzero(marks == NONE)[:-1] + 1
        owners = Owners(
            of_region, marks, next_mark, execution.stream_ranks, np.zeros((len(execution.stream_ranks), 2), LOAN)
        )
        totals, pairs = np.zeros(1, TOTALS), np.empty((4, room), np.int32)
        found = Conflicts(totals, pairs, np.zeros(len(cells.edges), GROUPS), np.empty(room, ENTRY))
        list_conflicts(execution.rows, execution.steps, execution.order, cells, owners, found)
        if not totals[0]["full"]:
            return pairs[:, : totals[0]["pairs"]]
        room *= 4
    raise Undecidable(f"more than {_MAX_PAIRS:,} pairs of tasks share memory, too many to check; use fewer ranks")


def _mark_and_access(execution: Execution, race: Race) -> tuple[int, int]:
    return (race[0], race[1]) if execution.kind(race[0]) in (Kind.BEGIN, Kind.END) else (race[1], race[0])


def _is_overrun(execution: Execution, race: Race, loose: set[tuple[int, int]]) -> bool:
    mark, task = _mark_and_access(execution, race)
    own_begin = execution.kind(mark) == Kind.BEGIN and execution.launch_number(mark) == execution.launch_number(task)
    return not own_begin and (execution.stream(task), execution.rank(mark)) in loose


def _report(execution: Execution, cells: Cells, cases: list[Race]) -> list[Finding]:
    """Races that share a line are taken to share a cause."""

    def lines(race: Race) -> tuple[Hashable, ...]:
        if race[3] == Why.CONFLICT:
            return tuple(sorted({origin(execution, task) for task in race[:2]}, key=str))
        mark, task = _mark_and_access(execution, race)
        unforked = execution.rank(mark) == execution.rank(task)
        return origin(execution, task), *([("unforked", execution.name(task)[1])] if unforked else [])

    def preference(race: Race) -> tuple[bool, bool]:
        # A race across launches shows best what goes wrong, because it says which task was meant to come first.
        return race[3] != Why.CONFLICT, len({execution.launch_number(task) for task in race[:2]}) == 1

    by_lines: dict[tuple[Hashable, ...], list[Race]] = {}
    for race in sorted(in_order(execution, cases), key=preference):
        by_lines.setdefault(lines(race), []).append(race)
    causes: list[tuple[set[Hashable], list[list[Race]]]] = []
    for key, group in by_lines.items():
        cause = next((cause for cause in causes if cause[0].intersection(key)), None)
        if cause is None:
            causes.append(cause := (set(), []))
        cause[0].update(key)
        cause[1].append(group)
    return with_remainder(
        [_describe_cause(execution, cells, groups) for _, groups in causes[:MOST_FINDINGS]], len(causes)
    )


def _describe_cause(execution: Execution, cells: Cells, groups: list[list[Race]]) -> Finding:
    race, notes = groups[0][0], []
    finding = (_describe_conflict if race[3] == Why.CONFLICT else _describe_loan)(execution, cells, race)
    if others := len({execution.table.region_at(cells.edges[each[2]]).rank for each in groups[0]}) - 1:
        subject = "two lines race" if race[3] == Why.CONFLICT else "line races"
        notes.append(f"the same {subject} on {counted(others, 'more rank')}")
    related = [group[0] for group in groups[1:] if group[0][3] == Why.CONFLICT]
    for other in related[:_MOST_RELATED]:
        notes.append("also unordered: " + " and ".join(execution.brief(task) for task in other[:2]))
    one_rank = len({execution.rank(task) for each in groups[0] for task in each[:2]}) == 1
    return msgspec.structs.replace(finding, notes=notes, culprit=finding.culprit if one_rank else None)


def _access(cells: Cells, task: int, cell: int) -> tuple[int, int, int]:
    """The first cell, the end and the mode of the task's strongest access to a cell."""
    accesses = cells.accesses[cells.starts[task - cells.first_task] : cells.starts[task - cells.first_task + 1]]
    covering = [access for access in accesses.tolist() if access[0] <= cell < access[1]]
    return max(covering, key=lambda access: access[2] != Mode.READ)  # type: ignore[no-any-return]


def _range(execution: Execution, cells: Cells, first: int, end: int) -> str:
    return execution.table.describe_range(int(cells.edges[first]), int(cells.edges[end] - cells.edges[first]))


def _verb(execution: Execution, task: int, mode: int) -> str:
    return "read" if mode == Mode.READ else "reduce into" if execution.kind(task) in REDUCES else "write"


def _describe_conflict(execution: Execution, cells: Cells, race: Race) -> Finding:
    early, late = sorted(race[:2], key=lambda task: execution.launch_number(task) or 0)
    (first, end, early_mode), (late_first, late_end, late_mode) = (
        _access(cells, task, race[2]) for task in (early, late)
    )
    where = _range(execution, cells, max(first, late_first), min(end, late_end))
    one_rank = execution.rank(early) == execution.rank(late)
    who, whom = (
        f"rank {execution.rank(task)}"
        + (f"'s {execution.table.stream_name(execution.stream(task))}" if one_rank else "")
        for task in (late, early)
    )
    does, did = _verb(execution, late, late_mode), _verb(execution, early, early_mode)
    doing = did.replace(" ", "s ") if " " in did else f"{did}s"
    if execution.launch_number(early) != execution.launch_number(late):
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
    culprit = execution.rank(early) if one_rank else None
    return execution.finding("race", message, [late, early], holds=[(early, late)], help=help, culprit=culprit)


def _describe_loan(execution: Execution, cells: Cells, race: Race) -> Finding:
    mark, task = _mark_and_access(execution, race)
    first, end, mode = _access(cells, task, race[2])
    owner, rank = execution.rank(mark), execution.rank(task)
    mark_launch, task_launch = execution.launch_number(mark) or 0, execution.launch_number(task) or 0
    too_early = (mark_launch, execution.kind(mark) == Kind.END) <= (task_launch, False)
    who = f"rank {rank}" + (f"'s {execution.table.stream_name(execution.stream(task))}" if rank == owner else "")
    when = f"before rank {owner} has begun its launch" if too_early else f"after rank {owner}'s launch has ended"
    if not too_early:
        help = f"signal rank {owner} after this task, and have its main stream wait for that"
    elif rank == owner:
        help = "start the sub stream from the main stream, as `with rank.fork(...)` does; activation orders nothing"
    else:
        help = f"wait for a signal from rank {owner} first"
    return execution.finding(
        "race",
        f"{who} can {_verb(execution, task, mode)} {_range(execution, cells, first, end)} {when}",
        [task, mark],
        holds=[(mark, task) if too_early else (task, mark)],
        help=f"outside a launch, input, output and scratch belong to someone else; {help}",
        culprit=rank if rank == owner else None,
    )
