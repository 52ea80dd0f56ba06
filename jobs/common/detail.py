"""`detail`: whether a run may fold its collectives, which ranks it must leave in full, and when it must start again."""

from collections.abc import Sequence, Set

from ...checks.provenance.prepare import expects
from ...ops.executor.launch import Launcher
from ...ops.folding.device_limits import limit_passed
from ...ops.folding.folder import Folder
from ...ops.folding.restrictions import Restrictions
from ...ops.folding.summary import Folded
from ...scheduler.execution import Execution
from ...scheduler.faults.specs import parse_fault
from ...scheduler.findings import Finding, Replay
from ...scheduler.table.kinds import Kind
from .cases import Case
from .coverage import Coverage

#: Up to so many ranks, a finding of a folded run is found again in full, and `auto` follows a replay in full.
MOST_RANKS_UNFOLDED = 256


def attach_folder(launcher: Launcher, case: Case, replay: Replay, restrictions: Restrictions) -> None:
    """A seed jitters every task, which a folded collective has not got, so `auto` then folds nothing."""
    if case.detail == "full" or (case.detail == "auto" and replay.seed):
        return
    launcher.cluster.timeline.folds.may_repeat = not replay.holds
    always, unfolded = case.detail == "folded", named_ranks(replay) | case.unfolded
    launcher.folder = Folder(launcher, replay, always=always, unfolded=unfolded, restrictions=restrictions)


def named_ranks(replay: Replay) -> set[int]:
    """The ranks of its faults, and of the tasks that it holds back."""
    named = {rank for pair in replay.holds for rank, _, _ in pair}
    for fault in map(parse_fault, replay.faults):
        named.update(getattr(fault, key) for key in ("rank", "src", "dst") if hasattr(fault, key))
    return named


def found_in_full(findings: list[Finding], unfolded: Set[int]) -> list[Finding]:
    """Without other ranks' races. A folded collective uses all of its buffers, so its race may be none in full."""
    return [each for each in findings if each.kind != "race" or any(task.rank in unfolded for task in each.tasks[:2])]


def why_in_full(execution: Execution) -> str | None:
    """What a run that has folded cannot have judged."""
    if not execution.table.folded:
        return None
    if len(expects(execution)):
        return "rank.expect follows the data through every task"
    if limit := limit_passed(execution):
        return f"in full a device may need more than its {limit}"
    if 0 < (timeout_ps := execution.timeline.clock["timeout_ps"]) <= execution.end_ps - execution.started_ps:
        steps = execution.steps[execution.rows["kind"] == Kind.FOLDED]
        if (steps["end_ps"] - steps["start_ps"] >= timeout_ps).any():
            return "a collective lasted so long that a wait inside it might have timed out"
    return None


def coverage_of(folded: Sequence[Folded]) -> Coverage:
    sampled = [each for each in folded if each.judged_ranks < each.ranks]
    left_out = [f"the tasks of {each.algorithm} on all {each.ranks:,} ranks; see the detail option" for each in sampled]
    left_out += [
        f"launches of {each.algorithm} unlike its first two, as a file or clock could make them; see the detail option"
        for each in folded
        if each.assumed_repeatable
    ]
    return Coverage(not_covered=tuple(dict.fromkeys(left_out)))
