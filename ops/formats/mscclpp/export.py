"""From a checked execution to an execution plan.

The transfers run in rounds, with a barrier of each GPU's blocks between them. Every wait is for a signal of the same
round, so nothing can deadlock, and every read sees the write that it saw before, so the bits are the same. A block
holds few operations, so the rounds are cut into *shifts*, each with blocks and channels of its own. A semaphore hands
over from one shift to the next.
"""

import collections
import copy
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeVar

import msgspec

from ....devices.errors import Unsupported
from ....scheduler.execution import Execution
from ....scheduler.findings import base_name
from ...collectives.shape import Shape
from ...executor.executor import Executor
from ..reading import refuse_task
from ..transfers import Capacity, Transfers, chunked
from . import schema
from .rounds import EXPORTED, Chunks, Put, Round, Sum, rounds_of, staged
from .schema import Op

Item = TypeVar("Item")
_END_OF_ROUND = Op("barrier")
_Type = Literal["memory", "port"]
_TYPES: tuple[_Type, ...] = ("memory", "port")

#: Blocks wait for each other, so all must be resident at once. An A100 has this many multiprocessors.
MAX_BLOCKS = 108
#: How many blocks of a GPU work side by side. The first that fits is taken.
_WIDTHS = (64, 32, 16, 8, 4, 2, 1)
#: Into how many rounds the traffic between two GPUs is spread, if it has that many transfers.
_SLICES = (32, 8, 1)
#: For taking over from the shift before, and handing over to the next.
_HANDOVER_OPERATIONS = 3
_MOST_CHUNKS = 2**32 // schema.VECTOR_BYTES


class _NoRoom(Exception):
    def __init__(self, task: int, why: str) -> None:
        self.task, self.why = task, why


def plan_of(execution: Execution, executor: Executor, shape: Shape) -> schema.Plan:
    """The first launch of an execution that has no findings. Raises `Unsupported` at the line that is in the way."""
    collective = executor.collective.name
    if collective and collective not in schema.COLLECTIVES:
        raise Unsupported(f"{collective} cannot {EXPORTED}, which has {', '.join(schema.COLLECTIVES)}")
    if shape.op != "sum":
        raise Unsupported(f"op {shape.op} cannot {EXPORTED}: the executor's every reduction is a sum")
    transfers, _, lengths = chunked(execution, shape, Capacity(EXPORTED, _MOST_CHUNKS, takes_puts=True))
    transfers = staged(transfers, lengths)
    gpus = [schema.Gpu(id, i, o, s, [], [], [], []) for id, (i, o, s) in enumerate(lengths.tolist())]
    for shift in _best_shifts(execution, transfers):
        for id, crew in shift.items():
            crew.add_to(gpus[id])
    return schema.Plan(
        # The executor keeps a loaded plan under its name, so two that differ must not share one.
        name=f"{base_name(executor.name)} {zlib.crc32(msgspec.json.encode(gpus)):08x}",
        collective=schema.COLLECTIVES[collective] if collective else "custom",
        protocol="Simple",
        inplace=shape.in_place,
        gpus=gpus,
    )


def _best_shifts(execution: Execution, transfers: Transfers) -> list[dict[int, "_Crew"]]:
    """The most blocks side by side that fit, and for those the finest rounds."""
    domains, peers = execution.topology.domains, dict[int, set[int]]()
    for dst, src in zip(*transfers.gpus.tolist(), strict=True):
        peers.setdefault(dst, set()).update({src} - {dst})
        peers.setdefault(src, set()).update({dst} - {src})
    rounds = functools.cache(functools.partial(rounds_of, execution, transfers))
    most_peers, last = max(map(len, peers.values()), default=0), None
    for width in dict.fromkeys(max(min(width, most_peers), 1) for width in _WIDTHS):
        seats = {gpu: _Seats(gpu, own, width, domains) for gpu, own in peers.items()}
        for slices in {len(rounds(each)): each for each in _SLICES}.values():
            try:
                return _shifts(rounds(slices), seats)
            except _NoRoom as error:
                last = error
    assert last
    refuse_task(execution, last.task, f"this task cannot {EXPORTED}: {last.why}")


