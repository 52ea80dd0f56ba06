"""The cross-rank barrier, on flags."""

from collections.abc import Hashable

from ...devices.errors import UsageError
from ...scheduler.stream import Stream
from ...scheduler.table.flag_values import Comparison
from ...scheduler.table.handles import Buffer
from ...scheduler.table.kinds import Kind
from ...scheduler.table.operands import order_option
from .rank import Rank

#: The orders of a barrier's post and of its wait.
_HALVES = {
    "acq_rel": ("release", "acquire"),
    "release": ("release", "relaxed"),
    "acquire": ("relaxed", "acquire"),
    "relaxed": ("relaxed", "relaxed"),
}


class Barrier:
    """After `wait`, a stream follows all that came before every rank's matching `post`. Calling it does both.

    Each rank counts its own posts in a window, so the same tasks serve every launch, also of a loaded operation.
    Barriers of one name share their counts. Tasks go on the main stream unless given another, and carry their
    caller's line.

    A `toggling` barrier keeps a state of two values in place of the count, as MegaMoE's second one does. It is safe
    only if something else keeps every rank from posting again before all have left it.
    """

    def __init__(self, rank: Rank, name: Hashable = "barrier", *, toggling: bool = False) -> None:
        if not isinstance(rank, Rank):
            raise UsageError(f"a barrier takes the executor's rank, not {rank!r}")
        name = name_in_group(rank, name)
        me, size = rank.id, rank.size
        others = [(me + step) % size for step in range(1, size)]
        # Adding half of a byte's range wraps round to where it was two posts before.
        dtype, self._step = ("uint8", 128) if toggling else ("int64", 1)
        # "At least", because a fast peer may have posted again already.
        self._comparison = Comparison.EQUAL if toggling else Comparison.AT_LEAST
        slots = rank.window(name, size, dtype)
        self._main = rank.main
        #: A local flag: how many times this rank has posted. Other flag tasks can take it as their value.
        self.count: Buffer = slots[me : me + 1]
        self._there = [rank.peer(peer).window(name, size, dtype)[me : me + 1] for peer in others]
        self._here = [slots[peer : peer + 1] for peer in others]

    def __call__(self, stream: Stream | None = None, *, order: str = "acq_rel") -> None:
        """`order` may also be "relaxed"; or "release" or "acquire", which leave the other half relaxed."""
        self.meet(self._main.table.here(), self._own(stream), order)

    def meet(self, site: int, stream: Stream, order: str = "acq_rel") -> None:
        """As calling it, for helpers that have a line of their own to give the tasks."""
        if not isinstance(order, str) or order not in _HALVES:
            raise UsageError(f"a barrier's order is one of {', '.join(_HALVES)}, not {order!r}")
        posting, waiting = _HALVES[order]
        self._post(site, stream, posting)
        self._wait(site, stream, waiting)

    def post(self, stream: Stream | None = None, *, order: str = "release") -> None:
        """Tell every rank that this one has come here. It does not block."""
        self._post(self._main.table.here(), self._own(stream), order)

    def wait(self, stream: Stream | None = None, *, order: str = "acquire") -> None:
        """Block until every rank has posted as often as this one."""
        self._wait(self._main.table.here(), self._own(stream), order)

    def _own(self, stream: Stream | None) -> Stream:
        if stream is not None and (not isinstance(stream, Stream) or stream.rank != self._main.rank):
            raise UsageError(f"rank {self._main.rank}'s barrier takes a stream of that rank, not {stream!r}")
        return stream or self._main

    def _post(self, site: int, stream: Stream, order: str) -> None:
        options = order_option(order, "release")
        stream.flag_task(site, Kind.ADD, self.count, self._step, options=options)
        for slot in self._there:
            stream.flag_task(site, Kind.STORE, slot, self.count, options=options)

    def _wait(self, site: int, stream: Stream, order: str) -> None:
        options = order_option(order, "acquire")
        for slot in self._here:
            stream.flag_task(site, Kind.WAIT_FLAG, slot, self.count, self._comparison, options=options)


def name_in_group(rank: Rank, name: Hashable) -> Hashable:
    """A name for a window or a signal, which differs from sub-group to sub-group."""
    if rank.members is rank.collective_launch.operation.ranks:
        return name
    return rank.launcher.member_lists.subgroup(tuple(rank.members))[1], name
