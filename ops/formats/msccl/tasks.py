"""The steps of an MSCCL algorithm as one-sided tasks.

A connection's FIFO is a few slots in the receiver's memory. Each has two notifies. The sender sets `taken` with a
blocking record before it writes, and `full` afterwards; the receiver waits for `full`, and clears `taken` when it has
read the slot. So a send waits exactly while the FIFO has no room, also from one launch to the next, and no bit is
left set. Only the write and `full` take time: the rest stands for work that a GPU does while the data travels.
"""

import enum
import functools

import numpy as np
from numpy.typing import ArrayLike

from ....devices.elements import ElementType
from ....devices.errors import UsageError
from ....scheduler.table.addresses import MAX_REGION_BYTES, addresses_in
from ....scheduler.table.kinds import Kind, Option
from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE, ROW
from ..listing import Listing, MemorySlot, SignalSlot, StreamSlot, Tasks
from .wiring import Dependencies, Fifos, block_columns
from .xml import BUFFERS, Algo, StepType

_FIFO, _MEMORIES = len(BUFFERS), len(BUFFERS) + 1


class _Phase(enum.IntEnum):
    """The order of the tasks that stand at one step."""

    FORK = 0
    START = 1
    DEPENDENCY = 2
    FULL = 3
    TAKE = 4
    LOCAL = 5
    WRITE = 6
    DELIVER = 7
    RELEASE = 8
    PUBLISH = 9
    FINISH = 10
    JOIN = 11


