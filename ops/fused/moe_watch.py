"""MegaMoE's own judge: what was covered, whether y is right, and where each rank stood when a run failed."""

import bisect
from dataclasses import dataclass, field

import msgspec
import numpy as np

from ...checks.wording import range_phrase
from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.handles import Flag
from ...scheduler.rows import NONE
from ...scheduler.state import Mark, Outcome
from ...scheduler.stream import Stream
from ..rank import Rank
from .judging import last_launches, wrong_values
from .moe_layer import Layer
from .moe_math import Routing, plain_layer
from .moe_shape import MoeShape

#: Of a row's largest value. The arithmetic is the same on both sides, so this only allows for a BLAS whose order of
#: additions depends on where its operands lie: one step of bf16.
_ALLOWANCE = 2.0**-7


@dataclass
class Progress:
    """One rank in one launch."""

    main: Stream
    launch: int
    routing: Routing | None
    #: Tokens for each rank, and for each local expert once the counts have been exchanged.
    sent: list[int]
    received: list[int] | None = None
    #: The first task of each stage, and its name.
    stages: list[tuple[int, str]] = field(default_factory=list)

    def reach(self, stage: str) -> None:
        self.stages.append((len(self.main.table), stage))


class Watch:
    """One for a run, among its stage's judges."""

    def __init__(self, rank: Rank) -> None:
        self._memory = rank.main.cluster.memory
        self._launches: dict[int, list[Progress]] = {}
        self._last: tuple[MoeShape, Layer]

    @classmethod
    def of(cls, rank: Rank) -> "Watch":
        judges = rank.team.stage.judges
        watch = next((judge for judge in judges if isinstance(judge, cls)), None)
        if watch is None:
            judges.append(watch := cls(rank))
        return watch

    def begin(self, rank: Rank, moe: MoeShape, layer: Layer, routing: Routing, counts: np.ndarray) -> Progress:
        stage, verify = rank.team.stage, self._memory is not None and moe.params.verify
        shape = f"{range_phrase(moe.tokens)} tokens a rank, top {moe.top_k} of {moe.experts} experts"
        stage.note(f"sizes depend on the routing; this covers only {layer.description}: {shape}")
        if verify:
            stage.compared = "y of the last launch is compared with a plain NumPy layer"
        else:
            stage.note("y comes from compute tasks, and only a run with data and verify checks its values")
        sent = counts.reshape(moe.ranks, -1).sum(axis=1).tolist()
        progress = Progress(rank.main, rank.launch, routing if verify else None, sent)
        self._launches.setdefault(rank.main.rank, []).append(progress)
        self._last = moe, layer
        return progress

    def __call__(self, execution: Execution, findings: list[Finding]) -> list[Finding]:
        findings = _damage(execution) or findings or self._wrong_values(execution)
        if findings:
            findings[0] = msgspec.structs.replace(findings[0], notes=[*findings[0].notes, *self._dump(execution)])
        return findings

    def _wrong_values(self, execution: Execution) -> list[Finding]:
        (moe, layer), memory, launches = self._last, self._memory, last_launches(execution, "mega_moe")
        if memory is None or not moe.params.verify or len(launches) != moe.ranks:
            return []
        launches.sort(key=lambda launch: launch.member)
        xs = [memory.array(launch.input).reshape(-1, moe.params.hidden) for launch in launches]
        routings = [routing for launch in launches if (routing := self._launches[launch.input.rank][-1].routing)]
        for launch, plain in zip(
            launches, plain_layer(xs, routings, layer.expert, moe.params.clamp, moe.quantised), strict=True
        ):
            y = memory.array(launch.output)[: plain.size].reshape(plain.shape).astype(np.float32)
            expected = plain.astype(np.float32)
            allowed = _ALLOWANCE * np.abs(expected).max(axis=1, keepdims=True, initial=0, where=np.isfinite(expected))
            with np.errstate(invalid="ignore"):
                wrong = ~((np.abs(y - expected) <= allowed) | (y == expected) | (np.isnan(y) & np.isnan(expected)))
            if wrong.any():
                return [wrong_values(execution, launch, "y", wrong, y, expected, "the plain layer's")]
        return []

    def _dump(self, execution: Execution) -> list[str]:
        flags: dict[int, list[Flag]] = {}
        for _, flag in sorted(execution.table.flags.items()):
            flags.setdefault(flag.rank, []).append(flag)
        lines, stopped = ["mega_moe, by rank:"], {host.rank for host in execution.hosts if host.error}
        for rank, launches in sorted(self._launches.items()):
            task = int(execution.timeline.streams[launches[0].main.id]["task"])
            stages = [(first, name, progress) for progress in launches for first, name in progress.stages]
            place = len(stages) if task == NONE else bisect.bisect_right(stages, task, key=lambda stage: stage[0])
            _, name, progress = stages[max(place - 1, 0)]
            stage = "finished" if task == NONE and rank not in stopped else name if place else "not begun"
            received = "not known yet" if progress.received is None else progress.received
            lines += [
                f"  rank {rank}, launch {progress.launch + 1}, stage: {stage}",
                f"    counts: to each rank {progress.sent}; for each of its experts {received}",
                f"    flags: {_values(execution, flags.get(rank, []))}",
            ]
        return lines


def _values(execution: Execution, flags: list[Flag]) -> str:
    """Each window's flags in order, with a dot for one that is never used."""
    windows: dict[str, list[str]] = {}
    for flag in flags:
        whole = flag.buffer.region.whole()
        if whole.region.name not in windows:
            windows[whole.region.name] = ["."] * len(whole)
        place = (flag.buffer.address - whole.address) // whole.item_bytes
        windows[whole.region.name][place] = str(execution.timeline.signals[flag.id]["value"])
    return "; ".join(f"{name} [{' '.join(values)}]" for name, values in windows.items()) or "none"


def _damage(execution: Execution) -> list[Finding]:
    """All that the operator moves goes into its result, so this needs no data. Whatever else failed, followed."""
    steps = execution.steps[execution.first_task :]
    damaged = execution.first_task + np.flatnonzero(
        (steps["marks"] & Mark.CORRUPT != 0) & (steps["outcome"] == Outcome.DONE)
    )
    return [
        execution.finding(
            "wrong_result",
            f"y depends on a flipped bit, from rank {execution.rank(task)}'s {execution.describe(task)}",
            [task],
            help="the data was damaged on its way",
            culprit=execution.rank(task),
        )
        for task in damaged[:1].tolist()
    ]
