"""What the runtimes of MSCCL XML load, on import and on export. docs/reference/msccl.md gives the sources."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .wiring import block_columns, places_in_runs
from .xml import BUFFERS, RECEIVES, SENDS, USES_DST, USES_SRC, Algo, StepType

#: Offsets are kept in 16 bits.
MAX_CHUNKS = 2**15 - 1
MAX_STEP_CHUNKS = 71
MAX_PEERS_PER_CHANNEL = 32
#: The XML elements that a loader has room for: one GPU's, the root, and an empty one for each other GPU.
MAX_ELEMENTS = 4095
MAX_GPUS = 1024
#: A dependency names its block in a signed byte.
_MAX_DEPID = 127
#: For these, `nchunksperloop`, `minBytes` and `maxBytes` speak of the smaller buffer, and for all others of the larger.
CUT_BY_SMALLER = ("gather", "scatter")


class MscclRuntime(NamedTuple):
    name: str
    steps_per_block: int
    blocks: int
    channels: int
    #: The values of `coll` that it knows, as it spells them.
    collectives: tuple[str, ...]
    #: The attributes of `algo` that it needs, and that others can do without.
    attributes: tuple[str, ...]

    def spelling(self, collective: str) -> str | None:
        return next((each for each in self.collectives if each.replace("_", "") == collective.replace("_", "")), None)


_COMMON = ("allreduce", "allgather", "alltoall", "broadcast", "reduce")
_KEPT_COLLECTIVES = (*_COMMON, "reducescatter", "gather", "scatter")
_KEPT_ATTRIBUTES = ("outofplace", "minBytes", "maxBytes")
RCCL = MscclRuntime("RCCL", 64, 64, 128, _KEPT_COLLECTIVES, _KEPT_ATTRIBUTES)
MSCCL = MscclRuntime("Azure's MSCCL", 64, 1024, 32, _KEPT_COLLECTIVES, _KEPT_ATTRIBUTES)
LEGACY = MscclRuntime("legacy MSCCL", 256, 216, 32, (*_COMMON, "reduce_scatter", "custom"), ())
#: By the name that `--runtime` gives. An export has no more blocks than a dependency can name.
EXPORT_RUNTIMES = {
    "both": RCCL._replace(name="RCCL and Azure's MSCCL", channels=MSCCL.channels),
    "rccl": RCCL,
    "msccl": MSCCL._replace(blocks=_MAX_DEPID + 1),
    "msccl-legacy": LEGACY._replace(blocks=_MAX_DEPID + 1),
}
#: A comment, or else something of XML that the loaders' own parser does not know.
_UNKNOWN_SYNTAX = re.compile(r"<!--.*?-->|(<\?|\t|=')", re.DOTALL)


class _Obstacle(NamedTuple):
    line: int
    why: str


def require_loadable(algo: Algo) -> list[str]:
    """Refuse what no runtime would load and run. Returns notes on what RCCL or Azure's MSCCL would not load."""
    for line, why in (*_bad_blocks(algo), *_bad_connections(algo), *_bad_steps(algo)):
        algo.refuse(line, why)
    excesses = {runtime: next(_excesses(algo, runtime), None) for runtime in (LEGACY, RCCL, MSCCL)}
    if all(excesses.values()):
        reasons = "; ".join(f"{runtime.name} {excess.why}" for runtime, excess in excesses.items() if excess)
        algo.refuse(min(excess.line for excess in excesses.values() if excess), f"no runtime loads this: {reasons}")
    refusing: dict[_Obstacle, list[str]] = {}
    for runtime in (RCCL, MSCCL):
        if obstacle := excesses[runtime] or next(_other_spellings(algo, runtime), None):
            refusing.setdefault(obstacle, []).append(runtime.name)
    return [
        f"{algo.file}:{line}: {' and '.join(names)} would not load this file: the loader {why}"
        for (line, why), names in refusing.items()
    ]


def _bad_blocks(algo: Algo) -> Iterator[_Obstacle]:
    if len(algo.gpus) > MAX_GPUS:
        yield _Obstacle(algo.line, f"the runtimes load at most {MAX_GPUS:,} gpus")
    present = {(block.gpu, block.id) for block in algo.blocks}
    lengths = np.bincount(algo.steps.block, minlength=len(algo.blocks)).tolist()
    elements = [1 + len(algo.gpus)] * len(algo.gpus)
    for block, length in zip(algo.blocks, lengths, strict=True):
        if block.id and (block.gpu, block.id - 1) not in present:
            yield _Obstacle(block.line, f"gpu {block.gpu} has no tb {block.id - 1}; the runtimes refuse a gap in ids")
        elements[block.gpu] += 1 + length
        if elements[block.gpu] > MAX_ELEMENTS:
            yield _Obstacle(block.line, f"the runtimes load at most {MAX_ELEMENTS:,} XML elements for gpu {block.gpu}")


