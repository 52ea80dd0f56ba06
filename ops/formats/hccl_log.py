"""Reads the task queues that HCCL's offline checker prints, in either of its spellings."""

import array
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...checks.wording import counted
from ...devices.elements import REDUCTIONS, ElementType, element_type
from ...devices.errors import UsageError, unknown
from ...devices.topology import MAX_RANKS
from ...scheduler.rows import NONE, REDUCES, Kind
from ...scheduler.table import MAX_REGION_BYTES

MAX_LINE = 4096
MAX_QUEUES = 2**16
_DATA_TYPES = {0: "int8", 1: "int16", 2: "int32", 3: "fp16", 4: "fp32", 5: "int64", 11: "bf16"}
_KINDS = {
    "LocalCopy": Kind.LOCAL_COPY,
    "LocalReduce": Kind.LOCAL_REDUCE,
    "Write": Kind.WRITE,
    "WriteReduce": Kind.WRITE_REDUCE,
    "Read": Kind.READ,
    "ReadReduce": Kind.READ_REDUCE,
    "Post": Kind.RECORD,
    "Wait": Kind.WAIT,
    "LocalPostTo": Kind.RECORD,
    "LocalWaitFrom": Kind.WAIT,
}


def _pattern(text: str) -> re.Pattern[str]:
    """In `text`, a space stands for any blanks or none, and # for a number."""
    return re.compile(text.replace(" ", r"\s*").replace("#", r"(\d{1,9})\b"), re.ASCII | re.IGNORECASE)


_TASK = _pattern(r"rankIdx? : # , (?:queueId|threadIdx) : # , (?:index : # \] )?(.*)")
_BODY = _pattern(r"\[?(\w+)\]? :? \[(.*)\] ")
_SLICE = _pattern(r"\b(\w+)Slice = DataSlice\[ BufferType::(\w+) , offset = (\w+) , size = (\w+) \]")
_FIELD = _pattern(r"\b(\w+) = (?:\w+::)?(\w+) (?=,|$)")
_RANK = _pattern(r"\brank id is :? # $")
_QUEUE = _pattern(r"\b(?:stream/queue id is #|threadIdx : # , taskNum : #) $")
_GTEST = _pattern(r"\[ (RUN|OK|FAILED|SKIPPED) \] (\S*)")
_COMPLAINT = _pattern(r"\[(?:ERROR|WARN|WARNING)\]")
_TASK_LIKE = _pattern(
    r"rankIdx? : \w* (?:,|$)|queueId|threadIdx|DataSlice|topicId|remoteRank|notifyType|index : \d+ \]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")


class Slice(NamedTuple):
    buffer: str
    offset_bytes: int


class Operation(NamedTuple):
    """What a line says besides its rank and queue. Many lines say the same."""

    kind: Kind
    #: The other rank, or NONE.
    remote: int
    #: A move's operands.
    dst: Slice | None = None
    src: Slice | None = None
    size_bytes: int = 0
    #: A reduce's type and reduction.
    arithmetic: tuple[ElementType, str] | None = None
    #: What pairs a post with a wait, besides their ranks.
    topic: str = ""


@dataclass(eq=False)
class Test:
    lines: Sequence[str]
    name: str | None = None
    #: Each one's place among them.
    operations: dict[Operation, int] = field(default_factory=dict)
    #: Four numbers for each task: rank, queue, line and operation.
    tasks: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    ranks: set[int] = field(default_factory=set)
    notes: dict[Hashable, str] = field(default_factory=dict)


def _number(name: str, text: str, most: int) -> int:
    if not re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}", text):
        raise UsageError(f"{name} must be a number, not {text[:40]!r}")
    if (number := int(text, 16 if "x" in text.lower() else 10)) > most:
        raise UsageError(f"{name} is {number:,}, and the limit is {most:,}")
    return number


class _Fields(dict[str, str]):
    def __missing__(self, name: str) -> str:
        if name.lower() not in self:
            raise UsageError(f"this task has no readable {name}")
        return self[name.lower()]


def _operation(text: str) -> Operation:
    if not (match := _BODY.fullmatch(text)):
        raise UsageError("this line looks like a task, but cannot be read; is it cut short?")
    name = next((name for name in _KINDS if name.lower() == match[1].lower()), None)
    if name is None:
        raise unknown("kind of task", match[1], _KINDS)
    kind, local = _KINDS[name], name.startswith("Local")
    fields = _Fields((key.lower(), value) for key, value in _FIELD.findall(_SLICE.sub("", match[2])))
    remote = NONE if local else _number("remoteRank", fields["remoteRank"], MAX_RANKS - 1)
    if kind >= Kind.RECORD and local:
        return Operation(kind, remote, topic=f"topic {_number('topicId', fields['topicId'], 2**64)}")
    if kind >= Kind.RECORD:
        words = [fields["prototyp"].upper(), fields["notifyType"].upper()]
        if "notifyid" in match[2].lower():
            words.append(str(_number("notifyId", fields["notifyId"], 2**64)))
        return Operation(kind, remote, topic=" ".join(words))
    sides = ("dst", "src") if local else ("local", "remote") if kind >= Kind.READ else ("remote", "local")
    found = _SLICE.findall(match[2])
    slices = {side.lower(): rest for side, *rest in found}
    if len(found) != 2 or slices.keys() != set(sides):
        raise UsageError(f"a {name} needs one readable {sides[0]}Slice and one {sides[1]}Slice")
    dst, src = (Slice(slices[side][0].upper(), _number("offset", slices[side][1], MAX_REGION_BYTES)) for side in sides)
    sizes = [_number("size", slices[side][2], MAX_REGION_BYTES) for side in sides]
    if sizes[0] != sizes[1]:
        raise UsageError(f"a {name} needs equal lengths, but its slices have {sizes[0]:,} and {sizes[1]:,} bytes")
    return Operation(kind, remote, dst, src, sizes[0], _arithmetic(fields) if kind in REDUCES else None)


