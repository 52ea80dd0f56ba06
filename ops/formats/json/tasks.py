"""The tasks of an exported program as rows. Compiled code trusts rows, so nothing in the file is taken on trust."""

import functools
import operator
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from ....devices.elements import element_type, reduction_code
from ....devices.errors import UsageError
from ....scheduler.engine.timeline import timeout_ps
from ....scheduler.stream import Stream
from ....scheduler.table.addresses import addresses_in
from ....scheduler.table.entries import Action
from ....scheduler.table.expectation import Expectation
from ....scheduler.table.flag_values import Comparison
from ....scheduler.table.handles import Buffer
from ....scheduler.table.kinds import PROTOCOL_SHIFT, REDUCES, Kind, Option, is_move, is_on_event, is_on_notify
from ....scheduler.table.lowering import queue_call
from ....scheduler.table.operands import typed_values
from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE, PS_PER_S, ROW
from ...executor.expect import expectation_of, queue_expect
from ..listing import Call, Player, Tasks
from . import schema
from .gpu_calls import GPU_TASKS, call_of
from .kinds import CODES, KINDS


def _limit_ps(options: schema.WaitOptions | schema.RecordOptions | None) -> int:
    if options is None or options.timeout_ps is None:
        return NONE
    timeout_ps(options.timeout_ps / PS_PER_S)
    return options.timeout_ps


class LaunchReader:
    def __init__(self, file: str, program: schema.ExportedProgram, number: int) -> None:
        self._program, given = program, program.launches[number].tasks
        self._where: Callable[[int], str] = lambda task: f"{file}: launches[{number}].tasks[{task}]"
        self._tasks = np.fromiter(given, object, len(given))
        self._codes = np.frombuffer(bytes(map(CODES.__getitem__, map(type, given))), np.uint8)
        self._rows, self._firsts = np.zeros(len(given), ROW), np.zeros(len(given), np.int64)
        self._calls: dict[int, Call] = {}

    def read(self) -> Tasks:
        for task_class, code in CODES.items():
            if len(places := np.flatnonzero(self._codes == code)):
                self._read_all(task_class, places, self._tasks[places].tolist())
        rows, firsts, calls, where = self._rows, self._firsts, self._calls, self._where
        ranks = np.array([stream.rank for stream in self._program.streams], np.int64)[rows["stream"]]
        if (ranks[1:] >= ranks[:-1]).all():
            return Tasks(rows, firsts, where, calls)
        order = np.argsort(ranks, kind="stable")
        places = np.argsort(order)
        calls = {int(places[task]): call for task, call in calls.items()}
        return Tasks(rows[order], firsts[order], lambda task: where(order[task]), calls)

    def _read_all(self, task_class: type[schema.Task], places: Ints, tasks: Sequence[Any]) -> None:
        rows, kind, program = self._rows, KINDS[task_class], self._program

        def column(name: str, among: str | None = None) -> Ints:
            values = np.fromiter(map(operator.attrgetter(name), tasks), np.int64, len(tasks))
            if among and values.max() >= (count := len(getattr(program, among))):
                at = values.argmax()
                raise UsageError(f"{self._where(places[at])}: {name} is {values[at]}, and {among} has only {count}")
            return values

        def operand(name: str) -> Ints:
            return addresses_in(column(f"{name}_buffer", "buffers"), column(f"{name}_offset_bytes"))

        rows["kind"][places] = kind
        rows["stream"][places], rows["site"][places] = column("stream", "streams"), column("source", "sources")
        if is_move(kind) and task_class not in GPU_TASKS:
            rows["dst"][places], rows["src"][places] = operand("dst"), operand("src")
            rows["amount"][places] = column("size_bytes")
            self._read_options(places, tasks, ("options", "element", "op"), self._move_options)
            if task_class is schema.LocalReduceTwo:
                self._firsts[places] = operand("first")
        elif is_on_notify(kind) or is_on_event(kind):
            rows["ref"][places] = column("signal", "signals")
            if "options" in task_class.__struct_fields__:
                self._read_options(places, tasks, ("options", "amount"), _signal_options)
        elif task_class is schema.Sleep:
            rows["amount"][places] = column("time_ps")
        else:
            calls = (functools.partial(_queue, task) for task in tasks)
            self._calls.update(zip(places.tolist(), calls, strict=True))

    def _read_options(
        self, places: Ints, tasks: Sequence[Any], names: Sequence[str], read: Callable[..., tuple[int, ...]]
    ) -> None:
        given, meanings = list(map(operator.attrgetter("options"), tasks)), []
        numbers = {options: number for number, options in enumerate(dict.fromkeys(given))}
        for options in numbers:
            try:
                meanings.append(read(type(tasks[0]), options))
            except UsageError as error:
                raise UsageError(f"{self._where(places[given.index(options)])}: {error}") from None
        which = np.fromiter(map(numbers.__getitem__, given), np.int64, len(given)) if len(numbers) > 1 else 0
        for name, values in zip(names, np.array(meanings).T, strict=True):
            self._rows[name][places] = values[which]

    def _move_options(self, task_class: type[schema.Task], given: schema.MoveOptions | None) -> tuple[int, ...]:
        given, is_double = given or schema.MoveOptions(), task_class is schema.LocalReduceTwo
        if given.atomic and (is_double or KINDS[task_class] not in REDUCES):
            raise UsageError("only a reduce of one source can be atomic")
        options = Option.ATOMIC * given.atomic | Option.UNTIMED * given.untimed | Option.TWO_SOURCES * is_double
        dtype, op = self._program.dtype if given.dtype is None else given.dtype, given.op
        return options, element_type(dtype).code, reduction_code(self._program.op if op is None else op)


