"""Reads the task queues that HCCL's offline checker prints, in either of its spellings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ....checks.wording import counted
from ....devices.elements import REDUCTIONS, ElementType, element_type
from ....devices.errors import UsageError, unknown
from ....devices.files import require_decoded
from ....devices.topology import MAX_RANKS
from ....scheduler.table.addresses import MAX_REGION_BYTES
from ....scheduler.table.kinds import REDUCES, Kind, is_read, is_signal
from ....scheduler.table.rows import NONE

MAX_LINE = 4096
MAX_QUEUES = 2**16
HOW_TO_EDIT = "to take a task out on purpose, put # before its line"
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
    return re.compile(text.replace(" ", r"\s*+").replace("#", r"(\d{1,9})\b"), re.ASCII | re.IGNORECASE)


_TASK = _pattern(r"rankIdx? : # , (?:queueId|threadIdx) : # , (index :)?")
_BODY = _pattern(r" \[?(\w+)\]? :? \[(.*)\] ")
_SLICE = _pattern(r" BufferType::(\w+) , offset = (\w+) , size = (\w+) \](.*)")
_SIDE = _pattern(r"\b(\w+)Slice = \0")
_FIELD = _pattern(r"\b(\w+) = (?:\w+::)?(\w+) (?=,|$)")
_RANK = _pattern(r"\brank id is :? # $")
_QUEUE = _pattern(r"\b(?:stream/queue id is #|threadIdx : # , taskNum : #) $")
_GTEST = _pattern(r"\[ (RUN|OK|FAILED|SKIPPED) \] (\S*)")
_COMPLAINT = _pattern(r"\[(?:ERROR|WARN|WARNING)\]")
_TASK_LIKE = _pattern(
    r"rankIdx? : \w* (?:,|$)|queueId|threadIdx|DataSlice|topicId|remoteRank|notifyType|index : \d+ \]"
)
_COMMENTED = _pattern(r" (?:\x23+|//) \[? ")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")


class Slice(NamedTuple):
    buffer: str
    offset_bytes: int
    size_bytes: int


class LoggedTask(NamedTuple):
    """What a line says besides its rank, queue and slices."""

    kind: Kind
    #: The other rank, or NONE.
    remote: int
    #: Whether a move's destination is the first of its slices.
    dst_first: bool = False
    #: A reduce's type and reduction.
    arithmetic: tuple[ElementType, str] | None = None
    #: What pairs a post with a wait, besides their ranks.
    topic: str = ""


@dataclass(eq=False)
class Test:
    """A million lines have only some thousands of different operations and slices, so each is read once."""

    lines: Sequence[str]
    first_line: int
    name: str | None = None
    operations: list[LoggedTask] = field(default_factory=list)
    #: The first is for tasks that have none.
    slices: list[Slice] = field(default_factory=lambda: [Slice("INPUT", 0, 0)])
    #: Six numbers for each task: rank, queue, line, operation, and its two slices as the line orders them.
    tasks: list[int] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)
    #: The first place at which the log's own counts show that tasks are missing.
    gap: str | None = None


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


def _operation(text: str) -> LoggedTask:
    """`text` has a null character in place of each slice."""
    require_decoded(text, "this task")
    if _TASK.search(text):
        raise UsageError("two tasks on one line")
    if not (match := _BODY.fullmatch(text)):
        raise UsageError("this line looks like a task, but cannot be read; is it cut short?")
    name = next((name for name in _KINDS if name.lower() == match[1].lower()), None)
    if name is None:
        raise unknown("kind of task", match[1], _KINDS)
    kind, local = _KINDS[name], name.startswith("Local")
    fields = _Fields((key.lower(), value) for key, value in _FIELD.findall(match[2]))
    remote = NONE if local else _number("remoteRank", fields["remoteRank"], MAX_RANKS - 1)
    if is_signal(kind) and "\0" in text:
        raise UsageError(f"a {name} takes no slices")
    if is_signal(kind) and local:
        return LoggedTask(kind, remote, topic=f"topic {_number('topicId', fields['topicId'], 2**64)}")
    if is_signal(kind):
        words = [fields["prototyp"].upper(), fields["notifyType"].upper()]
        if "notifyid" in match[2].lower():
            words.append(str(_number("notifyId", fields["notifyId"], 2**64)))
        return LoggedTask(kind, remote, topic=" ".join(words))
    sides = ("dst", "src") if local else ("local", "remote") if is_read(kind) else ("remote", "local")
    found = [side.lower() for side in _SIDE.findall(text)]
    if sorted(found) != sorted(sides):
        raise UsageError(f"a {name} needs one readable {sides[0]}Slice and one {sides[1]}Slice")
    return LoggedTask(kind, remote, found[0] == sides[0], _arithmetic(fields) if kind in REDUCES else None)


class _Operations(dict[str, int]):
    def __init__(self, test: Test) -> None:
        self._found = test.operations

    def __missing__(self, text: str) -> int:
        self._found.append(_operation(text))
        return self.setdefault(text, len(self._found) - 1)


class _Slices(dict[str, tuple[int, int, str]]):
    """From what follows `DataSlice[` to the slice's place, its size, and the text after it."""

    def __init__(self, test: Test) -> None:
        self._found = test.slices

    def __missing__(self, text: str) -> tuple[int, int, str]:
        require_decoded(text, "this task")
        if not (match := _SLICE.fullmatch(text)):
            raise UsageError("a slice cannot be read; is the line cut short?")
        offset_bytes, size_bytes = (
            _number("offset", match[2], MAX_REGION_BYTES),
            _number("size", match[3], MAX_REGION_BYTES),
        )
        # An empty slice means nothing, wherever it is.
        self._found.append(Slice(match[1].upper(), offset_bytes if size_bytes else 0, size_bytes))
        return self.setdefault(text, (len(self._found) - 1, size_bytes, "\0" + match[4]))


