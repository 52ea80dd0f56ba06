"""This rank's records, the lines of the script that they come from, and its connection to Rankloom."""

import contextlib
import functools
import itertools
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import NoReturn

import msgspec

from ..payloads import Payloads
from ..records import Ending, Line, Record, Report

_OURS = str(Path(__file__).parent) + os.sep
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_RECORDS_PER_REPORT = 20_000


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@functools.cache
def is_users(file: str) -> bool:
    if file.startswith(("<", _OURS, sysconfig.get_path("stdlib") + os.sep)):
        return False
    return not any(folder in _LIBRARY_FOLDERS for folder in Path(file).parts)


class Log:
    def __init__(self) -> None:
        self.records: list[Record] = []
        #: The line of the latest record.
        self.last_line = -1
        self._lines: dict[tuple[str, int], int] = {}
        self._numbers = itertools.count()
        self._connection: Connection | None = None
        self._lock = threading.RLock()

    def connect(self, rank: int, size: int, node: int, connection: Connection, payloads: Payloads) -> None:
        self.rank, self.size, self._connection, self.payloads = rank, size, connection, payloads
        self.node = node
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=self._disconnect)

    def _disconnect(self) -> None:
        """A process that the script forks, such as a data loader's worker, is no rank."""
        if self._connection:
            self._connection.close()
        self._connection, self._lock = None, threading.RLock()

    def here(self) -> int:
        """The innermost line of the user's own code that is running."""
        frame: FrameType | None = sys._getframe(1)
        while frame and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self.last_line = self._line(frame.f_code.co_filename, frame.f_lineno)
        else:
            self.last_line = self.line_among(traceback.walk_stack(sys._getframe(1)))
        return self.last_line

    def line_among(self, frames: Iterable[tuple[FrameType, int]]) -> int:
        """Of frames from the innermost on. Where the script itself is installed, any line outside PyTorch will do."""
        places = [(frame.f_code.co_filename, line) for frame, line in frames if not is_ours(frame.f_code.co_filename)]
        outside = (place for place in places if f"{os.sep}torch{os.sep}" not in place[0])
        place = next(itertools.chain((place for place in places if is_users(place[0])), outside), None)
        return -1 if place is None else self._line(*place)

    def _line(self, file: str, number: int) -> int:
        if (id := self._lines.get((file, number))) is None:
            id = next(self._numbers)
            self.records.append(Line(id, file, number or 0))
            self._lines[file, number] = id
        return id

    def add(self, record: Record) -> None:
        self.records.append(record)
        if len(self.records) > _RECORDS_PER_REPORT:
            self.report()

    def report(self, last: Record | None = None, needs: tuple[int, int] | None = None) -> None:
        with self._lock:
            count = len(self.records)  # other threads may be adding more
            records = self.records[:count]
            del self.records[:count]
            if self._connection:
                report = Report([*records, last] if last else records, needs)
                self._connection.send_bytes(msgspec.msgpack.encode(report))

    @contextlib.contextmanager
    def outputs_of(self, issue: int) -> Iterator[Payloads]:
        """Wait for an issue's outputs, which the block must read. If they can never come, the process ends here."""
        self.require_main_thread()
        self._flush_output()
        self.report(needs=(issue, self.here()))
        assert self._connection
        self._connection.recv_bytes()
        self.payloads.rewind()
        yield self.payloads
        self.payloads.rewind()

    def _flush_output(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    def end(self, ending: Ending) -> None:
        self._flush_output()
        self.report(ending)

    def refuse(self, what: str, line: int | None = None) -> NoReturn:
        """End the run. It is no exception, because a script that caught it would go on in another way than for real."""
        line = self.here() if line is None else line
        where = next((f"{file}:{number}: " for (file, number), id in self._lines.items() if id == line), "")
        if self._connection is None:
            raise RuntimeError(f"Rankloom cannot model {what}")
        self.end(Ending(line, refusal=f"{where}cannot model {what}"))
        os._exit(1)

    def refusing(self, what: str) -> Callable[..., NoReturn]:
        """A function to put in the place of one that cannot be modelled."""
        return lambda *arguments, **keywords: self.refuse(what)

    def require_main_thread(self) -> None:
        if self._connection is None or threading.current_thread() is not threading.main_thread():
            self.refuse("a collective outside the rank's main thread")


#: A process is one rank, as it has one default process group.
log = Log()