def _bad_connections(algo: Algo) -> Iterator[_Obstacle]:
    """The runtimes connect every peer that a block names, whether a step uses it or not."""
    named = {(each.gpu, end, getattr(each, end), each.chan) for each in algo.blocks for end in ("send", "recv")}
    for end, other_end, uses in (("send", "recv", SENDS), ("recv", "send", RECEIVES)):
        busy, peers = set(np.unique(algo.steps.block[uses[algo.steps.type]]).tolist()), Counter[tuple[int, int]]()
        for number, block in enumerate(algo.blocks):
            if (peer := getattr(block, end)) < 0:
                continue
            peers[block.gpu, block.chan] += 1
            if peers[block.gpu, block.chan] > MAX_PEERS_PER_CHANNEL:
                yield _Obstacle(block.line, f"the runtimes take {MAX_PEERS_PER_CHANNEL} peers each way on a channel")
            if block.chan >= algo.channels and number in busy:
                why = f"chan={block.chan} is never connected, as nchannels is {algo.channels}: the runtimes would hang"
                yield _Obstacle(block.line, why)
            # A step that uses such a connection is a finding.
            if (
                block.chan < algo.channels
                and number not in busy
                and (peer, other_end, block.gpu, block.chan) not in named
            ):
                why = f"no tb of gpu {peer} has {other_end}={block.gpu} on chan {block.chan}, so connecting can hang"
                yield _Obstacle(block.line, f"{why}; set {end}=-1")


def _bad_steps(algo: Algo) -> Iterator[_Obstacle]:
    steps = algo.steps
    is_nop, waits = steps.type == StepType.NOP, steps.depid >= 0
    faults = [
        (~is_nop & (steps.cnt > MAX_STEP_CHUNKS), f"the runtimes take a cnt of at most {MAX_STEP_CHUNKS}"),
        (steps.depid > _MAX_DEPID, f"the runtimes keep depid in a signed byte, so it is at most {_MAX_DEPID}"),
    ]
    declared, gpus = np.array(algo.gpus, np.int64), block_columns(algo)[0][steps.block]
    for uses, buffers, offsets in ((USES_SRC, steps.srcbuf, steps.srcoff), (USES_DST, steps.dstbuf, steps.dstoff)):
        faults.append((uses[steps.type] & (offsets > MAX_CHUNKS), f"the runtimes take offsets up to {MAX_CHUNKS:,}"))
        checked = uses[steps.type] & (steps.type != StepType.RRC)  # the one type whose offsets the loaders pass over
        for number, name in enumerate(BUFFERS):
            undeclared = checked & (buffers == number) & (declared[gpus, number] == 0)
            faults.append((undeclared, f"the runtimes refuse a step on buffer {name} where {name}_chunks is 0"))
    for faulty, why in faults:
        yield from (_Obstacle(line, why) for line in steps.line[faulty][:1])

    counted = np.flatnonzero(~is_nop | waits)
    before, after = counted[:-1], counted[1:]
    follows = (steps.block[before] == steps.block[after]) & ~waits[after]
    for line in steps.line[after[follows & is_nop[before]]][:1]:
        yield _Obstacle(line, "the runtimes refuse a step with no dependency after a nop; move the nop's last to it")
    fused = follows & (steps.type[before] == StepType.RE) & (steps.hasdep[before] == 0)
    for column in (steps.type, steps.srcbuf, steps.dstbuf, steps.dstoff):
        fused &= column[before] == column[after]
    for line in steps.line[after[fused & (steps.cnt[before] != steps.cnt[after])]][:1]:
        yield _Obstacle(line, 'the runtimes fuse this re with the one before, under one cnt; give that one hasdep="1"')


def _excesses(algo: Algo, runtime: MscclRuntime) -> Iterator[_Obstacle]:
    steps = algo.steps
    for line in steps.line[np.maximum(steps.s, places_in_runs(steps.block)) >= runtime.steps_per_block][:1]:
        yield _Obstacle(line, f"takes {runtime.steps_per_block} steps in a tb")
    if algo.channels > runtime.channels:
        yield _Obstacle(algo.line, f"takes {runtime.channels} channels")
    for block in algo.blocks:
        if block.id >= runtime.blocks:
            yield _Obstacle(block.line, f"takes {runtime.blocks} thread blocks")
        if block.chan > runtime.channels:
            yield _Obstacle(block.line, f"takes {runtime.channels} channels")


def _other_spellings(algo: Algo, runtime: MscclRuntime) -> Iterator[_Obstacle]:
    """These change no step, and msccl-tools writes some of them, so the algorithm is judged all the same."""
    if algo.coll not in runtime.collectives:
        spelling = runtime.spelling(algo.coll.lower())
        yield _Obstacle(algo.line, f'needs coll="{spelling}"' if spelling else f"knows no coll {algo.coll[:40]!r}")
    if missing := [name for name in runtime.attributes if name in algo.left_out]:
        yield _Obstacle(algo.line, f"needs {', '.join(missing)}")
    text = "\n".join(algo.lines)
    if any(each in text for each in ("<?", "\t", "='")):
        for match in (each for each in _UNKNOWN_SYNTAX.finditer(text) if each[1]):
            yield _Obstacle(text.count("\n", 0, match.start()) + 1, "takes no XML declaration, tab or single quote")
