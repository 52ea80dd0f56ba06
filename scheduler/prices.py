"""What each kind of task costs."""

from .compiled import inline
from .routes import route_compute, route_transfer, signal_ps
from .rows import LAST_MOVE, Kind, Option, Record
from .state import State


@inline
def price(state: State, stream: int, row: Record) -> int:
    """Give a task its route, and return the time that it takes before that."""
    rank = state.agenda.streams[stream].rank
    if row.options & Option.UNTIMED:
        state.network.flows[stream].hops = 0
        return 0
    if row.kind <= LAST_MOVE or row.kind == Kind.MEMSET or row.kind == Kind.FILL:
        peer = row.ref if row.kind <= LAST_MOVE else rank
        src, dst = (peer, rank) if row.kind >= Kind.READ else (rank, peer)
        return route_transfer(state.fabric, state.network, stream, src, dst, row.amount)
    if row.kind <= Kind.WAIT_FLAG:
        return signal_ps(state.fabric, rank, state.signals[row.ref].rank)
    if row.kind == Kind.COMPUTE:
        route_compute(state.fabric, state.network, stream, rank, row.amount, row.dst)
    elif row.kind == Kind.BEGIN:
        return int(state.fabric.device[0].launch_ps)
    return int(row.amount) if row.kind == Kind.SLEEP else 0
