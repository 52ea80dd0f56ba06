"""Tracks: hidden streams that step through a folded collective's rows, with the costs and links of its tasks."""

from ..fold_state import CLEAR, FoldedGroup, FoldedMember, Track
from ..heap import schedule
from ..jit import inline, kernel
from ..network.flows import has_room_for_route, join_links, leave_links
from ..network.routes import signal_ps
from ..state import Phase, State
from ..table.kinds import Kind, Option, has_peer, is_overhead
from ..table.rows import NEVER_PS, NONE, Row
from .costs import overhead_ps, route_bytes
from .folded import act_as_gate, end_member, must_let_catch_up


@inline
def _group_of(state: State, track: Track) -> FoldedGroup:
    return state.folds.groups[state.folds.members[track.member].group]


@inline
def _peer(group: FoldedGroup, track: Track, row: Row) -> int:
    peer: int = track.origin + row.ref
    return peer - group.size if peer >= group.size else peer


@inline
def _notify(group: FoldedGroup, track: Track, row: Row) -> int:
    return int(group.first_notify + _peer(group, track, row) // group.period * group.notifies + row.dst)


@inline
def route_track(state: State, stream: int, track: Track, row: Row) -> int:
    """As `route_task`, for a row of a track. The route is given to `stream`."""
    group, member = _group_of(state, track), state.folds.members[track.member]
    state.network.flows[stream].hops = 0
    if row.options & Option.UNTIMED:
        return 0
    if is_overhead(row.kind):
        return overhead_ps(state, stream, member.rank, row, state.heap.clock[0].now_ps - member.started_ps)
    if row.kind == Kind.SLEEP:
        return int(row.amount)
    peer = state.folds.members[group.first_member + _peer(group, track, row)].rank
    if has_peer(row.kind):
        return route_bytes(state, stream, member.rank, peer, row)
    return signal_ps(state.fabric, member.rank, peer, row)


@inline
def _spend(track: Track, delay_ps: int) -> None:
    track.reached_ps += min(delay_ps, NEVER_PS - track.reached_ps)


@inline
def _make_ready(state: State, stream: int, ready: int) -> int:
    """Put a track before the first of a list, and return it."""
    state.folds.tracks[stream].next_ready = ready
    return stream


@inline
def _start_tracks(state: State, member: FoldedMember) -> int:
    """Returns the list of all but the first."""
    ready = NONE
    for stream in range(member.first_track + member.tracks - 1, member.first_track - 1, -1):
        track = state.folds.tracks[stream]
        track.row, track.reached_ps = track.first_row, member.started_ps
        state.heap.streams[stream].phase = Phase.READY
        if stream != member.first_track:
            ready = _make_ready(state, stream, ready)
    return ready


@inline
def _run_ahead(state: State, stream: int, ready: int) -> int:
    """Take a track to its next wait that must block, or to the next thing that it shares: links, cores or its end.

    Signals and delays need not wait for the clock, since judging has shown that each wait has the same record in every
    order. Returns the list `ready`, with the tracks that this one has woken.
    """
    cursor, track, notifies = state.heap.streams[stream], state.folds.tracks[stream], state.folds.notifies
    group, now_ps = _group_of(state, track), state.heap.clock[0].now_ps
    while track.row < track.end_row:
        row = state.folds.rows[track.row]
        if row.kind == Kind.WAIT:
            notify = _notify(group, track, row)
            if notifies[notify] >= CLEAR:
                notifies[notify] = stream + 1
                return ready
            track.reached_ps, notifies[notify] = max(track.reached_ps, ~notifies[notify]), CLEAR
            _spend(track, 0 if row.options & Option.UNTIMED else state.fabric.device[0].wait_ps)
        elif is_overhead(row.kind) and track.reached_ps > now_ps:
            break
        else:
            _spend(track, route_track(state, stream, track, row))
            if row.kind == Kind.RECORD:
                notify = _notify(group, track, row)
                if notifies[notify] > CLEAR:
                    ready = _make_ready(state, notifies[notify] - 1, ready)
                notifies[notify] = ~track.reached_ps
            elif state.network.flows[stream].hops:
                state.network.tally[0].folded_transfers += 1
                cursor.phase = Phase.LATENCY
                break
        track.row += 1
    is_done = track.row == track.end_row
    if is_done and stream != state.folds.members[track.member].first_track:
        cursor.phase = Phase.IDLE
    elif is_done and track.reached_ps == now_ps:
        cursor.phase = Phase.IDLE
        end_member(state, group, track.member)
    else:
        schedule(state.heap, stream, track.reached_ps - now_ps, False)
    return ready


@inline
def act_as_track(state: State, stream: int) -> None:
    """Take a track or a gate that is due as far as it can go, and then the tracks that it wakes."""
    cursor, track, now_ps = state.heap.streams[stream], state.folds.tracks[stream], state.heap.clock[0].now_ps
    tally, ready = state.network.tally[0], NONE
    tally.work += 1
    if stream == _group_of(state, track).gate:
        act_as_gate(state, state.folds.members[track.member].group)
        return
    if cursor.phase == Phase.LATENCY:
        if not must_let_catch_up(state, stream, state.folds.members[track.member].group):
            join_links(state.network, stream, now_ps)
            cursor.phase = Phase.FLOWING
        return
    if cursor.phase == Phase.FLOWING:
        leave_links(state.network, stream)
        cursor.phase, track.row, track.reached_ps = Phase.READY, track.row + 1, now_ps
    elif cursor.phase == Phase.IDLE:
        ready = _start_tracks(state, state.folds.members[track.member])
    ready = _make_ready(state, stream, ready)
    while ready != NONE:
        stream, ready = ready, state.folds.tracks[ready].next_ready
        tally.work += 1
        if has_room_for_route(state.network, state.fabric):
            ready = _run_ahead(state, stream, ready)
        else:
            schedule(state.heap, stream, 0, False)


@kernel
def list_links(state: State, first_group: int, end_group: int) -> int:
    """List the links that these groups use, each once for a group, as far as `folds.links` has room.

    Returns the room that they need.
    """
    folds, network, spare = state.folds, state.network, state.folds.groups[0].gate
    flow, listed = network.flows[spare], folds.groups[first_group - 1].end_link if first_group else 0
    for number in range(first_group, end_group):
        group = folds.groups[number]
        group.first_link, group.may_repeat = listed, True
        for track in folds.tracks[folds.members[group.first_member].first_track : group.gate]:
            for row in folds.rows[track.first_row : track.end_row]:
                if row.kind == Kind.START_UP and row.src:
                    group.may_repeat = False  # it shares the device's cores with compute tasks
                elif has_peer(row.kind):
                    route_track(state, spare, track, row)
                    at = flow.first_hop
                    for _ in range(flow.hops):
                        link, at = network.hops[at].link, network.hops[at].onward
                        if network.links[link].key != NONE and folds.listed[link] <= group.first_link:
                            if listed < len(folds.links):
                                folds.links[listed] = link
                            listed += 1
                            folds.listed[link] = listed
        group.end_link = listed
    return listed
