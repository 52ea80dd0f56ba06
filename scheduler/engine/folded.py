"""Folded collectives on the timeline.

A member's FOLDED task starts its tracks, and ends when the first of them does. Tracks pay the same costs and share the
same links as tasks do, so the time is that of the collective in full. Where a launch is bound to go as an earlier one
did, because all its members arrive together and nothing else uses its links, it just takes that one's time.
"""

from ..fold_state import CLEAR, SHARED, UNUSED, FoldedGroup, FoldedMember, Track
from ..heap import schedule, unschedule
from ..jit import inline, kernel
from ..network.flows import has_room_for_route, join_links, leave_links
from ..network.routes import signal_ps
from ..network.ticks import rounded_ps, tick_of
from ..state import Phase, State
from ..table.kinds import Kind, Option, has_bytes, has_peer, is_overhead
from ..table.rows import NEVER_PS, NONE, Row
from .costs import overhead_ps, route_bytes, route_task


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
def _release(state: State, group: FoldedGroup, number: int, delay_ps: int) -> None:
    member = state.folds.members[number]
    stream, member.stream, member.has_started = member.stream, NONE, False
    cursor = state.heap.streams[stream]
    if cursor.phase == Phase.FOLDED:  # unless it has been aborted
        cursor.phase, state.steps[cursor.task].cause = Phase.WORKING, group.last_arrival
        schedule(state.heap, stream, delay_ps + state.rows[cursor.task].src * state.heap.clock[0].timed, False)


@inline
def _start_member(state: State, number: int) -> None:
    member = state.folds.members[number]
    member.started_ps, member.has_started = state.heap.clock[0].now_ps, True
    schedule(state.heap, member.first_track, 0, False)


@inline
def arrive(state: State, stream: int) -> None:
    """The stream has come to a FOLDED task. It stays there until it is released."""
    clock, cursor = state.heap.clock[0], state.heap.streams[stream]
    number = state.rows[cursor.task].ref
    member = state.folds.members[number]
    group = state.folds.groups[member.group]
    member.stream, cursor.phase = stream, Phase.FOLDED
    group.arrived += 1
    # While a host waits for a task, it may yet queue more that needs the group's links.
    if group.arrived == 1 and clock.timed and group.owns_links and not clock.tells_failures:
        group.gathers = True
        schedule(state.heap, group.gate, 0, True)
    if clock.timed and not group.gathers:
        _start_member(state, number)
    if group.arrived < group.size:
        return
    group.arrived, group.ended, group.last_arrival, group.in_step = 0, 0, cursor.task, group.gathers
    group.launches += 1
    if not clock.timed or (group.gathers and group.known_ps != NONE):
        group.gathers = False
        unschedule(state.heap, group.gate)
        for each in range(group.first_member, group.first_member + group.size):
            _release(state, group, each, group.known_ps if clock.timed else 0)


@inline
def _open_gate(state: State, group: FoldedGroup) -> None:
    group.gathers = False
    for number in range(group.first_member, group.first_member + group.size):
        member = state.folds.members[number]
        if member.stream != NONE and not member.has_started:
            _start_member(state, number)


@inline
def _end_member(state: State, group: FoldedGroup, number: int) -> None:
    now_ps = state.heap.clock[0].now_ps
    if not group.ended:
        group.first_end_ps = now_ps
    group.ended += 1
    group.in_step = group.in_step and now_ps == group.first_end_ps
    if group.in_step and group.ended == group.size:
        group.known_ps = now_ps - state.folds.members[number].started_ps
    _release(state, group, number, 0)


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
def _start_transfer(state: State, stream: int, group: FoldedGroup, delay_ps: int) -> None:
    """Have a track that has its route join its links after about this delay."""
    flow, tally = state.network.flows[stream], state.network.tally[0]
    tally.folded_transfers += 1
    least_ps = flow.left / state.network.links[state.network.hops[flow.first_hop].link].capacity
    flow.is_rounded = tally.folded_transfers > group.rounds_after and least_ps + delay_ps < NEVER_PS / 2
    if flow.is_rounded:
        delay_ps = rounded_ps(state.heap, delay_ps, tick_of(int(least_ps)))
    state.heap.streams[stream].phase = Phase.LATENCY
    schedule(state.heap, stream, delay_ps, False)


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
                _start_transfer(state, stream, group, track.reached_ps - now_ps)
                return ready
        track.row += 1
    is_done = track.row == track.end_row
    if is_done and stream != state.folds.members[track.member].first_track:
        cursor.phase = Phase.IDLE
    elif is_done and track.reached_ps == now_ps:
        cursor.phase = Phase.IDLE
        _end_member(state, group, track.member)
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
        _open_gate(state, _group_of(state, track))
        return
    if cursor.phase == Phase.LATENCY:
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


@inline
def _use_links(state: State, stream: int, user: int) -> bool:
    """Note a user of the links on a stream's route. Returns whether it is the only one so far."""
    at, users, is_alone = state.network.flows[stream].first_hop, state.folds.users, True
    for _ in range(state.network.flows[stream].hops):
        link, at = state.network.hops[at].link, state.network.hops[at].onward
        if state.network.links[link].key != NONE:
            users[link] = user if users[link] == UNUSED or users[link] == user else SHARED
            is_alone = is_alone and users[link] != SHARED
    return is_alone


@kernel
def find_link_owners(state: State, first_task: int, end_task: int, groups: int) -> None:
    """Work out which groups have their links to themselves. The tasks before `first_task` are accounted for."""
    folds, spare = state.folds, state.folds.groups[0].gate
    for task in range(first_task, end_task):
        row = state.rows[task]
        if has_bytes(row.kind):
            state.heap.streams[spare].rank = state.heap.streams[row.stream].rank
            route_task(state, spare, row)
            _use_links(state, spare, SHARED)
    for _ in range(2):  # the second pass sees what later groups have done to the links of earlier ones
        for number in range(groups):
            group = folds.groups[number]
            group.owns_links = True
            for stream in range(folds.members[group.first_member].first_track, group.gate):
                track = folds.tracks[stream]
                for place in range(track.first_row, track.end_row):
                    if has_peer(folds.rows[place].kind):
                        route_track(state, spare, track, folds.rows[place])
                        group.owns_links &= _use_links(state, spare, group.communicator + 1)
                    elif folds.rows[place].kind == Kind.START_UP and folds.rows[place].src:
                        group.owns_links = False  # it shares the device's cores with compute tasks
