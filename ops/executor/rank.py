"""A rank, as an executor sees it."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from ...devices.elements import element_type
from ...devices.errors import UsageError
from ...devices.topology import Topology
from ...scheduler.branches import answer
from ...scheduler.stream import Stream
from ...scheduler.table.entries import Action
from ...scheduler.table.handles import Buffer, OnDemand
from ...scheduler.table.host_memory import HostBuffer, host_buffer
from ...scheduler.table.kinds import Kind
from ...scheduler.table.operands import check_local
from .expect import of_computes, of_inputs, queue_expect, read_ranks
from .fork import Fork
from .handshake import Channel
from .launch import CollectiveLaunch
from .peer import Peer as Peer

_INPUT, _OUTPUT, _SCRATCH = _OWN_BUFFERS = tuple(map(operator.attrgetter, ("input", "output", "scratch")))


class Rank(Peer):
    """One rank in one launch. The executor's body gets it as its first argument."""

    def __init__(self, launch: CollectiveLaunch, me: Peer, peers: Mapping[int, Peer], members: Sequence[int]) -> None:
        super().__init__(me.id, me.resources, (me.input, me.output, me.scratch), me._element, me._usage, me._subgroup)
        shape = launch.shape
        self.collective_launch = launch
        self.launcher = launch.launcher
        self.size = len(members)
        self.count = shape.count
        self.root = shape.root
        self.dtype = shape.element.name
        self.op = shape.op
        self.in_place = shape.in_place
        self.main: Stream = me.resources.main
        self._peers = peers
        #: The cluster's rank for each of ours.
        self.members = members

    def peer(self, id: int) -> Peer:
        try:
            return self._peers[id]
        except (KeyError, TypeError):
            raise UsageError(f"there is no rank {id!r} among {self.size}") from None

    def others(self) -> list[Peer]:
        """All the other ranks, from the next one on and round to the one before."""
        return list(map(self._peers.__getitem__, itertools.chain(range(self.id + 1, self.size), range(self.id))))

    def stream(self, number: int) -> Stream:
        """Sub stream `number`, from 0."""
        return self.resources.sub(number)

    def alloc(self, count: int, dtype: object = None, name: str = "buffer") -> Buffer:
        """New, poisoned memory on this rank. Without data it costs nothing."""
        element = self._element if dtype is None else element_type(dtype)
        return self.main.table.add_region(self.main.rank, name, count, element)

    def alloc_host(self, count: int, dtype: object = None, name: str = "buffer") -> HostBuffer:
        """New, poisoned memory on this rank's host, for `copy_to_host` and `copy_to_device`."""
        element = self._element if dtype is None else element_type(dtype)
        return host_buffer(self.main.table, self.main.rank, count, element, name)

    @property
    def launch(self) -> int:
        """Which launch this is, from 0."""
        self._usage.remembers = self._usage.counts_launches = True
        return self.collective_launch.number

    @property
    def counts(self) -> Any:
        """This rank's sizes in an uneven collective."""
        return self.collective_launch.collective.counts_of(self.collective_launch.shape, self.id)

    @property
    def activated(self) -> frozenset[Stream]:
        return frozenset(self.main.cluster.activated[self.main.rank])

    @property
    def topology(self) -> Topology:
        return self.main.cluster.topology

    @property
    def servers(self) -> list[list[int]]:
        """The ranks of each server. Every rank is given the same lists: do not change them."""
        return self.launcher.member_lists.servers(self.members).members

    @property
    def server(self) -> int:
        """This rank's place in `servers`."""
        return self.launcher.member_lists.servers(self.members).homes[self.id]

    # Claims of one's own, at this point of the main stream. They take no time.

    def expect(
        self,
        buffer: Buffer,
        *sources: Buffer,
        made_by: str | None = None,
        on: int | Iterable[int] | None = None,
        offset: int | None = None,
        op: str | None = None,
    ) -> None:
        """`buffer` holds the reduction of `sources`, which are ranges of ranks' inputs as the launch began.

        Or it holds the reduction of what the compute task `made_by` wrote on the ranks `on` (this one, unless given).
        Where that task wrote more, any one range of it will do, unless `offset` says where the range starts.
        One source or rank means a copy, and one that is given twice counts twice.
        """
        site, launch = self.main.table.here(), self.collective_launch
        op = self.op if op is None else op
        check_local(Kind.EXPECT, self.main.rank, (buffer,))
        if made_by is not None and not sources:
            ranks = read_ranks(self.id if on is None else on, self.size)
            expectation = of_computes([launch.member_of[self.members[id]] for id in ranks], buffer, made_by, offset, op)
        elif sources and made_by is None and on is None and offset is None:
            expectation = of_inputs(launch, buffer, sources, op)
        else:
            raise UsageError("expect takes a buffer, and then either ranges of inputs, or made_by= and on=")
        queue_expect(self.main, site, buffer, expectation)

    def free(self, buffer: Buffer) -> None:
        """The allocator may hand `buffer` out again. So this counts as a write, and leaves it poisoned."""
        self.main.queue_action(self.main.table.here(), Kind.FREE, Action("free", writes=(buffer,)))

    def either(self, name: str) -> bool:
        """A branch on data. `run` takes true. `check` tries all true, all false, and each rank against the rest."""
        if not isinstance(name, str):
            raise UsageError(f"either takes a name for the branch, such as 'has image', not {name!r}")
        usage, rank = self._usage, self.main.rank
        if rank not in usage.asked.setdefault(name, set()):
            usage.asked[name].add(rank)
            usage.launches_to_ask = max(usage.launches_to_ask, self.collective_launch.number + 1)
        return answer(self.launcher.branches, name, rank)

    # Helpers. Tasks that they queue carry their caller's line.

    def fork(self, streams: int | Iterable[Stream]) -> Fork:
        """`with rank.fork(2) as (a, b):` starts sub streams after the main stream's tasks, and then joins them.

        A number takes the first sub streams that no enclosing fork has.
        """
        subs = list(streams) if isinstance(streams, Iterable) else self.resources.unforked(streams)
        return Fork(self.main.table.here(), self.resources, subs)

    def channel(
        self, to: Peer | None, source: Peer | None, stream: Stream | None = None, name: Hashable = None
    ) -> Channel:
        """The handshake for writing to `to` while `source` writes here. Either may be None."""
        if name is None:
            return Channel(self, to, source, stream or self.main)
        return Channel(self, to, source, stream or self.main, ("ready", name), ("data", name))

    def exchange(
        self,
        dst: Buffer,
        src: Buffer,
        *,
        to: Peer,
        source: Peer | None,
        reduce: bool = False,
        stream: Stream | None = None,
    ) -> None:
        """Ready, write, data in one call. In a loop, make a `channel` once instead."""
        channel = Channel(self, to, source, stream or self.main)
        channel.transfer(self.main.table.here(), Kind.WRITE_REDUCE if reduce else Kind.WRITE, dst, src)

    def subgroup(
        self,
        ranks: Iterable[int],
        *,
        input: Callable[[Peer], Buffer] = _INPUT,
        output: Callable[[Peer], Buffer] = _OUTPUT,
        scratch: Callable[[Peer], Buffer] = _SCRATCH,
        count: int | None = None,
        root: int = 0,
    ) -> "Rank":
        """This rank as one of `ranks`, which are numbered from 0 in the order given and have notifies of their own.

        `input`, `output` and `scratch` choose each member's buffers, so that a whole executor can run on the result.
        """
        chosen = tuple(ranks)
        launch, picks = self.collective_launch, (input, output, scratch)
        members, name, places = self._subgroup_of(chosen)
        member = functools.partial(self._member, chosen, name, picks)
        peers: Mapping[int, Peer] = OnDemand(member)
        if picks == _OWN_BUFFERS and self._peers is launch.peers:
            if chosen not in launch.subgroup_peers:
                launch.subgroup_peers[chosen] = {id: member(id) for id in range(len(chosen))}
            peers = launch.subgroup_peers[chosen]
        rank = Rank(launch, peers[places[self.id]], peers, members)
        rank.count, rank.root = self.count if count is None else count, root
        rank.in_place = rank.input.region is rank.output.region
        return rank

    def _subgroup_of(self, chosen: tuple[int, ...]) -> tuple[tuple[int, ...], str, dict[int, int]]:
        """The cluster's ranks, their name, and each chosen rank's place. All that choose alike share them."""
        subgroups, key = self.collective_launch.subgroups, (id(self.members), chosen)
        if (known := subgroups.get(key)) is None:
            places = {each: place for place, each in enumerate(chosen)}
            if self.id in places and len(places) == len(chosen) and min(chosen) >= 0 and max(chosen) < self.size:
                ranks = tuple(self.members[id] for id in chosen)
                known = subgroups[key] = *self.launcher.member_lists.subgroup(ranks), places
        if known is None or self.id not in known[2]:
            raise UsageError(
                f"a sub-group of rank {self.id} needs distinct ranks below {self.size}, with it among them"
            )
        return known

    def _member(self, chosen: Sequence[int], name: str, picks: Sequence[Callable[[Peer], Buffer]], id: int) -> Peer:
        if id not in range(len(chosen)):
            raise KeyError(id)
        peer = self.peer(chosen[id])
        return Peer(id, peer.resources, [pick(peer) for pick in picks], self._element, self._usage, name)