def _arithmetic(fields: _Fields) -> tuple[ElementType, str]:
    code = _number("dataType", fields["dataType"], 255)
    if code not in _DATA_TYPES:
        known = ", ".join(f"{code} ({name})" for code, name in _DATA_TYPES.items())
        raise UsageError(f"dataType {code} is not one of {known}")
    return element_type(_DATA_TYPES[code]), REDUCTIONS[_number("reduceOp", fields["reduceOp"], len(REDUCTIONS) - 1)]


class _Reader:
    def __init__(self, file: str, lines: Sequence[str]) -> None:
        self._file, self._lines = file, lines
        self.tests = [Test(lines)]
        self.line = 0
        #: Whether gtest has begun a test and not ended it.
        self.running = False
        #: How many tasks the last heading of a queue promised, and how many of them have not come.
        self.promised: int | None = None
        self.owed = 0
        self._heading_line = 0
        self._known: dict[str, int] = {}
        self._next_index: dict[tuple[str, str], int] = {}

    def read(self) -> None:
        for line, text in enumerate(self._lines, 1):
            self.line = line
            if len(text) > MAX_LINE:
                if _TASK_LIKE.search(text[:MAX_LINE]) or "remoteRank" in text or "DataSlice" in text:
                    raise UsageError(f"a line with a task can have at most {MAX_LINE:,} characters")
            elif (task := _TASK.search(text)) and (task.start() < 2 or not _COMPLAINT.search(text, 0, task.start())):
                self._task(*task.groups())
            elif text:
                self._other(text)

    def _begin(self, name: str | None) -> None:
        self.end_queue()
        self.tests.append(Test(self._lines, name))
        self._known, self._next_index = {}, {}

    def _task(self, rank: str, queue: str, index: str | None, text: str) -> None:
        if index is not None:
            expected = self._next_index.get((rank, queue), 0)
            if expected and not int(index):
                self._begin(self.tests[-1].name if self.running else None)
            elif expected != int(index):
                self._note("index", self.line, f"index {index} stands where {expected} was due")
            self._next_index[rank, queue] = int(index) + 1
        test, operation = self.tests[-1], self._known.get(text)
        if operation is None:
            if _TASK.search(text):
                raise UsageError("two tasks on one line")
            operation = self._known[text] = test.operations.setdefault(_operation(text), len(test.operations))
        numbers = int(rank), int(queue), self.line, operation
        if numbers[0] >= MAX_RANKS or numbers[1] >= MAX_QUEUES:
            raise UsageError(f"the limits are {MAX_RANKS:,} ranks and {MAX_QUEUES:,} queues on each")
        test.tasks.extend(numbers)
        self.owed -= 1

    def _other(self, text: str) -> None:
        if match := _GTEST.search(text):
            if match[1].upper() == "RUN" and self.running and self.tests[-1].tasks:
                raise UsageError(f"a test begins before {self.tests[-1].name} has ended; that one is cut short")
            self.running = match[1].upper() == "RUN"
            self.end_queue()
            self._begin(match[2] if self.running else None)
        elif _COMPLAINT.search(text):
            pass  # the checker's own findings quote tasks
        elif match := _RANK.search(text):
            rank = _number("the rank", match[1], MAX_RANKS - 1)
            self.end_queue()
            if rank in self.tests[-1].ranks:
                self._begin(self.tests[-1].name if self.running else None)
            self.tests[-1].ranks.add(rank)
        elif match := _QUEUE.search(text):
            self.end_queue()
            self.promised, self._heading_line = None if match[3] is None else int(match[3]), self.line
            self.owed = self.promised or 0
        elif _TASK_LIKE.search(text):
            raise UsageError("this line looks like a task, but cannot be read")

    def end_queue(self) -> None:
        if self.promised is not None and self.owed:
            found = counted(self.promised - self.owed, "task")
            self._note("taskNum", self._heading_line, f"taskNum is {self.promised}, but the queue has {found}")
        self.promised = None

    def _note(self, kind: str, line: int, what: str) -> None:
        self.tests[-1].notes.setdefault(kind, f"{self._file}:{line}: {what}; the log was judged as it stands")


def read_tests(file: str, text: str, *, edited: bool = False) -> list[Test]:
    """The tests that have tasks. A queue that is shorter than its heading says is refused only at the very end."""
    reader = _Reader(file, _COLOUR.sub("", text).split("\n"))
    try:
        reader.read()
        if reader.running and any(test.tasks for test in reader.tests):
            raise UsageError(f"the log is cut short: {reader.tests[-1].name} has no [ OK ] or [ FAILED ] line")
        if reader.promised is not None and reader.owed > 0 and not edited:
            raise UsageError(
                f"the log is cut short: its last queue has {reader.promised - reader.owed} of its {reader.promised} "
                "tasks; if tasks were removed on purpose, correct taskNum"
            )
    except UsageError as error:
        raise UsageError(f"{file}:{reader.line}: {error}") from None
    reader.end_queue()
    return [test for test in reader.tests if test.tasks]
