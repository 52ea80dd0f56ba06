"""All-to-all. `sends` cuts a rank's input by destination, and `receives` cuts its output by source."""

from collections.abc import Sequence

from ...devices.errors import Unsupported
from ...scheduler.handles import Buffer
from ..executor import executor
from ..rank import Peer, Rank
from ..uneven import Sizes
from .mesh import exchange
from .work import Parts, blocks, bring, length, packed, piece, slot_count


def write_directly(rank: Rank, sends: Parts, receives: Parts, landings: Parts) -> None:
    """A mesh for a rank that knows the `landings` of its data in the others' outputs."""
    if rank.in_place:  # A write would land on data that has yet to go out.
        write_to_inboxes(rank, sends, receives)
        return
    writes = [(rank.peer(to).output[landings[to]], rank.input[sends[to]]) for to in range(rank.size)]
    exchange(rank, writes, list(map(length, receives)))
    bring(rank.main, *writes[rank.id])


def write_to_inboxes(rank: Rank, sends: Parts, receives: Parts) -> None:
    """A mesh through a slot of scratch for each source. It works in place, and needs no other rank's counts."""
    me, p, main = rank.id, rank.size, rank.main
    room, longest = _room(rank, sends, receives, p, rank.in_place)
    for done in range(0, longest, room):
        pieces = [rank.input[piece(part, done, room)] for part in sends]
        places = [rank.output[piece(part, done, room)] for part in receives]
        writes = [(rank.peer(to).scratch[me * room : me * room + len(src)], src) for to, src in enumerate(pieces)]
        bring(main, *writes[me])
        exchange(rank, writes, list(map(len, places)))
        for source, place in enumerate(places):
            if len(place):
                main.local_copy(place, rank.scratch[source * room : source * room + len(place)])


def write_in_turn(rank: Rank, sends: Parts, receives: Parts, in_place: bool) -> None:
    """Step k writes to the inbox of the rank k ahead, and empties this one's of what the rank k behind wrote."""
    me, p, main = rank.id, rank.size, rank.main
    room, longest = _room(rank, sends, receives, p + 1 if in_place else 1, in_place)
    for done in range(0, longest, room):
        pieces = [rank.input[piece(part, done, room)] for part in sends]
        if in_place:  # What comes in would overwrite what has yet to go out.
            for id, src in enumerate(pieces):
                pieces[id] = rank.scratch[(id + 1) * room : (id + 1) * room + len(src)]
                main.local_copy(pieces[id], src)
        main.local_copy(rank.output[piece(receives[me], done, room)], pieces[me])
        for k in range(1, p):
            to, source = rank.peer((me + k) % p), rank.peer((me - k) % p)
            src, place = pieces[to.id], rank.output[piece(receives[source.id], done, room)]
            link = rank.channel(to if src.count else None, source if place.count else None)
            if src.count:
                link.write(to.scratch[0 : src.count], src)
            else:
                with link:
                    pass
            if place.count:
                main.local_copy(place, rank.scratch[0 : place.count])


def _room(rank: Rank, sends: Parts, receives: Parts, slots: int, in_place: bool) -> tuple[int, int]:
    """The size of a slot, which is the same on every rank, and that of this rank's longest part."""
    longest = max(map(length, (*sends, *receives)))
    room = slot_count(rank.scratch, slots, len(rank.scratch) + 1) if longest else 1
    if in_place and longest > room and list(sends) != list(receives):
        raise Unsupported(
            f"in place, rank {rank.id} would overwrite data that it has yet to send: it sends from other ranges than "
            f"it receives in, so it needs scratch for {slots} slots of {longest:,} elements, not {room:,}"
        )
    return room, longest


@executor("all_to_all")
async def mesh(rank: Rank) -> None:
    """Every rank writes to all the others at once."""
    parts = blocks(rank.count, rank.size)
    write_directly(rank, parts, parts, [parts[rank.id]] * rank.size)


@executor("all_to_all")
async def pairwise(rank: Rank) -> None:
    """Step k sends to rank r + k, and receives from rank r - k."""
    parts = blocks(rank.count, rank.size)
    write_in_turn(rank, parts, parts, rank.in_place)


@executor("all_to_all_v")
async def mesh_v(rank: Rank) -> None:
    """Every rank writes to all the others at once, through their scratch, for it knows only its own counts."""
    write_to_inboxes(rank, rank.counts.sends, rank.counts.receives)


@executor("all_to_all_v")
async def pairwise_v(rank: Rank) -> None:
    """Step k sends to rank r + k, and receives from rank r - k."""
    write_in_turn(rank, rank.counts.sends, rank.counts.receives, rank.in_place)


@executor("all_to_all_v")
async def negotiated_v(rank: Rank) -> None:
    """The ranks first exchange counts and displacements through memory, and then write straight to the outputs."""
    own: Sizes = rank.counts
    told = await _tell(rank, list(zip(own.send_counts, own.recv_displacements, strict=True)))
    receives = [slice(first, first + count) for first, (count, _) in zip(own.recv_displacements, told, strict=True)]
    landings = [slice(first, first + count) for count, (_, first) in zip(own.send_counts, told, strict=True)]
    write_directly(rank, own.sends, receives, landings)


async def _tell(rank: Rank, pairs: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Give each rank its pair of numbers, and return the pair that each has for this one."""
    me, p, parts = rank.id, rank.size, blocks(2, rank.size)

    def numbers(peer: Peer, name: str) -> Buffer:
        return peer.window(name, 2 * p, "int64")

    outgoing = numbers(rank, "counts out")
    rank.main.fill(outgoing, [number for pair in pairs for number in pair])
    writes = [(numbers(rank.peer(to), "counts in")[parts[me]], outgoing[parts[to]]) for to in range(p)]
    exchange(rank, writes, [2] * p)
    rank.main.local_copy(*writes[me])
    told: list[list[int]] = (await rank.main.fetch(numbers(rank, "counts in"))).reshape(p, 2).tolist()
    return told


@executor("all_to_all_vc")
async def mesh_vc(rank: Rank) -> None:
    """Every rank writes to all the others at once, straight to their outputs, for it knows the whole matrix."""
    me, matrix = rank.id, rank.counts
    firsts = matrix[:me].sum(axis=0).tolist()
    landings = [slice(first, first + count) for first, count in zip(firsts, matrix[me].tolist(), strict=True)]
    write_directly(rank, packed(matrix[me].tolist()), packed(matrix[:, me].tolist()), landings)


@executor("all_to_all_vc")
async def pairwise_vc(rank: Rank) -> None:
    """Step k sends to rank r + k, and receives from rank r - k."""
    sends, receives = packed(rank.counts[rank.id].tolist()), packed(rank.counts[:, rank.id].tolist())
    write_in_turn(rank, sends, receives, rank.in_place)