class _Seats:
    """Which of a GPU's blocks serves each peer, and through which type of channel."""

    def __init__(self, gpu: int, peers: set[int], most: int, domains: Sequence[int]) -> None:
        self.width = max(min(len(peers), most), 1)
        self.block_of = {peer: place % self.width for place, peer in enumerate(sorted(peers))}
        self.type_of: dict[int, _Type] = {peer: "memory" if domains[peer] == domains[gpu] else "port" for peer in peers}


def _shifts(rounds: Sequence[dict[int, Round]], seats: dict[int, _Seats]) -> list[dict[int, "_Crew"]]:
    """All GPUs change shifts at the same round, so that a channel has one block at each end."""
    shifts: list[dict[int, _Crew]] = [{}]
    for parts in rounds:
        if not _add_round(shifts[-1], parts, seats):
            shifts.append({})
            task = next(iter(parts.values())).task
            if not _add_round(shifts[-1], parts, seats):
                raise _NoRoom(task, "its GPU has more peers at once than its thread blocks have room for")
        for gpu, part in parts.items():
            count = sum(gpu in shift for shift in shifts)
            if count > schema.MAX_BARRIERS or count * seats[gpu].width > MAX_BLOCKS:
                raise _NoRoom(
                    part.task,
                    f"the {len(rounds):,} rounds of transfers do not fit gpu {gpu}'s {MAX_BLOCKS} thread blocks of "
                    f"{schema.MAX_OPERATIONS} operations and its {schema.MAX_BARRIERS} barriers; use fewer steps",
                )
    return shifts


def _add_round(shift: dict[int, "_Crew"], parts: dict[int, Round], seats: dict[int, _Seats]) -> bool:
    """Returns whether it fits. If not, the shift stays as it was."""
    crews = {gpu: shift[gpu].copy() if gpu in shift else _Crew(seats[gpu]) for gpu in parts}
    for gpu, part in parts.items():
        crews[gpu].add_round(part)
    fits = all(block.fits for crew in crews.values() for block in crew.blocks)
    if fits:
        shift.update(crews)
    return fits


