"""The data movement of a checked launch, in an order in which it can run, and in equal chunks."""

from typing import Final, NamedTuple

import numpy as np

from ...devices.elements import reduction_code
from ...devices.errors import Unsupported
from ...scheduler.execution import Execution
from ...scheduler.table.addresses import offset_of, region_of
from ...scheduler.table.kinds import HOST_COPIES, Kind, is_data_wait, is_move, is_packet_move, is_put, is_reduce
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE
from ..collectives.shape import Shape
from .reading import first_sources, launch_numbers, refuse_task, require_no_host_code, require_plain_launches

BUFFERS: Final = ("i", "o", "s")
SCRATCH = BUFFERS.index("s")
#: The rows of a column that has two.
DST, SRC = 0, 1


class Capacity(NamedTuple):
    """What a format can hold."""

    #: To follow "cannot": "be exported as MSCCL XML", say.
    exported: str
    #: In one buffer.
    most_chunks: int
    #: Whether puts and packets may become plain transfers.
    takes_puts: bool


class Transfers(NamedTuple):
    """dst = src, or dst = dst ⊕ src. Those with two rows have the destination's first."""

    tasks: Ints
    reduces: Bools
    counts: Ints
    gpus: Ints
    buffers: Ints
    offsets: Ints
    #: Whether it is in a window, which starts as zeros.
    zeroed: Bools


class Chunked(NamedTuple):
    transfers: Transfers
    chunk_bytes: int
    #: By GPU and buffer, in chunks.
    lengths: Ints


def _moves(execution: Execution, shape: Shape, exported: str, takes_puts: bool) -> Ints:
    """The first launch's moves that change anything."""
    require_plain_launches(execution, exported)
    require_no_host_code(execution, exported)
    rows, order = execution.rows, execution.order
    order = order[launch_numbers(execution)[order] == 0]
    kinds = rows["kind"][order]
    for task in order[np.isin(kinds, (Kind.MEMSET, Kind.FILL, Kind.DIVIDE, Kind.COMPUTE, Kind.TRAFFIC, *HOST_COPIES))]:
        why = "its steps only copy and reduce"
        refuse_task(execution, task, f"a {execution.kind(task).word} task cannot {exported}: {why}")
    for task in () if takes_puts else order[is_put(kinds) | is_packet_move(kinds) | is_data_wait(kinds)]:
        why = "its runtimes choose how data travels; export it as JSON"
        refuse_task(execution, task, f"a {execution.kind(task).word} task cannot {exported}: {why}")
    moves = order[is_move(kinds) & (rows["amount"][order] > 0)]
    reduces = is_reduce(rows["kind"][moves])
    foreign = (rows["element"][moves] != shape.element.code) | (rows["op"][moves] != reduction_code(shape.op))
    for task in moves[reduces & foreign]:
        refuse_task(execution, task, f"a reduce with a type or reduction of its own cannot {exported}")
    return moves[reduces | (rows["dst"][moves] != rows["src"][moves])]


def _one_source_each(execution: Execution, moves: Ints) -> tuple[Ints, Bools, Ints]:
    """Tasks, whether they reduce, and their addresses. dst = a ⊕ b becomes a copy and a reduce."""
    rows, firsts = execution.rows, first_sources(execution, moves)
    dst, src = rows["dst"][moves], rows["src"][moves]
    firsts, src = np.where(src == dst, (src, firsts), (firsts, src))  # every reduction is commutative
    picks = np.repeat(np.arange(len(moves)), 1 + (firsts != dst))
    copying = np.append(picks[:-1] == picks[1:], False)[: len(picks)]
    addresses = np.array((dst[picks], np.where(copying, firsts[picks], src[picks])))
    return moves[picks], is_reduce(rows["kind"][moves])[picks] & ~copying, addresses


def _packed(addresses: Ints, sizes: Ints, gpus: Ints, totals: Ints) -> Ints:
    """Offsets in one scratch buffer per GPU that has no gaps. Adds the bytes that each needs to `totals`."""
    order = np.argsort(addresses, kind="stable")
    starts, reach = addresses[order], np.maximum.accumulate((addresses + sizes)[order])
    opens = np.append(True, starts[1:] >= reach[:-1])[: len(starts)]
    firsts, lengths = starts[opens], reach[np.roll(opens, -1)] - starts[opens]
    homes, places = gpus[order][opens], np.empty(len(firsts), np.int64)
    np.add.at(totals, homes, lengths)
    by_home = np.argsort(homes, kind="stable")
    places[by_home] = lengths[by_home].cumsum() - lengths[by_home] - (totals.cumsum() - totals)[homes[by_home]]
    runs = firsts.searchsorted(addresses, "right") - 1
    packed: Ints = places[runs] + addresses - firsts[runs]
    return packed