class Lowering:
    """`starts` has, for each GPU, where its input and output start in their allocation, in elements."""

    def __init__(self, algo: Algo, fifos: Fifos, chunk: int, element: ElementType, op: int, starts: Ints) -> None:
        self._algo, self._fifos, self._chunk, self._element, self._op = algo, fifos, chunk, element, op
        most = max(int(fifos.chunks.max()), *(gpu.s_chunks for gpu in algo.gpus), algo.chunks)
        if most * chunk * element.size_bytes > MAX_REGION_BYTES:
            raise UsageError(f"{algo.file}: at this count a buffer would be 8 TiB or more; use a smaller one")
        self._gpus = block_columns(algo)[0][algo.steps.block]
        self._starts = np.column_stack((starts, np.zeros(len(starts), np.int64)))
        self._stream_slots = [StreamSlot(rank, 0) for rank in range(len(algo.gpus))]
        self._streams = np.zeros(len(algo.steps.s), np.int64)
        self._bits: list[SignalSlot] = []
        self._parts: list[tuple[Ints, dict[str, ArrayLike]]] = []

    def lower(self, dependencies: Dependencies) -> tuple[Listing, Tasks]:
        algo, element = self._algo, self._element
        self._fork_and_join()
        self._depend(dependencies)
        self._move()
        memories = [
            memory
            for rank, (gpu, fifo_chunks) in enumerate(zip(algo.gpus, self._fifos.chunks.tolist(), strict=True))
            for memory in (
                MemorySlot(rank, "input"),
                MemorySlot(rank, "output"),
                MemorySlot(rank, "scratch", element, gpu.s_chunks * self._chunk),
                MemorySlot(rank, "fifo", element, fifo_chunks * self._chunk),
            )
        ]
        listing = Listing(memories, self._stream_slots, self._bits, lambda sites: sites.of_file(algo.file, algo.lines))
        return listing, self._tasks()

    def _tasks(self) -> Tasks:
        keys = np.concatenate([keys for keys, _ in self._parts])
        places = np.empty(len(keys), np.int64)
        places[np.argsort(keys, kind="stable")] = np.arange(len(keys))
        rows, firsts, done = np.zeros(len(keys), ROW), np.zeros(len(keys), np.int64), 0
        for keys, fields in self._parts:
            at, done = places[done : done + len(keys)], done + len(keys)
            for name, values in fields.items():
                (firsts if name == "first" else rows[name])[at] = values
        file = self._algo.file
        return Tasks(rows, firsts, lambda task: f"{file}:{rows['site'][task]}")

    def _add(self, steps: Ints, phase: _Phase, kind: Kind, **fields: ArrayLike) -> None:
        usual: dict[str, ArrayLike] = {
            "kind": kind,
            "stream": self._streams[steps],
            "site": self._algo.steps.line[steps],
        }
        self._parts.append((steps * len(_Phase) + phase, usual | fields))

    def _signal(self, steps: Ints, phase: _Phase, kind: Kind, bits: Ints, **fields: ArrayLike) -> None:
        options = Option.UNTIMED if kind == Kind.RECORD else 0
        self._add(steps, phase, kind, **{"ref": bits, "amount": NONE, "options": options, **fields})

    def _new_bits(self, bits: list[SignalSlot]) -> Ints:
        self._bits += bits
        return np.arange(len(self._bits) - len(bits), len(self._bits))

    def _fork_and_join(self) -> None:
        steps = self._algo.steps
        numbers, firsts, counts = np.unique(steps.block, return_index=True, return_counts=True)
        blocks, gpus = [self._algo.blocks[number] for number in numbers.tolist()], self._gpus[firsts]
        self._streams = np.repeat(len(self._stream_slots) + np.arange(len(blocks)), counts)
        subs = (np.arange(len(gpus)) - gpus.searchsorted(gpus) + 1).tolist()
        self._stream_slots += [
            StreamSlot(block.gpu, sub, f"tb {block.id}") for block, sub in zip(blocks, subs, strict=True)
        ]
        forks, joins = (
            self._new_bits([SignalSlot(block.gpu, f"tb {block.id} {what}") for block in blocks])
            for what in ("starts", "ends")
        )
        lines = np.array([block.line for block in blocks], np.int64)
        self._signal(self._gpus.searchsorted(gpus), _Phase.FORK, Kind.RECORD, forks, stream=gpus, site=lines)
        self._signal(firsts, _Phase.START, Kind.WAIT, forks, site=lines)
        self._signal(firsts + counts - 1, _Phase.FINISH, Kind.RECORD, joins, site=lines)
        self._signal(self._gpus.searchsorted(gpus, "right") - 1, _Phase.JOIN, Kind.WAIT, joins, stream=gpus, site=lines)

    def _depend(self, dependencies: Dependencies) -> None:
        """A notify is one bit, so each wait has its own, and a step publishes to each of them."""
        steps, ids, (waiters, publishers, _) = self._algo.steps, block_columns(self._algo)[1], dependencies
        columns = (column[waiters].tolist() for column in (steps.depid, steps.deps, ids[steps.block]))
        names = map(functools.cache("tb {} has published step {}, for tb {}".format), *columns)
        bits = self._new_bits(list(map(SignalSlot, self._gpus[waiters].tolist(), names)))
        self._signal(waiters, _Phase.DEPENDENCY, Kind.WAIT, bits)
        publishers, bits = publishers[publishers != NONE], bits[publishers != NONE]
        options = np.full(len(publishers), Option.UNTIMED)
        options[np.unique(publishers, return_index=True)[1]] = 0  # on a GPU, all of them are one store
        self._signal(publishers, _Phase.PUBLISH, Kind.RECORD, bits, options=options)

    def _operand(self, buffers: Ints, offsets: Ints) -> Ints:
        elements = self._starts[self._gpus, buffers] + offsets * self._chunk
        return addresses_in(self._gpus * _MEMORIES + buffers, elements * self._element.size_bytes)

    def _handshakes(self) -> tuple[Ints, Ints]:
        """Returns the address of the slot that each step receives from, and of the one that it sends to."""
        fifos = self._fifos
        full, taken = (
            self._new_bits(
                [
                    SignalSlot(receiver, f"slot {slot} from gpu {sender} on channel {chan} is {state}")
                    for sender, receiver, chan, slot in fifos.slots.tolist()
                ]
            )
            for state in ("full", "taken")
        )
        (sends, out), (receives, into) = fifos.sends, fifos.receives
        self._signal(receives, _Phase.FULL, Kind.WAIT, full[into])
        self._signal(sends, _Phase.TAKE, Kind.RECORD, taken[out], options=Option.UNTIMED | Option.BLOCKING)
        self._signal(sends, _Phase.DELIVER, Kind.RECORD, full[out], options=0)
        self._signal(receives, _Phase.RELEASE, Kind.WAIT, taken[into])
        slots = addresses_in(
            fifos.slots[:, 1] * _MEMORIES + _FIFO, fifos.offsets * self._chunk * self._element.size_bytes
        )
        inbox, outbox = np.zeros((2, len(self._gpus)), np.int64)
        inbox[receives], outbox[sends] = slots[into], slots[out]
        return inbox, outbox

    def _move(self) -> None:
        steps, (inbox, outbox) = self._algo.steps, self._handshakes()
        src, dst = self._operand(steps.srcbuf, steps.srcoff), self._operand(steps.dstbuf, steps.dstoff)
        for types, kind, to, source, options in (
            ((StepType.R, StepType.RCS), Kind.LOCAL_COPY, dst, inbox, Option.UNTIMED),
            ((StepType.RRC, StepType.RRCS), Kind.LOCAL_REDUCE, dst, src, Option.UNTIMED | Option.TWO_SOURCES),
            ((StepType.RRS,), Kind.LOCAL_REDUCE, inbox, src, Option.UNTIMED),
            ((StepType.CPY,), Kind.LOCAL_COPY, dst, src, 0),
            ((StepType.RE,), Kind.LOCAL_REDUCE, dst, src, 0),
            ((StepType.S,), Kind.WRITE, outbox, src, 0),
            ((StepType.RCS, StepType.RRS), Kind.WRITE, outbox, inbox, 0),
            ((StepType.RRCS,), Kind.WRITE, outbox, dst, 0),
        ):
            at = np.flatnonzero(np.isin(steps.type, types))
            self._add(
                at,
                _Phase.WRITE if kind == Kind.WRITE else _Phase.LOCAL,
                kind,
                options=options,
                element=self._element.code,
                op=self._op,
                dst=to[at],
                src=source[at],
                first=inbox[at],
                amount=steps.cnt[at] * self._chunk * self._element.size_bytes,
            )
