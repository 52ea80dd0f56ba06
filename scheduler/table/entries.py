"""What the table keeps beside its rows: actions, launches, and waits on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from .expectation import Expectation
from .handles import Buffer


class Action(msgspec.Struct, gc=False):
    """The part of a task that does not fit a row: what Python does for it, and with which buffers."""

    name: str
    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()
    function: Callable[..., Any] | None = None
    #: What a fill or memset writes, or what a fetch has read.
    values: Any = None
    expectation: Expectation | None = None
    #: For a compute task in a run without data: given the known values, it puts in what it makes of them.
    derive: Callable[[Any], None] | None = None


class Launch(msgspec.Struct, eq=False, gc=False):
    """One rank's part in one operation: what lies between a BEGIN and an END."""

    #: Shared by all the ranks of the operation. The checks know it as a `checks.provenance.claims.Operation`.
    operation: Any
    #: The rank's place in the operation, and the operation's place among those of its ranks.
    member: int
    number: int
    input: Buffer
    output: Buffer
    scratch: Buffer
    #: Whether the three buffers belong to someone else outside the launch. If not, they are a program's own.
    borrowed: bool = True
    #: Gives the input's values, in a run with data.
    load_input: Callable[[np.ndarray], None] | None = None
    #: Its place in the table's launches, and its two tasks.
    place: int = -1
    begin: int = -1
    end: int = -1


class HostWait(NamedTuple):
    """Rows from `first_row` on, on the streams that this queuer fills, were queued after `task` had completed."""

    #: A rank, for its executor; or one of the table's `stream_queuers`.
    queuer: int
    task: int
    first_row: int
