"""A fused kernel's own collectives, as Ascend C gives them: started once, and waited for one turn at a time."""

import itertools
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...devices.elements import divisor_of, reduction_code
from ...devices.errors import UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from ..executor.barrier import Barrier, name_in_group
from ..executor.fork import Fork
from ..executor.launch import CollectiveLaunch, Launcher
from ..executor.rank import Rank
from ..executor.split import split
from .params import whole
from .symmetric import Location, locate
from .turns import Handle, Server, Turns

MAX_TURNS = 2**16
#: The elements of each turn: one number for all, or a list.
Count = int | Iterable[int]


class _Call(NamedTuple):
    """What all ranks must agree on."""

    collective: str
    parts: list[slice]
    stride: int
    dtype: str
    op: str | None
    committed: bool
    #: Where peers write, if they write to `recv` itself.
    recv: Location | None

    def __str__(self) -> str:
        counts = [part.stop - part.start for part in self.parts]
        words = [f"counts {counts[:8]} of {self.dtype}", f"repeat {len(counts)}", f"stride {self.stride}"]
        words += [f"op {self.op}"] if self.op else []
        words += ["producers"] if self.committed else []
        words += [f"recv at {self.recv}"] if self.recv else []
        return f"{self.collective}({', '.join(words)})"


class _Calls:
    """For each launch, how many calls each rank has made, and how the first to make each one made it."""

    def __init__(self, launcher: Launcher) -> None:
        self._launches = weakref.WeakKeyDictionary[CollectiveLaunch, tuple[Counter[Hashable], dict[Hashable, Any]]]()

    def number(self, rank: Rank, name: Hashable, call: _Call) -> int:
        made, firsts = self._launches.setdefault(rank.collective_launch, (Counter(), {}))
        number = made[name, rank.id]
        made[name, rank.id] += 1
        caller, first = firsts.setdefault((name, number), (rank.id, call))
        if call != first:
            raise UsageError(
                f"call {number + 1} of the kernel is {first} on rank {caller}, but {call} on rank {rank.id}"
            )
        return number


class FusedKernel:
    """`with FusedKernel(rank, streams=4) as kernel:` meets the other ranks, and forks `kernel.streams` for the work.

    Inside the block the main stream stands for the device's communication server, so it takes no other tasks. It
    carries out the collectives in the order of their calls, and sends on `lanes` more streams.

    Every collective takes `count`, the elements of one turn, and `repeat`; or a list with each turn's count. Turns lie
    end to end. `stride` is the distance between ranks' blocks: all the turns' elements, unless given. Without
    `producers`, a collective may use `send` and `recv` from the start of the block to its end. With them, it may use a
    turn's part from when each of those streams has called `handle.commit`, until `handle.wait` returns.
    """

    def __init__(self, rank: Rank, streams: int = 1, *, lanes: int = 16, name: Hashable = "kernel") -> None:
        self._barrier, self._rank = Barrier(rank, name), rank
        self._name = name_in_group(rank, name)
        self._lanes, self._width = min(whole("lanes", lanes), rank.size), whole("streams", streams, 0)
        self.streams: list[Stream] = []
        self._open: set[Stream] = set()
        self._server: Server | None = None

    def __enter__(self) -> Self:
        rank, site = self._rank, self._rank.main.table.here()
        self._barrier.meet(site, rank.main)  # every rank has begun, so its buffers may be written
        self._fork = Fork(site, rank.resources, rank.resources.unforked(self._lanes + self._width))
        forked = self._fork.__enter__()
        self._server, self.streams = Server(rank, forked[: self._lanes], self._barrier.count), forked[self._lanes :]
        self._open = set(self.streams)
        #: The table's lengths between which the caller, and not a collective, has queued tasks.
        self._callers_edges = [len(rank.main.table)]
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._open.clear()
        self._server, main = None, self._rank.main
        if error_type is None:
            edges, streams = [*self._callers_edges, len(main.table)], main.table.rows["stream"]
            if any(np.any(streams[first:end] == main.id) for first, end in zip(edges[::2], edges[1::2], strict=True)):
                raise UsageError("inside a kernel the main stream serves its collectives; use one of kernel.streams")
        self._fork.__exit__(error_type)

    def all_gather(
        self,
        recv: Buffer,
        send: Buffer,
        count: Count,
        *,
        stride: int | None = None,
        repeat: int = 1,
        producers: Sequence[Stream] = (),
    ) -> Handle:
        """Turn by turn, rank r's `send` lands in every rank's `recv`, from r * stride on."""
        return self._start("all_gather", recv, send, _parts(count, repeat), stride, None, producers)

    def all_to_all(
        self,
        recv: Buffer,
        send: Buffer,
        count: Count,
        *,
        stride: int | None = None,
        repeat: int = 1,
        producers: Sequence[Stream] = (),
    ) -> Handle:
        """Turn by turn, block j of rank r's `send` lands in block r of rank j's `recv`."""
        return self._start("all_to_all", recv, send, _parts(count, repeat), stride, None, producers)

    def reduce_scatter(
        self,
        recv: Buffer,
        send: Buffer,
        count: Count,
        *,
        stride: int | None = None,
        repeat: int = 1,
        op: str | None = None,
        producers: Sequence[Stream] = (),
    ) -> Handle:
        """Turn by turn, rank r's `recv` gets the reduction of block r of every rank's `send`, in rank order."""
        return self._start("reduce_scatter", recv, send, _parts(count, repeat), stride, op or self._rank.op, producers)

    def all_reduce(
        self,
        recv: Buffer,
        send: Buffer,
        count: Count,
        *,
        repeat: int = 1,
        op: str | None = None,
        producers: Sequence[Stream] = (),
    ) -> Handle:
        """Turn by turn, `recv` gets the reduction of every rank's `send`, in rank order."""
        return self._start("all_reduce", recv, send, _parts(count, repeat), None, op or self._rank.op, producers)

    def _start(
        self,
        collective: str,
        recv: Buffer,
        send: Buffer,
        parts: list[slice],
        stride: int | None,
        op: str | None,
        producers: Sequence[Stream],
    ) -> Handle:
        rank, table = self._rank, self._rank.main.table
        site, producers = table.here(3), [producers] if isinstance(producers, Stream) else list(producers)
        if self._server is None:
            raise UsageError(f"{collective} needs an open kernel: with rankloom.FusedKernel(rank) as kernel")
        if not self._open.issuperset(producers) or len(set(producers)) < len(producers):
            raise UsageError("producers= takes some of kernel.streams, each once")
        stride = _checked_stride(rank, collective, recv, send, parts[-1].stop if parts else 0, stride)
        location = None if collective == "reduce_scatter" else locate(rank, recv)
        call = _Call(collective, parts, stride, send.dtype, op, bool(producers), location)
        name = self._name, rank.launcher.state(_Calls).number(rank, self._name, call)
        turns = Turns(self._server, site, name, len(parts), producers)
        self._callers_edges.append(len(table))
        (_queue_reduces if op else _queue_copies)(turns, site, name, call, recv, send)
        self._callers_edges.append(len(table))
        return Handle(turns, self._open)