def _arithmetic(fields: _Fields) -> tuple[ElementType, str]:
    code = _number("dataType", fields["dataType"], 255)
    if code not in _DATA_TYPES:
        known = ", ".join(f"{code} ({name})" for code, name in _DATA_TYPES.items())
        raise UsageError(f"dataType {code} is not one of {known}")
    return element_type(_DATA_TYPES[code]), REDUCTIONS[_number("reduceOp", fields["reduceOp"], len(REDUCTIONS) - 1)]


class _LogParser:
    def __init__(self, file: str, lines: Sequence[str]) -> None:
        self._file, self._lines = file, lines
        self.tests: list[Test] = []
        self.line = 0
        #: Whether gtest has begun a test and not ended it.
        self.running = False
        #: How many tasks the last heading of a queue promised, and how many of them have not come.
        self.promised: int | None = None
        self.owed = 0
        self._heading_line = 0
        self._begin(None)

    def read(self) -> None:
        # What the lines of one queue start with, and its rank and number. It spares most lines the pattern.
        start, rank, queue, has_index, commented = "\n", 0, 0, False, False
        for line, text in enumerate(self._lines, 1):
            self.line = line
            if len(text) > MAX_LINE:
                if any(word in text for word in ("queueId", "threadIdx", "remoteRank", "topicId", "DataSlice")):
                    raise UsageError(f"a line with a task can have at most {MAX_LINE:,} characters")
                continue
            if not text.startswith(start):
                if not (task := _TASK.search(text)) or _COMPLAINT.search(text, 0, task.start()):
                    self._other(text)
                    continue
                start, has_index = text[: task.end()], bool(task[3])
                commented = bool(_COMMENTED.fullmatch(text, 0, task.start()))
                rank, queue = _number("the rank", task[1], MAX_RANKS - 1), _number("the queue", task[2], MAX_QUEUES - 1)
            text = text[len(start) :]
            if has_index:
                index, _, text = text.partition("]")
                self._count(rank, queue, index)
            self.owed -= 1
            if commented:
                self._note("comment", line, "this task is commented out")
                continue
            self._tasks += rank, queue, line
            self._tasks += self._move(text) if "DataSlice[" in text else (self._operations[text], 0, 0)

    def _begin(self, name: str | None) -> None:
        self.end_queue()
        self.tests.append(test := Test(self._lines, max(self.line, 1), name))
        self._tasks, self._operations, self._slices = test.tasks, _Operations(test), _Slices(test)
        self._next_index: dict[tuple[int, int], int] = {}

    def _count(self, rank: int, queue: int, text: str) -> None:
        index = expected = self._next_index.get((rank, queue), 0)
        if text != str(expected):
            index = _number("index", text.strip(), 2**63)
        if expected and not index:
            self._begin(self.tests[-1].name if self.running else None)
        elif expected != index:
            self._note("index", self.line, f"index {index} stands where {expected} was due", gap=index > expected)
        self._next_index[rank, queue] = index + 1

    def _move(self, text: str) -> tuple[int, int, int]:
        head, *pieces = text.split("DataSlice[")
        if len(pieces) != 2:
            raise UsageError(f"this line has {counted(len(pieces), 'slice')}, and a move has two; is it cut short?")
        (one, size_bytes, middle), (other, other_bytes, tail) = self._slices[pieces[0]], self._slices[pieces[1]]
        if size_bytes != other_bytes:
            raise UsageError(
                f"a move needs equal lengths, but its slices have {size_bytes:,} and {other_bytes:,} bytes"
            )
        return self._operations[head + middle + tail], one, other

    def _other(self, text: str) -> None:
        if match := _GTEST.search(text):
            if match[1].upper() == "RUN" and self.running and self.tests[-1].tasks:
                raise UsageError(f"a test begins before {self.tests[-1].name} has ended; that one is cut short")
            if match[1].upper() == "FAILED" and self.running:
                self._note("gtest", self.line, "gtest reports that this test failed")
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
            what = f"taskNum is {self.promised}, but the queue has {found}"
            self._note("taskNum", self._heading_line, what, gap=self.owed > 0)
        self.promised = None

    def _note(self, kind: str, line: int, what: str, *, gap: bool = False) -> None:
        test, what = self.tests[-1], f"{self._file}:{line}: {what}"
        test.notes.setdefault(kind, f"{what}; the log was judged as it stands")
        if gap and not test.gap:
            test.gap = what


def read_tests(file: str, text: str, *, edited: bool = False) -> list[Test]:
    """The tests that have tasks. A queue that is shorter than its heading says is refused only at the very end."""
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    reader = _LogParser(file, text.replace("\0", "\ufffd").split("\n"))
    try:
        reader.read()
        if reader.running and any(test.tasks for test in reader.tests):
            raise UsageError(f"the log is cut short: {reader.tests[-1].name} has no [ OK ] or [ FAILED ] line")
        if reader.promised is not None and reader.owed > 0 and not edited:
            raise UsageError(
                f"the log is cut short: its last queue has {reader.promised - reader.owed} of its {reader.promised} "
                f"tasks; {HOW_TO_EDIT}"
            )
    except UsageError as error:
        raise UsageError(f"{file}:{reader.line}: {error}") from None
    reader.end_queue()
    return [test for test in reader.tests if test.tasks]
