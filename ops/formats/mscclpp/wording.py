"""Findings and notes in a plan's own terms."""

import re
from collections.abc import Iterator

import msgspec

from ....checks.wording import counted
from ....scheduler.execution import Execution
from ....scheduler.findings import Finding, TaskRef, base_name
from ...collectives.shape import Collective
from .wiring import Operation, Wiring

_NAMED_WINDOW = re.compile(r"(?:flag window '([^']*)'\[0:1\]|(?:payload of )?window '(scratch)')")
_OPERATION = re.compile(r"(gpu \d+, block \d+), (op [\d.]+) \((\w+)\)")
_BY_SIGNAL = "order them with nop, signal on one side and wait, nop on the other"


def notes_on(wiring: Wiring, claimed: Collective) -> Iterator[str]:
    """Where the kernel does not do what the plan seems to say. Each kind of place is named once."""
    if not claimed.name and wiring.plan.collective not in ("test", "custom"):
        yield f"collective {wiring.plan.collective!r} has no meaning here; the collective option gives a claim"
    places: dict[str, list[int]] = {}
    for operation in wiring.operations():
        if quirk := _quirk(operation):
            places.setdefault(quirk, []).append(operation.site)
    for quirk, (first, *others) in places.items():
        more = f" and {counted(len(others), 'other')}" if others else ""
        yield f"{wiring.sites[first].text}{more}: {quirk}"
    if not all(gpu.input_chunks and gpu.output_chunks for gpu in wiring.plan.gpus):
        yield "input_chunks or output_chunks is 0, and the executor divides by both when it checks a message's size"


def _quirk(operation: Operation) -> str | None:
    op, sources = operation.op, operation.sources
    if op.name == "get" and any(src.first != dst.first for src, dst in zip(sources, operation.results, strict=True)):
        return "the kernel swaps the offsets of source and destination, and is judged so"
    if op.name == "flush" and len(op.dst_buff) < len(op.channel_ids):
        return "the kernel flushes one channel for each entry of dst_buff, so this flushes nothing; pwsf does flush"
    if op.name in ("pws", "pwsf") and op.channel_type == "memory":
        return "on a memory channel the kernel sends no signal"
    if op.name in ("put", "ppkt") and op.channel_type == "memory" and len({each.buffer for each in sources}) > 1:
        return "the kernel takes every source from the buffer of the first, and is judged so"
    if op.reduce_op != "sum":
        return f"the kernel adds, though reduce_op is {op.reduce_op!r}"
    return None


def restated(wiring: Wiring, execution: Execution, findings: list[Finding]) -> list[Finding]:
    """The plan's own faults, and then the checks' findings in its words."""
    own = []
    for site, message, help in wiring.invalid.values():
        file, line, words, _ = wiring.sites[site]
        gpu, *block = re.findall(r"\d+", words)
        task = TaskRef(int(gpu), f"block {block[0]}" if block else "main stream", 0, "load", file, line, None, words)
        finding = execution.finding("invalid_plan", f"{words}: {message}", [], help=help, culprit=int(gpu))
        own.append(msgspec.structs.replace(finding, tasks=[task]))
    if "glre" in wiring.invalid:  # it did nothing here, which would explain any other finding
        return own
    return own + [_restated(each) if _is_in(wiring, each) else each for each in findings]


def _is_in(wiring: Wiring, finding: Finding) -> bool:
    return any(task.file == wiring.file for task in finding.tasks)


def _restated(finding: Finding) -> Finding:
    named: dict[str, set[tuple[str, str, str]]] = {}
    for task in finding.tasks:
        named.setdefault(f"{task.kind} at {base_name(task.file)}:{task.line}", set()).add(_named(task))

    def in_its_words(text: str) -> str:
        for ours, ((_, place, name), *others) in named.items():
            if name and not others:  # operations on one line cannot be told apart
                text = re.sub(rf"\b{re.escape(ours)}\b", f"{name} ({place})", text)
        return _NAMED_WINDOW.sub(lambda match: match[1] or match[2], text)

    # A main stream only starts the blocks, and waits for them.
    notes = [in_its_words(note) for note in finding.notes if not re.match(r"\s*rank \d+, main stream: ", note)]
    return msgspec.structs.replace(finding, message=in_its_words(finding.message), help=_help(finding), notes=notes)


def _named(task: TaskRef) -> tuple[str, str, str]:
    """Its GPU and block, its place there, and the operation's name; or nothing, for the ends of a launch."""
    match = _OPERATION.fullmatch(task.source)
    return (match[1], f"{match[1].partition(', ')[2]}, {match[2]}", match[3]) if match else ("", "", "")


def _help(finding: Finding) -> str:
    blocks, _, names = zip(*map(_named, finding.tasks), strict=True)
    if finding.kind == "deadlock" and finding.help.startswith("check the name"):
        return "each wait takes one signal; a GPU's k-th channel to a peer pairs with that peer's k-th channel back"
    if finding.kind != "race":
        return finding.help
    if "a put reads its source" in finding.help:
        return "a port reads its source some time after the request; use pwsf, or wait for a reply from the receiver"
    if "stale packets" in finding.message:
        return "all packets of a launch have one flag, so a slot serves once in a launch; give each use its own"
    if "is visible" in finding.message and {"rlxsignal", "rlxwait"} & set(names):
        return "rlxsignal and rlxwait do not make data visible; use signal and wait after a write to a peer"
    if "is visible" in finding.message:
        return "packets show only their own data; put a barrier, a semaphore or a signal between the two"
    if "" in blocks:
        return f"outside a launch, input and output belong to the caller; {_BY_SIGNAL}"
    if len({task.launch for task in finding.tasks}) > 1:
        return f"nothing holds a GPU back between launches; use_double_scratch_buffer, or {_BY_SIGNAL}"
    if len(set(blocks)) == 1 and not any(task.kind == "put" for task in finding.tasks):
        return "a block's threads do not wait for each other between operations; put a nop between the two"
    if len({task.rank for task in finding.tasks}) == 1:
        return "order them with a nop within a block, and with a barrier or a semaphore between blocks"
    return _BY_SIGNAL