def _signal_options(_: type[schema.Task], given: schema.WaitOptions | schema.RecordOptions | None) -> tuple[int, ...]:
    if not isinstance(given, schema.RecordOptions):
        return 0, _limit_ps(given)
    if given.timeout_ps is not None and not given.blocking:
        raise UsageError("only a blocking record can have a timeout")
    return Option.BLOCKING * given.blocking | Option.UNTIMED * given.untimed, _limit_ps(given)


def _queue(task: schema.AnyTask, player: Player, stream: Stream, site: int) -> Awaitable[None] | None:
    def buffer(span: schema.SpanEntry) -> Buffer:
        return player.buffer(span.buffer, span.offset_bytes, span.size_bytes, element_type(span.dtype))

    kind = KINDS[type(task)]
    if isinstance(task, schema.Synchronize):
        return stream.cluster.synchronize(stream, site, _limit_ps(schema.WaitOptions(task.timeout_ps)) or None)
    if isinstance(task, schema.StartUp):
        _start_up(task, player, stream, site)
    elif isinstance(task, schema.AwaitHost):
        _await_host(task, player, stream, site)
    elif isinstance(task, schema.Traffic):
        _traffic(task, player, stream, site)
    elif isinstance(task, GPU_TASKS):
        limit_ps = _limit_ps(getattr(task, "options", None))
        queue_call(stream.table, call_of(task, stream.id, site, limit_ps, buffer))
    elif isinstance(task, schema.Store | schema.WaitFlag):
        value = task.value if isinstance(task.value, int) else buffer(task.value)
        options = Option.RELAXED if task.options and task.options.relaxed else 0
        waiting = (Comparison[task.test.upper()], _limit_ps(task.options)) if type(task) is schema.WaitFlag else None
        stream.flag_task(site, kind, buffer(task.flag), value, *(waiting or (0, NONE)), options)
    elif isinstance(task, schema.Expect):
        queue_expect(stream, site, buffer(task.span), _expectation(task, len(player.members)))
    elif isinstance(task, schema.Divide):
        stream.queue_divide(site, buffer(task.span), task.divisor, Option.UNTIMED if task.untimed else 0)
    elif isinstance(task, schema.Free):
        stream.queue_action(site, kind, Action(task.kind, writes=(buffer(task.span),)))
    elif isinstance(task, schema.Memset):
        target = buffer(task.span)
        if len(task.values) % target.item_bytes:
            raise UsageError(f"{len(task.values)} bytes are not whole {target.dtype} values")
        values = typed_values(kind, target, np.frombuffer(task.values, target.element.numpy))
        action = Action(task.kind, writes=(target,), values=values)
        stream.queue_action(site, kind, action, dst=target.address, amount=target.size_bytes)
    else:
        assert isinstance(task, schema.Compute)
        if not 1 <= task.cores <= (cores := stream.table.topology.machine.device.cores):
            raise UsageError(f"compute takes from 1 to {cores} cores on this device, not {task.cores}")
        action = Action(task.name, tuple(map(buffer, task.reads)), tuple(map(buffer, task.writes)))
        stream.queue_action(site, kind, action, dst=task.cores, amount=task.work_ps)
    return None


def _expectation(task: schema.Expect, ranks: int) -> Expectation:
    if max(task.ranks) >= ranks:
        raise UsageError(f"expect names rank {max(task.ranks)}, and there are {ranks} ranks")
    if len(task.offsets_bytes) != len(task.ranks) and (task.offsets_bytes or task.made_by is None):
        raise UsageError("expect needs an offset for each of its ranks")
    return expectation_of(task.ranks, task.offsets_bytes, task.op, task.made_by)


def _traffic(task: schema.Traffic, player: Player, stream: Stream, site: int) -> None:
    if task.to >= len(player.members):
        raise UsageError(f"traffic goes to rank {task.to}, and there are {len(player.members)} ranks")
    stream.queue(site, Kind.TRAFFIC, ref=int(player.members[task.to]), dst=task.messages, amount=task.size_bytes)


def _start_up(task: schema.StartUp, player: Player, stream: Stream, site: int) -> None:
    topology = stream.table.topology
    if all(protocol.name != task.protocol for protocol in topology.machine.protocols):
        raise UsageError(
            f"{topology.name} has no protocol {task.protocol[:40]!r}; to move a program to another machine, "
            "export an algorithm by its own name, such as all_reduce/ring"
        )
    mark = topology.machine.protocol_number(task.protocol) << PROTOCOL_SHIFT
    fields = {"dst": task.staged_bytes, "src": task.cores, "ref": task.cores, "amount": task.moved_bytes}
    player.library_calls[stream.rank] = stream.queue(site, Kind.START_UP, options=mark, **fields)


def _await_host(task: schema.AwaitHost, player: Player, stream: Stream, site: int) -> None:
    if stream.rank not in player.library_calls:
        raise UsageError("an await_host needs a start_up before it")
    rows = stream.table.rows[player.library_calls.pop(stream.rank) :]
    mark = int(rows[0]["options"])
    rows["options"][np.frombuffer(stream.table.stream_ranks, np.int32)[rows["stream"]] == stream.rank] |= mark
    stream.queue(site, Kind.AWAIT_HOST, dst=len(rows), src=task.transfers, amount=task.messages, options=mark)
