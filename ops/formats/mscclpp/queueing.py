"""Queues one GPU's part in a launch of a plan."""

import collections
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from ....devices.elements import element_type
from ....devices.errors import UsageError
from ....scheduler.stream import Stream
from ....scheduler.table.gpu_state import GpuCall
from ....scheduler.table.handles import Buffer, Notify
from ....scheduler.table.kinds import Kind, Option
from ....scheduler.table.lowering import queue_call
from ....scheduler.table.operands import flag_test
from ....scheduler.table.rows import NONE
from ...executor.rank import Rank
from ...executor.resources import Resources
from .actions import Move, Request, Span, Sync, Verb
from .ports import Queued
from .threads import BLOCK, Order, Step
from .wiring import Counter, Wiring

_COUNT = element_type("int64")
_AT_LEAST = flag_test(0, None, None, False)[0]
_NAMES = {"i": "input", "o": "output", "s": "scratch"}


class Program(NamedTuple):
    """One GPU's, at one size and in one half of the scratch."""

    blocks: Sequence[Sequence[Step | Order]]
    ports: Sequence[Sequence[Queued]]
    #: By GPU.
    scratch_bytes: Sequence[int]


class GpuState:
    """What one GPU keeps from launch to launch."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._table = resources, resources.main.table
        self._streams: dict[str, Stream] = {}
        self._registers: dict[int, Buffer] = {}
        #: The flag of the present launch's packets.
        self.packet_flag = 0
        #: How many signals each counter's waits have taken.
        self._taken = collections.Counter[Counter]()
        #: By size, half of the scratch and buffers.
        self.calls: dict[Hashable, list[tuple[int, Callable[[], object]]]] = {}

    def stream(self, name: str) -> Stream:
        if name not in self._streams:
            self._streams[name] = stream = self._resources.sub(len(self._streams))
            self._table.stream_names[stream.id] = name
        return self._streams[name]

    def registers(self, stream: Stream, like: Buffer, size_bytes: int) -> Buffer:
        """Where a stream keeps a sum that is in no memory yet."""
        count, kept = size_bytes // like.item_bytes, self._registers.get(stream.id)
        if kept is None or kept.count < count or kept.element is not like.element:
            kept = self._registers[stream.id] = self._table.add_region(stream.rank, "registers", count, like.element)
        return kept[:count]

    def queue_packets(self, kind: Kind, stream: int, site: int, dst: Buffer, src: Buffer) -> None:
        queue_call(self._table, GpuCall(kind, stream, site, dst, src, tag=self.packet_flag))

    def queue_wait(self, stream: Stream, site: int, flag: Buffer, counter: Counter, options: int) -> None:
        self._taken[counter] += 1
        stream.flag_task(site, Kind.WAIT_FLAG, flag, self._taken[counter] - counter.initial, _AT_LEAST, NONE, options)


class Binder:
    """Turns a program into the calls that queue it on one launch's buffers. Each comes with its place in the plan."""

    def __init__(self, wiring: Wiring, program: Program, rank: Rank, state: GpuState) -> None:
        self._wiring, self._program, self._rank, self._state = wiring, program, rank, state
        self._table, self._element = rank.main.table, rank.collective_launch.shape.element
        self._first_site = self._table.sites.of_list(wiring.sites)
        self._calls: list[tuple[int, Callable[[], object]]] = []
        self._notifies = collections.Counter[str]()
        self._members = _waiting_blocks(program.blocks)
        #: By block and step: the notifies that hand a request to its proxy, and that tell of a flush.
        self._handovers: dict[tuple[int, int], tuple[Notify, Notify | None]] = {}
        #: The site of what is being bound.
        self._site = 0

    def calls(self) -> list[tuple[int, Callable[[], object]]]:
        main, blocks = self._rank.main, self._wiring.blocks[self._rank.id]
        ends = [(block.site, self._stream(id, BLOCK)) for id, block in enumerate(blocks)]
        for site, stream in ends:
            self._order(site, main, stream, "start")
        for queue in self._program.ports:
            ends.append((queue[-1].request.site, self._proxy(queue)))
        for block, steps in enumerate(self._program.blocks):
            for place, step in enumerate(steps):
                self._step(block, place, step)
        for site, stream in ends:
            self._order(site, stream, main, "end")
        return self._calls

    def _at(self, site: int) -> None:
        self._site = self._first_site + site

    def _add(self, call: Callable[..., object], *arguments: object, **keywords: object) -> None:
        self._calls.append((self._site - self._first_site, partial(call, *arguments, **keywords)))

    def _stream(self, block: int, part: str) -> Stream:
        return self._state.stream(f"block {block} ({part})" if part else f"block {block}")

    # Order within the GPU, which takes no time.

    def _notify(self, word: str) -> Notify:
        self._notifies[word] += 1
        return self._rank.notify((word, self._notifies[word] - 1))

    def _signal(self, stream: Stream, kind: Kind, notify: Notify, options: int = 0) -> None:
        self._add(stream.queue, self._site, kind, ref=notify.id, amount=NONE, options=options | Option.UNTIMED)

    def _order(self, site: int, first: Stream, then: Stream, word: str) -> None:
        self._at(site)
        notify = self._notify(word)
        self._signal(first, Kind.RECORD, notify)
        self._signal(then, Kind.WAIT, notify)

    def _step(self, block: int, place: int, step: Step | Order) -> None:
        if isinstance(step, Order):
            return self._order(step.site, self._stream(block, step.first), self._stream(block, step.then), "sync")
        stream, action = self._stream(block, step.part), step.action
        self._at(action.site)
        if isinstance(action, Move):
            self._move(stream, action)
        elif isinstance(action, Sync):
            if action.barrier:
                self._barrier(stream, block, action.barrier, action.blocks)
        elif action.port is not None:
            made, flushed = self._handovers[block, place]
            self._signal(stream, Kind.RECORD, made)
            if flushed:
                self._signal(stream, Kind.WAIT, flushed)
        else:
            self._counting(stream, action)

    def _barrier(self, stream: Stream, block: int, barrier: Counter, size: int) -> None:
        """Its first block hears from the others, and lets them go on. A count would take far longer to judge."""
        members = self._members[barrier]
        leader = next(iter(members))

        def notify(what: str, block: int) -> Notify:
            return self._rank.notify(f"{barrier.name}: block {block} {what}")

        if block != leader:
            self._add(stream.queue, self._site, Kind.RECORD, ref=notify("is here", block).id, amount=NONE)
            return self._signal(stream, Kind.WAIT, notify("may go on", block))
        others = list(members)[1:]
        for other in others:
            self._signal(stream, Kind.WAIT, notify("is here", other))
        if 1 + len(others) < size:
            missing = f"{barrier.name}: all {size} blocks are here, of which the plan has {1 + len(others)}"
            self._signal(stream, Kind.WAIT, self._rank.notify(missing))
        for other in others:
            self._signal(stream, Kind.RECORD, notify("may go on", other))

    # Counters.

    def _flag(self, counter: Counter, words: str = "") -> Buffer:
        return self._rank.peer(counter.gpu).window(words + counter.name, 1, _COUNT.name)

    def _counting(self, stream: Stream, request: Request) -> None:
        assert request.counter
        options = Option.RELAXED if request.relaxed else 0
        if request.verb == Verb.SIGNAL:
            self._add(stream.flag_task, self._site, Kind.ADD, self._flag(request.counter), 1, options=options)
        elif len(self._members[request.counter]) > 1:
            self._wait_in_turn(stream, request.counter, options)
        else:
            self._add(self._state.queue_wait, stream, self._site, self._flag(request.counter), request.counter, options)

    def _wait_in_turn(self, stream: Stream, counter: Counter, options: int) -> None:
        """Blocks that share a counter each draw the next number, atomically, and wait for that."""
        drawn, lock = self._flag(counter, "waits for "), self._rank.notify(f"turn at {counter.name}")
        own = self._flag(counter, f"turn of {self._table.stream_name(stream.id)} at ")
        hidden = Option.UNTIMED | Option.RELAXED
        self._signal(stream, Kind.RECORD, lock, Option.BLOCKING)
        self._add(stream.flag_task, self._site, Kind.ADD, drawn, 1, options=hidden)
        self._add(stream.flag_task, self._site, Kind.STORE, own, drawn, options=hidden)
        self._signal(stream, Kind.WAIT, lock)
        self._add(stream.flag_task, self._site, Kind.ADD, own, -counter.initial, options=hidden)
        self._add(stream.flag_task, self._site, Kind.WAIT_FLAG, self._flag(counter), own, _AT_LEAST, options=options)

    # Port channels.

    def _proxy(self, queue: Sequence[Queued]) -> Stream:
        """A stream issues one connection's requests. It ends with the launch, and its puts need not."""
        first = queue[0]
        stream = self._state.stream(f"block {first.block} (port channel {first.request.port})")
        for block, place, request, in_order in queue:
            self._at(request.site)
            made, flushed = self._notify("request"), self._notify("flush") if request.verb == Verb.FLUSH else None
            self._handovers[block, place] = made, flushed
            self._signal(stream, Kind.WAIT, made)
            signal = self._flag(request.counter) if request.counter else None
            if flushed:
                self._gpu_call(Kind.QUIET, stream)
                self._signal(stream, Kind.RECORD, flushed)
                continue
            if in_order:
                self._gpu_call(Kind.FENCE, stream)
            if request.source and request.result:
                dst, src = self._buffer(request.result), self._buffer(request.source)
                if request.source.packets:
                    self._add(self._state.queue_packets, Kind.PUT_PACKETS, stream.id, self._site, dst, src)
                else:
                    self._gpu_call(Kind.PUT, stream, dst, src, signal)
            else:
                self._add(stream.flag_task, self._site, Kind.ADD, signal, 1)
        return stream

    def _gpu_call(self, kind: Kind, stream: Stream, *operands: Buffer | None) -> None:
        table, site = self._table, self._site
        self._add(lambda: queue_call(table, GpuCall(kind, stream.id, site, *operands)))  # type: ignore[arg-type]

    # Data.

    def _buffer(self, span: Span) -> Buffer:
        peer, item_bytes = self._rank.peer(span.gpu), self._element.size_bytes
        if span.buffer == "s":
            whole = peer.window("scratch", self._program.scratch_bytes[span.gpu] // item_bytes)
        else:
            whole = peer.input if span.buffer == "i" else peer.output
        if span.end > whole.size_bytes:
            self._wiring.refuse(
                self._site - self._first_site,
                f"bytes {span.offset:,} to {span.end:,} of gpu {span.gpu}'s {_NAMES[span.buffer]} are out of bounds: "
                f"it has {whole.size_bytes:,}" + ("; packets take twice the room" if span.packets else ""),
            )
        return whole[span.offset // item_bytes : span.end // item_bytes]

    def _move(self, stream: Stream, move: Move) -> None:
        sources, results = ([self._buffer(span) for span in spans] for spans in (move.sources, move.results))
        is_at_hand = [span.gpu == self._rank.id and not span.packets for span in (*move.sources, *move.results)]
        if len(sources) == 1 and is_at_hand[0]:
            total = sources[0]
        else:
            fits = results and is_at_hand[len(sources)] and not any(_overlap(results[0], each) for each in sources[1:])
            total = results[0] if fits else self._state.registers(stream, sources[0], move.sources[0].size)
            for place, (span, source) in enumerate(zip(move.sources, sources, strict=True)):
                # Plain local data goes into a register on the way, and a switch sends one sum, whatever it has added.
                is_free = (place == 0 and is_at_hand[0]) or (move.in_switch and place > 1)
                self._load(stream, total, source, span.packets, place > 0, Option.UNTIMED if is_free else 0)
        for span, result in zip(move.results, results, strict=True):
            if span.packets:
                self._add(self._state.queue_packets, Kind.WRITE_PACKETS, stream.id, self._site, result, total)
            elif span.gpu != self._rank.id:
                self._add(stream.move, self._site, Kind.WRITE, result, total, 0, 0)
            elif result.address != total.address:
                options = 0 if total is sources[0] else Option.UNTIMED
                self._add(stream.move, self._site, Kind.LOCAL_COPY, result, total, 0, options)

    def _load(self, stream: Stream, total: Buffer, source: Buffer, packets: bool, adds: bool, options: int) -> None:
        if packets:
            kind = Kind.REDUCE_PACKETS if adds else Kind.READ_PACKETS
            self._add(self._state.queue_packets, kind, stream.id, self._site, total, source)
        elif source.rank != total.rank:
            self._add(stream.move, self._site, Kind.READ_REDUCE if adds else Kind.READ, total, source, 0, options)
        elif adds or source.address != total.address:
            self._add(
                stream.move, self._site, Kind.LOCAL_REDUCE if adds else Kind.LOCAL_COPY, total, source, 0, options
            )


def _overlap(one: Buffer, other: Buffer) -> bool:
    return one.address < other.address + other.size_bytes and other.address < one.address + one.size_bytes


def _waiting_blocks(blocks: Sequence[Sequence[Step | Order]]) -> dict[Counter, dict[int, None]]:
    """The blocks that wait on each counter, or at each barrier."""
    waiters: dict[Counter, dict[int, None]] = collections.defaultdict(dict)
    for block, steps in enumerate(blocks):
        for action in (step.action for step in steps if isinstance(step, Step)):
            if isinstance(action, Request) and action.verb == Verb.WAIT and action.counter:
                waiters[action.counter][block] = None
            elif isinstance(action, Sync) and action.barrier:
                waiters[action.barrier][block] = None
    return waiters


def queue_calls(wiring: Wiring, calls: Sequence[tuple[int, Callable[[], object]]]) -> None:
    site = 0
    try:
        for site, call in calls:  # noqa: B007 - the message needs it
            call()
    except UsageError as error:
        if type(error) is not UsageError:
            raise
        wiring.refuse(site, str(error))
