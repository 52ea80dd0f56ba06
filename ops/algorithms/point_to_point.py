"""Sends and receives. They use no sub streams."""

from collections.abc import Sequence

from ..executor import executor
from ..messages import Message
from ..rank import Rank
from .all_to_all import write_in_turn
from .work import Parts, bring, receive


@executor("send_recv")
async def send_recv(rank: Rank, to: int | None = None) -> None:
    """The root writes its input to the output of rank `to`, which is the next one unless given."""
    source, destination = map(rank.peer, rank.counts)  # The claim has read `to`, and checked it.
    if source.id == destination.id == rank.id:
        bring(rank.main, rank.output, rank.input)
    elif source.id == rank.id:
        rank.channel(to=destination, source=None).write(destination.output, rank.input)
    elif destination.id == rank.id:
        receive(rank, source)


@executor("batch_send_recv")
async def batch_send_recv(rank: Rank) -> None:
    """Every pair's first message, nearest pairs first; then the second. The order of a list cannot deadlock it."""
    messages: Sequence[Message] = rank.counts
    for turn in range(max((message.turn + 1 for message in messages), default=0)):
        now = [message for message in messages if message.turn == turn]
        write_in_turn(rank, _by_peer(rank, now, "send"), _by_peer(rank, now, "recv"), in_place=False)


def _by_peer(rank: Rank, messages: Sequence[Message], kind: str) -> Parts:
    parts = [slice(0, 0)] * rank.size
    for message in messages:
        if message.kind == kind:
            parts[message.peer] = message.span
    return parts
