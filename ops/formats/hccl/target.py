"""The tests of an HCCL task log as targets. A log gives neither its collective nor its buffers' sizes."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from ....checks.provenance.values import Parts
from ....checks.wording import counted
from ....devices.elements import ElementType, element_type, reduction_code
from ....devices.errors import UsageError, unknown
from ....scheduler.execution import Execution
from ....scheduler.findings import Finding
from ....scheduler.table.addresses import MAX_REGION_BYTES, addresses_in
from ....scheduler.table.kinds import Kind, is_move, is_read, is_signal
from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE, ROW, Rows
from ....scheduler.table.sites import Site
from ...collectives.regular import NO_CLAIM, collective_named
from ...collectives.shape import Collective, Layout, Shape
from ...executor.executor import Executor
from ...executor.launch import DEFAULT_SCRATCH_BYTES
from ...executor.rank import Rank
from ..documents import Document, ImportOptions
from ..listing import (
    LENT,
    Listing,
    MemorySlot,
    SignalSlot,
    StreamSlot,
    Tasks,
    play,
    require_same,
    tell,
)
from ..msccl.target import COLLECTIVES as EVEN_COLLECTIVES
from .log import HOW_TO_EDIT, Test, read_tests

_INPUT, _OUTPUT, _SCRATCH = range(len(LENT))
_SCRATCH_ALIGN_BYTES = 2**20
_SIZED_BY_COUNT = (*EVEN_COLLECTIVES, "send_recv", "barrier")


class _Misfit(UsageError):
    """A claim cannot fit the buffers that a test uses."""


def import_executors(document: Document, options: ImportOptions) -> list[Executor]:
    """One for each test that is chosen. A text with no task in it gives none."""
    file, tests = document.name, read_tests(document.name, document.text, edited=options.edited)
    if not tests:
        return []
    chosen = range(len(tests)) if options.test is None else [_choose(file, tests, options.test)]
    names = [name.strip() for name in (options.collective or "").split(",")]
    if len(names) not in (1, len(tests)):
        raise UsageError(f"--collective has {len(names)} names, and {file} has {counted(len(tests), 'test')}")
    claims = [NO_CLAIM if name.lower() in ("", "none") else collective_named(name) for name in names]
    executors, misfits = [], []
    for number in chosen:
        test = _ImportedTest(file, tests[number], number + 1 if len(tests) > 1 else None, options)
        try:
            executors.append(test.executor(claims[number if len(claims) > 1 else 0]))
        except _Misfit as misfit:
            misfits.append(misfit)
            if len(claims) > 1 or len(misfits) == len(chosen):
                raise UsageError(f"{test.name}: {misfit}") from None
            executors.append(test.executor(NO_CLAIM, str(misfit)))
    return executors


def _choose(file: str, tests: Sequence[Test], wanted: str) -> int:
    wanted, names = wanted.strip(), [test.name or str(number) for number, test in enumerate(tests, 1)]
    for matches in (
        [number for number in range(len(tests)) if str(number + 1) == wanted],
        [number for number, name in enumerate(names) if wanted in (name, name.partition(".")[2])],
        [number for number, name in enumerate(names) if wanted.lower() in name.lower() and not wanted.isdigit()],
    ):
        if len(matches) > 1:
            choices = ", ".join(f"{number + 1} ({names[number]})" for number in matches[:8])
            raise UsageError(f"--test {wanted!r} fits several tests of {file}; give a number: {choices}")
        if matches:
            return matches[0]
    if wanted.isdigit():
        raise UsageError(f"there is no test {wanted}: {file} has {counted(len(tests), 'test')}, numbered from 1")
    raise unknown(f"test of {file}", wanted, names)


class _ImportedTest:
    def __init__(self, file: str, test: Test, number: int | None, options: ImportOptions) -> None:
        self._file, self._test, self._number, self._in_place = file, test, number, bool(options.in_place)
        self._gap = None if options.edited else test.gap
        self.name = file if number is None else f"{file}, test {number}" + (f" ({test.name})" if test.name else "")
        tasks = np.array(test.tasks, np.int64).reshape(-1, 6)
        columns = tasks[np.argsort(tasks[:, 0], kind="stable")].T.copy()
        self._ranks, self._queues, self._lines, self._which = columns[:4]
        self._operations = test.operations
        self._kinds, self._remotes, dst_first = np.array([each[:3] for each in test.operations]).T[:, self._which]
        #: Each task's destination and source, among the test's slices.
        self._slices = np.where(dst_first, columns[4:], columns[:3:-1])
        self._size = self._count_ranks()
        #: How far each type of buffer is used, in bytes.
        self._extents = {"INPUT": 0, "OUTPUT": 0}
        for name, offset_bytes, size_bytes in test.slices:
            self._extents[name] = max(self._extents.get(name, 0), offset_bytes + size_bytes)
        self._scratch_starts, self._scratch_bytes = dict[str, int](), 0
        for name in sorted(self._extents.keys() - {"INPUT", "OUTPUT"}):
            self._scratch_starts[name] = -(-self._scratch_bytes // _SCRATCH_ALIGN_BYTES) * _SCRATCH_ALIGN_BYTES
            self._scratch_bytes = self._scratch_starts[name] + self._extents[name]
        if max(self._scratch_bytes, *self._extents.values()) > MAX_REGION_BYTES:
            raise UsageError(f"{self.name} uses a buffer of 8 TiB or more")
        self._arithmetic = next((each.arithmetic for each in self._operations if each.arithmetic), None)

    def _count_ranks(self) -> int:
        present = self._test.ranks | set(np.unique(self._ranks).tolist())
        for rank in sorted(set(range(max(present))) - present):
            raise UsageError(f"{self.name} has rank {max(present)}, but not rank {rank}; is a part of it missing?")
        for line, remote in np.array((self._lines, self._remotes)).T[self._remotes >= len(present)]:
            raise UsageError(f"{self._file}:{line}: the test has no rank {remote}; is the log cut short?")
        return len(present)

    def _usual_element(self) -> ElementType:
        if self._arithmetic:
            return self._arithmetic[0]
        bits = math.gcd(*(number for each in self._test.slices for number in each[1:]))
        return element_type("int8" if bits % 2 else "fp16" if bits % 4 else "fp32")

    def _used(self, element: ElementType) -> list[int]:
        """The elements of input and of output that the tasks reach."""
        return [-(-self._extents[name] // element.size_bytes) for name in ("INPUT", "OUTPUT")]

    def _fitting_count(self, claimed: Collective, element: ElementType) -> int:
        """The least count whose buffers hold the tasks. If they use half of one or less, the claim is another's."""
        if claimed.name not in EVEN_COLLECTIVES:
            return max(self._used(element)) // claimed.size_factor(self._size)
        used, factors = self._used(element), claimed.layout(Shape(self._size, 1, element), 0)[:2]
        count = max(-(-each // factor) for each, factor in zip(used, factors, strict=True))
        if any(
            count and 2 * each <= count * factor and (each or not self._in_place)
            for each, factor in zip(used, factors, strict=True)
        ):
            hint = "; if the two are one buffer, run it in place" if 0 in used else ""
            raise _Misfit(
                f"{claimed.name} does not fit: on {counted(self._size, 'rank')} its input and output are as "
                f"{factors[0]} to {factors[1]}, but the tasks use {self._extents['INPUT']:,} bytes of INPUT and "
                f"{self._extents['OUTPUT']:,} of OUTPUT{hint}"
            )
        return count

    def executor(self, claimed: Collective, *notes: str) -> Executor:
        element = self._usual_element()
        count = self._fitting_count(claimed, element)
        scratch_bytes = max(-(-self._scratch_bytes // 8) * 8, DEFAULT_SCRATCH_BYTES)
        defaults = {"count": count, "dtype": element, "scratch_bytes": scratch_bytes}
        defaults |= {"op": self._arithmetic[1]} if self._arithmetic else {}
        defaults |= {"test": str(self._number)} if self._number else {}
        collective = self._collective(claimed, count)

        @functools.lru_cache(maxsize=8)
        def lowered(shape: Shape) -> tuple[Listing, Tasks]:
            starts = np.array([(*collective.layout(shape, rank)[2:], 0) for rank in range(self._size)])
            return self._lower(shape, starts * shape.in_place * shape.element.size_bytes)

        async def body(rank: Rank) -> None:
            if claimed.name and not _is_claimed(claimed, rank.collective_launch.shape):
                tell(
                    rank,
                    f"a log does not give the sizes of {claimed.name}: set the counts option to even, or to a file",
                )
            await play(*lowered(rank.collective_launch.shape), rank)

        if len(self._scratch_starts) > 1:
            starts = (f"{name} from byte {start:,}" for name, start in self._scratch_starts.items())
            notes += (f"scratch holds {', '.join(starts)}",)
        site = Site(self._file, self._test.first_line, "", imported=True)
        return Executor(body, collective, self.name, self._size, defaults, (*notes, *self._test.notes.values()), site)

    def _collective(self, claimed: Collective, usual_count: int) -> Collective:
        def prepare(shape: Shape) -> Shape:
            if self._arithmetic:
                require_same(self.name, "dtype", shape.element.name, self._arithmetic[0].name)
                require_same(self.name, "op", shape.op, self._arithmetic[1])
            if self._number and claimed.name in EVEN_COLLECTIVES:
                shape = dataclasses.replace(shape, counts=None)  # they are for another test of the log
            least, is_claimed = self._fitting_count(claimed, shape.element), _is_claimed(claimed, shape)
            if shape.count == usual_count:  # the same bytes, whatever the type
                shape = dataclasses.replace(shape, count=least)
            if shape.count < least or not is_claimed:
                require_same(self.name, "count", shape.count, least)
            return claimed.prepare(shape) if is_claimed else shape

        def layout(shape: Shape, rank: int) -> Layout:
            return claimed.layout(shape, rank) if _is_claimed(claimed, shape) else Layout(*self._used(shape.element))

        def claim(shape: Shape) -> Parts | None:
            return claimed.claim(shape) if _is_claimed(claimed, shape) else None

        def never_ok(execution: Execution, findings: list[Finding]) -> list[Finding]:
            findings = claimed.judge(execution, findings) if claimed.judge else findings
            if not findings:
                raise UsageError(f"{self._gap}; a log with tasks missing cannot be called ok; {HOW_TO_EDIT}")
            return findings

        judge = never_ok if self._gap else claimed.judge
        return dataclasses.replace(claimed, layout=layout, claim=claim, prepare=prepare, judge=judge)

    def _operands(self, slices: Ints, homes: Ints, starts: Ints) -> Ints:
        spans = [
            ({"INPUT": _INPUT, "OUTPUT": _OUTPUT}.get(name, _SCRATCH), self._scratch_starts.get(name, 0) + offset_bytes)
            for name, offset_bytes, _ in self._test.slices
        ]
        roles, offsets = np.array(spans, np.int64).T[:, slices]
        return addresses_in(homes * len(LENT) + roles, starts[homes, roles] + offsets)

    def _bits(self, rows: Rows) -> list[SignalSlot]:
        """A notify is on the rank that waits, and named for its sender and topic."""
        topics = list(dict.fromkeys(each.topic for each in self._operations))
        numbers = {topic: number for number, topic in enumerate(topics)}
        at = np.flatnonzero(is_signal(self._kinds))
        ranks, remotes = self._ranks[at], self._remotes[at]
        posting = (self._kinds[at] == Kind.RECORD) & (remotes != NONE)
        owners, senders = np.where(posting, (remotes, ranks), (ranks, remotes))
        codes = np.array([numbers[each.topic] for each in self._operations])[self._which[at]]
        _, firsts, rows["ref"][at] = np.unique(
            (owners << 16 | senders + 1) << 32 | codes, return_index=True, return_inverse=True
        )
        rows["amount"][at] = NONE
        return [
            SignalSlot(owner, topics[code] + (f" from rank {sender}" if sender != NONE else ""))
            for owner, sender, code in np.array((owners, senders, codes))[:, firsts].T.tolist()
        ]

    def _lower(self, shape: Shape, starts: Ints) -> tuple[Listing, Tasks]:
        rows, at = np.zeros(len(self._kinds), ROW), np.flatnonzero(is_move(self._kinds))
        rows["kind"], rows["site"] = self._kinds, self._lines
        arithmetic = (each.arithmetic or (shape.element, shape.op) for each in self._operations)
        codes = np.array([(element.code, reduction_code(op)) for element, op in arithmetic])
        rows["element"][at], rows["op"][at] = codes.T[:, self._which[at]]
        near, (dst, src) = self._ranks[at], self._slices[:, at]
        far = np.where(self._remotes[at] == NONE, near, self._remotes[at])
        to, source = np.where(is_read(self._kinds[at]), (near, far), (far, near))
        rows["dst"][at], rows["src"][at] = self._operands(dst, to, starts), self._operands(src, source, starts)
        rows["amount"][at] = np.array([each.size_bytes for each in self._test.slices])[dst]
        queues, rows["stream"] = np.unique(self._ranks << 32 | self._queues, return_inverse=True)
        streams = [
            StreamSlot(rank, queue, f"queue {queue}" if queue else None)
            for rank, queue in (divmod(key, 2**32) for key in queues.tolist())
        ]
        memories = [MemorySlot(rank, name) for rank in range(self._size) for name in LENT]
        file, lines = self._file, self._test.lines
        listing = Listing(memories, streams, self._bits(rows), lambda sites: sites.of_file(file, lines))
        return listing, Tasks(rows, rows["src"], lambda task: f"{file}:{rows['site'][task]}")


def _is_claimed(claimed: Collective, shape: Shape) -> bool:
    """Sizes that were read off the tasks would make an uneven claim true by construction, so they must be given."""
    return claimed.name in _SIZED_BY_COUNT or (claimed.name is not None and shape.counts is not None)