class _Crew:
    """One GPU's blocks in one shift."""

    def __init__(self, seats: _Seats) -> None:
        self._seats = seats
        self.blocks = [_Block(seats) for _ in range(seats.width)]

    def copy(self) -> "_Crew":
        crew = copy.copy(self)
        crew.blocks = [block.copy() for block in self.blocks]
        return crew

    def add_round(self, part: Round) -> None:
        shares = collections.defaultdict[int, Round](lambda: Round(part.task))
        for peer in {*part.puts, *part.senders}:
            share = shares[self._seats.block_of[peer]]
            share.puts.update({peer: part.puts[peer]} if peer in part.puts else {})
            share.senders |= part.senders & {peer}
            share.awaits |= part.awaits & {peer}
            share.invites |= part.invites & {peer}
        puts = collections.Counter({id: len(share.puts) for id, share in shares.items()})
        by_load = sorted(range(len(self.blocks)), key=lambda id: (puts[id], len(self.blocks[id].ops)))
        for id, each in zip(itertools.cycle(by_load), part.sums):
            shares[id].sums.append(each)
        for id, share in shares.items():
            self.blocks[id].add_round(share)
        for block in self.blocks:
            block.ops.append(_END_OF_ROUND)

    def add_to(self, gpu: schema.Gpu) -> None:
        """Put these blocks after those that the GPU has."""
        assert gpu.semaphores is not None
        width, is_first = len(self.blocks), not gpu.threadblocks
        barrier = Op("barrier", barrier_id=len(gpu.threadblocks) // width, num_threadblocks=width)
        barrier = barrier if width > 1 else Op("nop")
        if not is_first:
            semaphore = (len(gpu.semaphores),)
            gpu.semaphores.append(schema.Semaphore(0))
            gpu.threadblocks[-1].ops.append(Op("sem_release", semaphore_ids=semaphore))
        for place, block in enumerate(self.blocks):
            ops = [barrier if op is _END_OF_ROUND else op for op in block.ops]
            if not is_first:
                ops = [Op("sem_acquire", semaphore_ids=semaphore), barrier, *ops] if place == 0 else [barrier, *ops]
            gpu.threadblocks.append(schema.Block(len(gpu.threadblocks), ops, *block.register(gpu)))


class _Block:
    def __init__(self, seats: _Seats) -> None:
        self._seats = seats
        self.ops: list[Op] = []
        #: By type of channel: the block's ids for peers, and for peers' buffers.
        self._channels: dict[_Type, dict[int, int]] = {type: {} for type in _TYPES}
        self._buffers: dict[_Type, dict[tuple[int, schema.BufferType], int]] = {type: {} for type in _TYPES}

    def copy(self) -> "_Block":
        block = _Block(self._seats)
        block.ops = list(self.ops)
        for type in _TYPES:
            block._channels[type], block._buffers[type] = dict(self._channels[type]), dict(self._buffers[type])
        return block

    @property
    def fits(self) -> bool:
        counts = (len(ids[type]) for ids in (self._channels, self._buffers) for type in _TYPES)
        has_room = len(self.ops) + _HANDOVER_OPERATIONS <= schema.MAX_OPERATIONS
        return has_room and max(counts) <= schema.MAX_CHANNELS

    def add_round(self, share: Round) -> None:
        """A port's last put carries its signal and a flush, as the executor's own `flush` does nothing."""
        memory, port = ([peer for peer in sorted(share.puts) if self._seats.type_of[peer] == type] for type in _TYPES)
        ready = [*self._signals("signal", share.invites), *self._signals("wait", share.awaits)]
        data = [
            *self._puts("put", "port", [(peer, put) for peer in port for put in share.puts[peer][:-1]]),
            *self._puts("put", "memory", [(peer, put) for peer in memory for put in share.puts[peer]]),
            *map(_local, share.sums),
        ]
        done = [
            *self._signals("signal", memory),
            *self._puts("pwsf", "port", [(peer, share.puts[peer][-1]) for peer in port]),
            *self._signals("wait", share.senders),
        ]
        for place, ops in enumerate(filter(None, (ready, data, done))):
            self.ops += [Op("nop"), *ops] if place else ops

    def _channel_ids(self, type: _Type, peers: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._channels[type].setdefault(peer, len(self._channels[type])) for peer in peers)

    def _signals(self, name: str, peers: Iterable[int]) -> Iterator[Op]:
        for type in _TYPES:
            for some in _batches([peer for peer in sorted(peers) if self._seats.type_of[peer] == type]):
                yield Op(name, channel_ids=self._channel_ids(type, some), channel_type=type)

    def _puts(self, name: str, type: _Type, puts: list[tuple[int, Put]]) -> Iterator[Op]:
        """The kernel takes every source of an operation from the buffer of the first."""
        ids = self._buffers[type]
        for buffer in dict.fromkeys(put.src.buffer for _, put in puts):
            for some in _batches([(peer, put) for peer, put in puts if put.src.buffer == buffer]):
                remote = (
                    schema.Operand(dst.first, dst.size, buffer_id=ids.setdefault((peer, dst.buffer), len(ids)))
                    for peer, (dst, _) in some
                )
                channels = self._channel_ids(type, (peer for peer, _ in some)) if type == "port" else ()
                yield Op(name, tuple(_operand(put.src) for _, put in some), tuple(remote), channels, type)

    def register(self, gpu: schema.Gpu) -> tuple[list[schema.BlockChannels], list[schema.BlockBuffers]]:
        """Add the block's channels and remote buffers to the GPU's lists, and return their places there."""
        assert gpu.channels is not None and gpu.remote_buffers is not None
        channels, buffers = [], []
        for type in _TYPES:
            if peers := tuple(self._channels[type]):
                first = sum(len(each.connected_to) for each in gpu.channels if each.channel_type == type)
                gpu.channels.append(schema.Channels(type, peers))
                channels.append(schema.BlockChannels(type, list(range(first, first + len(peers)))))
            if wanted := [schema.RemoteBuffer(peer, buffer, [type]) for peer, buffer in self._buffers[type]]:
                gpu.remote_buffers += [each for each in wanted if each not in gpu.remote_buffers]
                buffers.append(schema.BlockBuffers(type, list(map(gpu.remote_buffers.index, wanted))))
        return channels, buffers


def _batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    size = schema.MAX_OPERATION_CHANNELS
    return (items[first : first + size] for first in range(0, len(items), size))


def _operand(chunks: Chunks) -> schema.Operand:
    return schema.Operand(chunks.first, chunks.size, chunks.buffer)


def _local(each: Sum) -> Op:
    return Op("re" if len(each.sources) > 1 else "copy", tuple(map(_operand, each.sources)), (_operand(each.dst),))
