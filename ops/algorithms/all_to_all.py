"""All-to-all. `sends` cuts a rank's input by destination, and `receives` cuts its output by source."""

from ...devices.errors import Unsupported
from ..executor import executor
from ..rank import Rank
from .mesh import exchange
from .work import Parts, blocks, bring, length, piece, slot_count


def write_directly(rank: Rank, sends: Parts, receives: Parts, landings: Parts) -> None:
    """A mesh for a rank that knows the `landings` of its data in the others' outputs."""
    writes = [(rank.peer(to).output[landings[to]], rank.input[sends[to]]) for to in range(rank.size)]
    exchange(rank, writes, list(map(length, receives)))
    bring(rank.main, *writes[rank.id])


def write_to_inboxes(rank: Rank, sends: Parts, receives: Parts) -> None:
    """A mesh through a slot of scratch for each source. It works in place, and needs no other rank's counts."""
    me, p, main = rank.id, rank.size, rank.main
    room, longest = _room(rank, sends, receives, slots=p)
    for done in range(0, longest, room):
        pieces = [rank.input[piece(part, done, room)] for part in sends]
        places = [rank.output[piece(part, done, room)] for part in receives]
        writes = [(rank.peer(to).scratch[me * room : me * room + len(src)], src) for to, src in enumerate(pieces)]
        bring(main, *writes[me])
        exchange(rank, writes, list(map(len, places)))
        for source, place in enumerate(places):
            if len(place):
                main.local_copy(place, rank.scratch[source * room : source * room + len(place)])


def write_in_turn(rank: Rank, sends: Parts, receives: Parts) -> None:
    """Step k writes to the inbox of the rank k ahead, and empties this one's of what the rank k behind wrote."""
    me, p, main = rank.id, rank.size, rank.main
    room, longest = _room(rank, sends, receives, slots=p + 1 if rank.in_place else 1)
    for done in range(0, longest, room):
        pieces = [rank.input[piece(part, done, room)] for part in sends]
        if rank.in_place:  # What comes in would overwrite what has yet to go out.
            for to, src in enumerate(pieces):
                pieces[to] = rank.scratch[(to + 1) * room : (to + 1) * room + len(src)]
                main.local_copy(pieces[to], src)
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


def _room(rank: Rank, sends: Parts, receives: Parts, slots: int) -> tuple[int, int]:
    """The size of a slot, which is the same on every rank, and that of this rank's longest part."""
    longest = max(map(length, (*sends, *receives)))
    room = slot_count(rank.scratch, slots, len(rank.scratch) + 1) if longest else 1
    if rank.in_place and longest > room and sends != receives:
        raise Unsupported(
            f"in place, rank {rank.id} would overwrite data that it has yet to send: it sends from other ranges than "
            f"it receives in, so it needs scratch for {slots} slots of {longest:,} elements, not {room:,}"
        )
    return room, longest


@executor("all_to_all")
async def mesh(rank: Rank) -> None:
    """Every rank writes to all the others at once."""
    parts = blocks(rank.count, rank.size)
    if rank.in_place:
        write_to_inboxes(rank, parts, parts)
    else:
        write_directly(rank, parts, parts, [parts[rank.id]] * rank.size)


@executor("all_to_all")
async def pairwise(rank: Rank) -> None:
    """Step k sends to rank r + k, and receives from rank r - k."""
    parts = blocks(rank.count, rank.size)
    write_in_turn(rank, parts, parts)