def _parts(count: Count, repeat: int) -> list[slice]:
    if not isinstance(count, Iterable):
        counts = [whole("count", count, 0, 2**43)] * whole("repeat", repeat, most=MAX_TURNS)
    elif len(counts := [whole("count", each, 0, 2**43) for each in count]) > MAX_TURNS or repeat not in (
        1,
        len(counts),
    ):
        raise UsageError(f"count lists {len(counts):,} turns; repeat must agree, and the limit is {MAX_TURNS:,}")
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(counts)])))


def _checked_stride(rank: Rank, collective: str, recv: Buffer, send: Buffer, total: int, stride: int | None) -> int:
    stride = total if stride is None else whole("stride", stride, 0, 2**43)
    if stride < total:
        raise UsageError(f"{collective}: the turns take {total:,} elements of a block, so stride cannot be {stride:,}")
    for name, buffer, has_blocks in (
        ("recv", recv, collective in ("all_gather", "all_to_all")),
        ("send", send, collective in ("reduce_scatter", "all_to_all")),
    ):
        if type(buffer) is not Buffer or buffer.rank != rank.main.rank:
            raise UsageError(f"{collective}: {name} must be a buffer of this rank, not {buffer!r}")
        needed = total + (rank.size - 1) * stride if has_blocks and total else total
        if len(buffer) < needed:
            raise UsageError(f"{collective}: {name} needs {needed:,} elements, and {buffer} has {len(buffer):,}")
    if recv.element is not send.element:
        raise UsageError(f"{collective}: recv is {recv.dtype}, and send is {send.dtype}")
    return stride


def _block(buffer: Buffer, call: _Call, number: int, part: slice) -> Buffer:
    start = number * call.stride if part.stop > part.start else -part.start
    return buffer[start + part.start : start + part.stop]


def _queue_copies(turns: Turns, site: int, name: Hashable, call: _Call, recv: Buffer, send: Buffer) -> None:
    assert call.recv
    rank, gathers = turns.rank, call.collective == "all_gather"
    theirs = [call.recv.on(rank.peer(peer)) for peer in range(rank.size)]

    def queue(turn: int, part: slice) -> None:
        turns.begin(turn)
        turns.exchange(
            turn, lambda to: (_block(theirs[to], call, rank.id, part), _block(send, call, 0 if gathers else to, part))
        )
        turns.end(turn)

    for turn, part in enumerate(call.parts):
        queue(turn, part)


def _queue_reduces(turns: Turns, site: int, name: Hashable, call: _Call, recv: Buffer, send: Buffer) -> None:
    """Each rank's share lands in a slot of an inbox, and the slots are added up in the first."""
    assert call.op
    rank, main, op, code = turns.rank, turns.rank.main, call.op, reduction_code(call.op)
    total = call.parts[-1].stop if call.parts else 0
    inbox_name, inbox_count = (name, "inbox", total, send.dtype), total * rank.size
    inboxes = [rank.peer(peer).window(inbox_name, inbox_count, send.element) for peer in range(rank.size)]
    theirs = [call.recv.on(rank.peer(peer)) for peer in range(rank.size)] if call.recv else []

    def queue(turn: int, part: slice) -> None:
        pieces = split(send[part], rank.size) if theirs else []
        shares = [send[part][each] for each in pieces] or [_block(send, call, to, part) for to in range(rank.size)]

        def slot(owner: int, source: int) -> Buffer:
            start = source * total + part.start
            return inboxes[owner][start : start + len(shares[owner])]

        turns.begin(turn)
        turns.exchange(turn, lambda to: (slot(to, rank.id), shares[to]))
        result = slot(rank.id, 0)
        for source in range(1, rank.size):
            main.move(site, Kind.LOCAL_REDUCE, result, slot(rank.id, source), code, 0)
        if (divisor := divisor_of(op, rank.size)) > 1:
            main.queue_divide(site, result, divisor, 0)
        if theirs:
            turns.share_sum(turn, lambda to: (theirs[to][part][pieces[rank.id]], result))
        else:
            main.move(site, Kind.LOCAL_COPY, recv[part], result, code, 0)
        turns.end(turn)

    for turn, part in enumerate(call.parts):
        queue(turn, part)
