"""Launches of folded collectives on the timeline.

A member's FOLDED task starts its tracks, and ends when the first of them does. But a launch whose members arrive
together, and find its links idle, is bound to go as an earlier such launch did for as long as it has them to itself. So
it only *reserves* its links for that one's time. If another flow comes to one of them, the clock is put back, and the
launch's tracks catch up before that flow goes on. Nothing else has touched them meanwhile, so this is exact.
"""

from ..fold_state import FoldedGroup
from ..heap import schedule, unschedule
from ..jit import inline
from ..state import Phase, State
from ..table.rows import NEVER_PS, NONE


@inline
def _release(state: State, group: FoldedGroup, number: int) -> None:
    member = state.folds.members[number]
    stream, member.stream, member.has_started = member.stream, NONE, False
    cursor = state.heap.streams[stream]
    if cursor.phase == Phase.FOLDED:  # unless it has been aborted
        cursor.phase, state.steps[cursor.task].cause = Phase.WORKING, group.last_arrival
        schedule(state.heap, stream, state.rows[cursor.task].src * state.heap.clock[0].timed, False)


@inline
def _release_all(state: State, group: FoldedGroup) -> None:
    for number in range(group.first_member, group.first_member + group.size):
        _release(state, group, number)


@inline
def _start_member(state: State, number: int) -> None:
    member = state.folds.members[number]
    member.started_ps, member.has_started = state.heap.clock[0].now_ps, True
    schedule(state.heap, member.first_track, 0, False)


@inline
def _start_arrived(state: State, group: FoldedGroup) -> None:
    for number in range(group.first_member, group.first_member + group.size):
        member = state.folds.members[number]
        if member.stream != NONE and not member.has_started:
            _start_member(state, number)


@inline
def arrive(state: State, stream: int) -> None:
    """The stream has come to a FOLDED task. It stays there until it is released."""
    clock, cursor = state.heap.clock[0], state.heap.streams[stream]
    number = state.rows[cursor.task].ref
    member = state.folds.members[number]
    group = state.folds.groups[member.group]
    member.stream, cursor.phase = stream, Phase.FOLDED
    group.arrived += 1
    if group.arrived == 1 and group.may_repeat:
        group.gathers = True
        schedule(state.heap, group.gate, 0, True)
    if clock.timed and not group.gathers:
        _start_member(state, number)
    if group.arrived == group.size:
        group.arrived, group.ended, group.last_arrival = 0, 0, cursor.task
        group.launches, group.reserved_ps = group.launches + 1, NONE
        if not clock.timed:
            _release_all(state, group)


@inline
def _reserver_of(state: State, link: int) -> int:
    """The group that has a link reserved now, or NONE."""
    group: int = state.folds.reservers[link] - 1
    return group if group != NONE and state.folds.groups[group].reserved_ps > state.heap.clock[0].now_ps else NONE


@inline
def _reserve_links(state: State, number: int) -> bool:
    """Unless one is in use or reserved. Returns whether it has."""
    group = state.folds.groups[number]
    for place in range(group.first_link, group.end_link):
        link = state.folds.links[place]
        if state.network.links[link].flows or _reserver_of(state, link) != NONE:
            return False
        state.folds.reservers[link] = number + 1
    return True


@inline
def act_as_gate(state: State, number: int) -> None:
    """At the end of the instant at which a launch's first member has arrived, and at the end of a repeated launch."""
    group, now_ps = state.folds.groups[number], state.heap.clock[0].now_ps
    if not group.gathers:
        _release_all(state, group)
        return
    group.gathers = False
    if not group.arrived and _reserve_links(state, number):
        group.reserved_ps = NEVER_PS
        if group.known_ps != NONE:
            group.reserved_ps = now_ps + min(group.known_ps, NEVER_PS - now_ps)
            schedule(state.heap, group.gate, group.known_ps, False)
            return
    _start_arrived(state, group)


@inline
def must_let_catch_up(state: State, stream: int, own_group: int) -> bool:
    """For a flow that is about to join its links. If so, it is due again after `catch_up`."""
    if not len(state.folds.links):
        return False
    at = state.network.flows[stream].first_hop
    for _ in range(state.network.flows[stream].hops):
        number, at = _reserver_of(state, state.network.hops[at].link), state.network.hops[at].onward
        if number != NONE and number != own_group:
            if state.folds.groups[number].known_ps != NONE:
                state.network.tally[0].behind = number + 1
                schedule(state.heap, stream, 0, False)
                return True
            state.folds.groups[number].reserved_ps = NONE  # its tracks are running, but its time tells nothing
    return False


@inline
def catch_up(state: State) -> None:
    """Put the clock back to the start of the launch that is `behind`, and start its tracks. No link may be dirty."""
    tally = state.network.tally[0]
    group, tally.behind = state.folds.groups[tally.behind - 1], 0
    unschedule(state.heap, group.gate)
    state.heap.clock[0].now_ps, group.reserved_ps = group.reserved_ps - group.known_ps, NONE
    _start_arrived(state, group)


@inline
def end_member(state: State, group: FoldedGroup, number: int) -> None:
    """The time of a launch is kept if it has had its links to itself throughout, and all its members end together."""
    now_ps = state.heap.clock[0].now_ps
    if not group.ended:
        group.first_end_ps = now_ps
    group.ended += 1
    if group.ended == group.size and group.reserved_ps != NONE:
        group.reserved_ps, group.may_repeat = NONE, now_ps == group.first_end_ps
        if group.may_repeat:
            group.known_ps = now_ps - state.folds.members[number].started_ps
    _release(state, group, number)
