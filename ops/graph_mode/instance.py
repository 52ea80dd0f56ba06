"""A recording on a live cluster: on the caller's streams and memory, with notifies and windows of its own."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...scheduler.stream import Stream
from ...scheduler.table.handles import Buffer, Event, Notify, Region
from ...scheduler.table.kinds import Kind, Option, is_on_event
from ...scheduler.table.records import Ints
from ...scheduler.table.rows import NONE
from ...scheduler.table.template import Relocation, Slots, Template
from ..executor.executor import Executor
from ..executor.launch import CollectiveLaunch, Launcher
from ..executor.rank import Rank
from .passes import HALVES
from .recording import Recording


class MemberResources(NamedTuple):
    """What the caller supplies for one member."""

    main: Stream
    subs: Sequence[Stream]
    input: Buffer
    output: Buffer
    scratch: Buffer


class Instance:
    """`notify` gives an unused notify on a rank, and `half` a half of the communication buffer like the region."""

    def __init__(
        self,
        recording: Recording,
        members: Sequence[MemberResources],
        tag: str,
        notify: Callable[[int, Hashable], Notify],
        half: Callable[[int, Region], Buffer] | None = None,
    ) -> None:
        self._recording, self._table, self._has_data = recording, members[0].main.table, members[0].main.cluster.memory
        ranks = [member.main.rank for member in members]
        self._shifts = self._shifts_to(members)
        for region in recording.table.regions:
            rank, old = ranks[region.rank], region.whole()
            if region.id not in self._shifts:
                name = f"{region.name} of {tag!r}"
                if half and region.name in HALVES:
                    new = half(rank, region)
                else:
                    new = self._table.add_region(rank, name, old.count, old.element, zeroed=region.zeroed)
                self._shifts[region.id] = new.address - old.address
        streams = np.array([member.main.id for member in members])[recording.execution.stream_ranks]
        for member, subs in zip(members, recording.subs, strict=True):
            streams[subs] = [sub.id for sub in member.subs[: len(subs)]]
        olds = (recording.table.signals[number] for number in recording.notifies.tolist())
        self.notifies = [notify(ranks[old.rank], (tag, old.name)) for old in olds]
        first_site = self._table.sites.of_list(recording.sites)
        self._slots = Slots(streams, self._signals(ranks, tag), np.array(ranks), first_site)
        self.template = self.on_buffers(members)

    def on_buffers(self, members: Sequence[MemberResources]) -> Template:
        """The tasks on these inputs and outputs. Flags stay where they are, so only the copies of a pass may differ."""
        relocation = Relocation(self._shifts | self._shifts_to(members))
        template = self._recording.template.bind(self._table, relocation, self._slots)
        for task in np.flatnonzero(template.rows["kind"] == Kind.COMPUTE).tolist():
            row = template.rows[task]
            calls = Option.CALLS_HOST if self._has_data and self._table.actions[row["ref"]].function else 0
            row["options"] = int(row["options"]) & ~Option.CALLS_HOST | calls
        if self._recording.table.actions:
            self._table.pin_actions()
        return template

    def _shifts_to(self, members: Sequence[MemberResources]) -> dict[int, int]:
        shifts: dict[int, int] = {}
        for launch in self._recording.execution.launches:
            own = members[launch.member]
            for old, new in ((launch.input, own.input), (launch.output, own.output), (launch.scratch, own.scratch)):
                # In place, an empty buffer must not move the region that it shares with one that is not.
                if old.count or old.region.id not in shifts:
                    shifts[old.region.id] = new.address - old.address
        return shifts

    def _signals(self, ranks: Sequence[int], tag: str) -> Ints:
        table, recorded, relocation = self._table, self._recording.table, Relocation(self._shifts)
        rows, signals = self._recording.rows, np.full(len(recorded.signals), NONE, np.int64)
        signals[self._recording.notifies] = [notify.id for notify in self.notifies]
        for number in np.unique(rows["ref"][is_on_event(rows["kind"])]).tolist():
            old = recorded.signals[number]
            signals[number] = table.add_signal(Event, ranks[old.rank], (tag, old.name)).id
        for flag in recorded.flags.values():
            signals[flag.id] = table.flag_at(relocation.buffer(table, flag.buffer)).id
        return signals


class _Replays(dict[Recording, Instance]):
    def __init__(self, launcher: Launcher) -> None:
        """The recordings that a launcher's cluster has been given."""


def replaying(executor: Executor, recording: Recording) -> Executor:
    """In place of `executor`, one that queues the recorded tasks in every launch, as a loaded operation does."""

    async def body(rank: Rank, **params: object) -> None:
        instances = rank.launcher.state(_Replays)
        if recording not in instances:
            rank.launcher.usage.remembers |= recording.usage.remembers
            notify = functools.partial(rank.main.table.add_signal, Notify)
            instances[recording] = Instance(
                recording, _own_resources(rank.collective_launch, recording), "graph", notify
            )
        instances[recording].template.queue(rank.main.table, rank.id)

    definition = recording.execution.site(recording.execution.launches[0].begin)
    return dataclasses.replace(executor, body=body, site=definition, repeatable=False)


def _own_resources(launch: CollectiveLaunch, recording: Recording) -> list[MemberResources]:
    return [
        MemberResources(resources.main, [resources.sub(number) for number in range(len(subs))], *buffers)
        for (resources, buffers), subs in zip(launch.members, recording.subs, strict=True)
    ]