def chunked(execution: Execution, shape: Shape, capacity: Capacity) -> Chunked:
    """The chunk is the largest that divides every offset and size. Scratch, windows and allocations become `s`."""
    exported, most_chunks, takes_puts = capacity
    if not shape.count:
        raise Unsupported(f"a count of 0 cannot {exported}")
    regions, item_bytes = execution.table.regions, shape.element.size_bytes
    tasks, reduces, addresses = _one_source_each(execution, _moves(execution, shape, exported, takes_puts))
    roles, lengths = np.full(len(regions), SCRATCH), np.zeros((shape.ranks, len(BUFFERS)), np.int64)
    for launch in execution.launches:
        lengths[launch.member, :2] = launch.input.size_bytes, launch.output.size_bytes
        # In place, the two are one allocation, and the larger stands for it.
        for role in (0, 1) if launch.output.count > launch.input.count else (1, 0):
            roles[(launch.input, launch.output)[role].region.id] = role
    homes, zeroed = np.array([(region.rank, region.zeroed) for region in regions], np.int64).T
    sizes, places = execution.rows["amount"][tasks], region_of(addresses)
    gpus, buffers, offsets = homes[places], roles[places], offset_of(addresses)
    spare, both = buffers == SCRATCH, np.array((sizes, sizes))
    offsets[spare] = _packed(addresses[spare], both[spare], gpus[spare], lengths[:, SCRATCH])
    whole_bytes = int(np.gcd.reduce(lengths[:, :2].ravel(), initial=shape.count * item_bytes))
    grains = np.gcd.accumulate(np.gcd(np.gcd(*offsets), np.gcd(sizes, whole_bytes)))
    chunk_bytes = int(grains[-1]) if len(tasks) else whole_bytes
    if chunk_bytes % item_bytes:
        refuse_task(execution, tasks[(grains % item_bytes != 0).argmax()], f"part of an element cannot {exported}")
    if len(tasks) and lengths.max() > most_chunks * chunk_bytes:
        refuse_task(
            execution,
            tasks[(grains == chunk_bytes).argmax()],
            f"this task makes the chunk as small as {chunk_bytes:,} bytes, so a buffer needs "
            f"{lengths.max() // chunk_bytes:,} chunks, and the runtimes take {most_chunks:,}; "
            "export with a count that splits evenly",
        )
    transfers = Transfers(tasks, reduces, sizes // chunk_bytes, gpus, buffers, offsets // chunk_bytes, zeroed[places])
    return Chunked(transfers, chunk_bytes, lengths // chunk_bytes)


class Halves(NamedTuple):
    """A *half* is one GPU's part in a transfer: a send, a receive, or a local one. They keep the transfers' order."""

    #: Each one's transfer.
    of: Ints
    sending: Bools
    remote: Bools


def halves_of(transfers: Transfers) -> Halves:
    remote = transfers.gpus[DST] != transfers.gpus[SRC]
    of, second = spread(1 + remote)
    return Halves(of, remote[of] & (second == 0), remote[of])


def _accesses(transfers: Transfers, halves: Halves) -> tuple[Ints, Ints, Ints]:
    """Cell, half and side of each access to each piece of memory, by cell and then in order."""
    places, sides = np.nonzero(np.column_stack((~halves.sending, halves.sending | ~halves.remote)))
    at, stride = (sides, halves.of[places]), (transfers.offsets + transfers.counts).max(initial=0) + 1
    firsts = (transfers.gpus[at] * len(BUFFERS) + transfers.buffers[at]) * stride + transfers.offsets[at]
    _, ends = np.unique(np.concatenate((firsts, firsts + transfers.counts[halves.of[places]])), return_inverse=True)
    picks, within = spread(ends[len(firsts) :] - ends[: len(firsts)])
    cells = ends[picks] + within
    order = np.argsort(cells, kind="stable")
    return cells[order], places[picks[order]], sides[picks[order]]


def dependencies(execution: Execution, transfers: Transfers, halves: Halves, exported: str) -> tuple[Ints, Ints]:
    """Pairs of halves on one GPU: each access after the last write, and each write after the reads."""
    cells, places, sides = _accesses(transfers, halves)
    of, fresh = halves.of[places], np.diff(cells, prepend=NONE) != 0
    for transfer in of[fresh & (transfers.zeroed[sides, of] == 1) & ((sides == SRC) | transfers.reduces[of])]:
        why = "it relies on a window's first zeros, and the runtimes do not clear their scratch"
        refuse_task(execution, transfers.tasks[transfer], f"this task cannot {exported}: {why}")
    accesses, writes, reads = np.arange(len(cells)), np.flatnonzero(sides == DST), np.flatnonzero(sides == SRC)
    padded = np.append(writes, NONE)
    early = np.concatenate((padded[writes.searchsorted(accesses) - 1], reads))
    late = np.concatenate((accesses, padded[writes.searchsorted(reads)]))
    real = (early != NONE) & (late != NONE) & (cells[early] == cells[late])
    return places[early[real]], places[late[real]]


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """Each index as many times as its count says, and beside it 0, 1, 2... for its copies."""
    picks = np.repeat(np.arange(len(counts)), counts)
    return picks, np.arange(len(picks)) - (counts.cumsum() - counts)[picks]
