"""From an execution to the exported program."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ....devices.elements import ELEMENT_TYPES, REDUCTIONS, reduction_code
from ....devices.errors import UsageError
from ....devices.files import plain
from ....devices.lookup import PRESETS, load_topology, names_preset
from ....devices.topology import Topology
from ....scheduler.execution import Execution
from ....scheduler.hosts import StreamError
from ....scheduler.state import Outcome
from ....scheduler.table.addresses import offset_of, region_of
from ....scheduler.table.flag_values import Comparison
from ....scheduler.table.handles import Event, Notify, Region, spell
from ....scheduler.table.kinds import (
    PROTOCOL_SHIFT,
    REDUCES,
    Kind,
    Option,
    is_move,
    is_on_event,
    is_on_flag,
    is_on_notify,
)
from ....scheduler.table.lowering import later_rows
from ....scheduler.table.records import Ints
from ....scheduler.table.rows import NONE
from ...collectives.regular import COLLECTIVES, NO_CLAIM
from ...collectives.shape import Shape
from ...executor.executor import Executor
from ...executor.launch import Usage
from ..reading import first_sources, launch_numbers, refuse_task, require_no_host_code, require_plain_launches
from . import schema
from .gpu_calls import GPU_TASKS, class_of, fields_of, span, update_options, wait_options
from .kinds import CLASSES, CODES, KINDS

_EXPORTED = "be exported as JSON"
_OWN_JUDGE = "a claim with a judge of its own, or a log with tasks missing,"


def program_of(
    execution: Execution, executor: Executor, shapes: Sequence[Shape], scratch_bytes: int, usage: Usage
) -> schema.ExportedProgram:
    """Launches that are all alike are held once. Raises `Unsupported` at the line of a task that it cannot hold."""
    require_plain_launches(execution, _EXPORTED)
    require_no_host_code(execution, _EXPORTED)
    if executor.collective.judge is not COLLECTIVES.get(executor.collective.name or "", NO_CLAIM).judge:
        refuse_task(execution, execution.launches[0].begin, f"{_OWN_JUDGE} cannot {_EXPORTED}")
    table, shape, writer = execution.table, shapes[0], _Writer(execution, shapes[0])
    launches, stops = writer.launches(), _stops(execution, writer.numbers)
    repeats = len(launches) >= len(shapes) and not (usage.counts_launches or stops)
    repeats = repeats and all(map(writer.are_alike, launches, launches[len(shapes) :]))
    lent = {each.region.id for launch in execution.launches for each in (launch.input, launch.output, launch.scratch)}
    return schema.ExportedProgram(
        format=schema.FORMAT,
        version=schema.VERSION,
        name=plain(executor.name),
        definition=int(writer.source_of[execution.launches[0].begin]),
        ranks=shape.ranks,
        topology=_preset_name(execution.topology),
        collective=executor.collective.name,
        dtype=shape.element.name,
        op=shape.op,
        root=shape.root,
        in_place=shape.in_place,
        scratch_bytes=scratch_bytes,
        repeats=repeats,
        remembers=usage.remembers and (repeats or len(launches) >= 4),
        default_launches=1 if execution.replay.launches == 1 and not repeats else None,
        shapes=[_shape(executor, each) for each in shapes],
        sources=writer.sources,
        buffers=[_buffer(region, region.id in lent) for region in table.regions],
        streams=[
            schema.StreamEntry(rank, number, table.stream_names.get(stream))
            for stream, (rank, number) in enumerate(zip(table.stream_ranks, table.stream_numbers, strict=True))
            if stream not in table.lanes
        ],
        signals=[
            schema.Signal(each.rank, plain(spell(each.name)), "event" if type(each) is Event else "notify")
            for each in itertools.compress(table.signals, writer.listed_signals)
        ],
        launches=[
            schema.LaunchEntry(writer.tasks(tasks), tuple(stops.get(number, ())))
            for number, tasks in enumerate(launches[: len(shapes)] if repeats else launches)
        ],
    )


def _preset_name(topology: Topology) -> str | None:
    """What gives the same machine again without a file: a preset, with its sides and changes."""
    if topology.machine.name not in PRESETS:
        return None
    for name in filter(names_preset, (f"{topology.machine.name}:{topology.size}", topology.name)):
        with contextlib.suppress(UsageError):
            preset = load_topology(name)
            if (preset.machine, preset.places) == (topology.machine, topology.places):
                return name
    return None


def _shape(executor: Executor, shape: Shape) -> schema.ShapeEntry:
    parts = executor.collective.claim(shape)
    layouts = np.array([executor.collective.layout(shape, rank) for rank in range(shape.ranks)]).tolist()
    return schema.ShapeEntry(int(shape.count), list(map(tuple, layouts)), None if parts is None else parts.tolist())


def _buffer(region: Region, is_lent: bool) -> schema.BufferEntry:
    if is_lent:
        return schema.BufferEntry(region.rank, region.name)  # type: ignore[arg-type]
    count = region.size_bytes // region.element.size_bytes
    name, dtype = plain(str(region.name)), region.element.name
    return schema.BufferEntry(region.rank, "window" if region.zeroed else "allocation", name, dtype, count)


def _stops(execution: Execution, numbers: Ints) -> dict[int, list[schema.Stop]]:
    """The ranks that did not finish, by launch."""
    rows, stops = execution.rows, dict[int, list[schema.Stop]]()
    errors = {host.rank: host.error for host in execution.hosts if host.error}
    failed = np.flatnonzero((rows["kind"] == Kind.SYNCHRONIZE) & (execution.steps["outcome"] != Outcome.DONE))
    if not errors and not len(failed):
        return stops
    lasts = np.zeros(execution.topology.size, np.int64)
    np.maximum.at(lasts, execution.stream_ranks[rows["stream"]], np.arange(len(rows)))
    for task in failed.tolist():
        if lasts[execution.rank(task)] != task:
            refuse_task(execution, task, f"an executor that carries on after a failed synchronize cannot {_EXPORTED}")
    for rank, error in errors.items():
        assert rank is not None
        stuck = isinstance(error, StreamError) and execution.kind(lasts[rank]) == Kind.SYNCHRONIZE
        stop = schema.Stop(rank, None if stuck else plain(f"{type(error).__name__}: {error}"))
        stops.setdefault(int(numbers[lasts[rank]]), []).append(stop)
    return stops


def _each_once(make: Callable[..., Any], *columns: Ints) -> Iterable[Any]:
    """`make` of each row of the columns, called once for each different row."""
    if all((column == column[0]).all() for column in columns):
        return itertools.repeat(make(*(int(column[0]) for column in columns)))
    return map(functools.cache(make), *(column.tolist() for column in columns))


def _timeout(amount: int) -> int | None:
    return None if amount == NONE else amount


def _record_options(options: int, amount: int) -> schema.RecordOptions | None:
    found = schema.RecordOptions(bool(options & Option.BLOCKING), bool(options & Option.UNTIMED), _timeout(amount))
    return None if found == schema.RecordOptions() else found


def _flag_wait_options(options: int, amount: int) -> schema.FlagWaitOptions | None:
    found = schema.FlagWaitOptions(_timeout(amount), bool(options & Option.RELAXED))
    return None if found == schema.FlagWaitOptions() else found


class _Writer:
    def __init__(self, execution: Execution, shape: Shape) -> None:
        self._execution, self._rows, self._shape = execution, execution.rows, shape
        self._kinds = np.ascontiguousarray(self._rows["kind"])
        self.numbers = launch_numbers(execution)
        sites = np.flatnonzero(np.bincount(self._rows["site"]))
        found = [execution.table.sites[site] for site in sites.tolist()]
        places = {site: place for place, site in enumerate(dict.fromkeys(found))}
        self.sources = [
            schema.Source(plain(file), line, plain(text), imported) for file, line, text, imported in places
        ]
        self.source_of = np.array([places[site] for site in found])[sites.searchsorted(self._rows["site"])]
        table, self._calls = execution.table, execution.table.gpu_calls
        self.listed_signals = np.array([type(signal) in (Notify, Event) for signal in table.signals], bool)
        self._streams = self._rows["stream"]
        if self._calls:  # a call stands for its rows, its lanes and their notifies
            implied = is_on_notify(self._kinds) & (self._rows["options"] & Option.IMPLIED != 0)
            self.listed_signals[self._rows["ref"][implied]] = False
            streams = self._streams.copy()
            streams[list(self._calls)] = [call.stream for call in self._calls.values()]
            self._streams = streams - np.array(list(table.lanes), int).searchsorted(streams)
        self._signal_places = self.listed_signals.cumsum() - 1

    def launches(self) -> list[Ints]:
        """The tasks of each, rank after rank."""
        is_boundary = (self._kinds == Kind.BEGIN) | (self._kinds == Kind.END)
        tasks = np.flatnonzero(~is_boundary & ~later_rows(self._execution.table))
        ranks, size = self._execution.stream_ranks[self._rows["stream"][tasks]], self._shape.ranks
        tasks = tasks[np.argsort(self.numbers[tasks] * size + ranks, kind="stable")]
        return np.split(tasks, self.numbers[tasks].searchsorted(np.arange(1, self.numbers.max() + 1)))

    def are_alike(self, one: Ints, other: Ints) -> bool:
        if len(one) != len(other):
            return False
        if self._execution.table.actions or len(self._execution.table.touches):  # not all is in the rows
            return self.tasks(one) == self.tasks(other)
        words = self._rows.view(np.int64).reshape(len(self._rows), -1)
        return np.array_equal(words[one], words[other]) or self.tasks(one) == self.tasks(other)

    def tasks(self, tasks: Ints) -> list[schema.AnyTask]:
        made, codes = np.empty(len(tasks), object), self._codes(tasks)
        for task_class, code in CODES.items():
            if not len(places := np.flatnonzero(codes == code)):
                continue
            chosen = tasks[places]
            heads = self._streams[chosen].tolist(), self.source_of[chosen].tolist()
            made[places] = np.fromiter(map(task_class, *heads, *self._fields(task_class, chosen)), object, len(chosen))
        return made.tolist()

    def _codes(self, tasks: Ints) -> Ints:
        kinds, options = self._kinds[tasks], self._rows["options"][tasks]
        codes = np.array([CODES[CLASSES[kind]] if kind in CLASSES else NONE for kind in Kind], np.int8)[kinds]
        codes[(kinds == Kind.LOCAL_REDUCE) & (options & Option.TWO_SOURCES != 0)] = CODES[schema.LocalReduceTwo]
        for place in np.flatnonzero(np.isin(tasks, list(self._calls))).tolist() if self._calls else ():
            codes[place] = CODES[class_of(self._calls[int(tasks[place])])]
        return codes

    def _fields(self, task_class: type[schema.Task], tasks: Ints) -> Iterable[Iterable[Any]]:
        """A column for each of the class's own fields."""
        rows, kind = self._rows, KINDS[task_class]
        if is_move(kind) and task_class not in GPU_TASKS:
            dst, src, amounts = rows["dst"][tasks], rows["src"][tasks], rows["amount"][tasks]
            columns = [region_of(dst), offset_of(dst), region_of(src), offset_of(src), amounts]
            if task_class is schema.LocalReduceTwo:
                firsts = first_sources(self._execution, tasks)
                columns += region_of(firsts), offset_of(firsts)
            settings = (rows[name][tasks] for name in ("options", "element", "op"))
            options = _each_once(functools.partial(self._move_options, kind), *settings)
            return *(column.tolist() for column in columns), options
        if not (is_on_notify(kind) or is_on_event(kind)):
            return zip(*map(self._rare_fields, tasks.tolist()), strict=True)
        signals = self._signal_places[rows["ref"][tasks]].tolist()
        if kind == Kind.RECORD:
            return signals, _each_once(_record_options, rows["options"][tasks], rows["amount"][tasks])
        if kind in (Kind.WAIT, Kind.EVENT_WAIT):
            return signals, _each_once(wait_options, rows["amount"][tasks])
        return (signals,)

    def _move_options(self, kind: Kind, options: int, element: int, op: int) -> schema.MoveOptions | None:
        found = schema.MoveOptions(
            None if element == self._shape.element.code else ELEMENT_TYPES[element].name,
            None if kind not in REDUCES or op == reduction_code(self._shape.op) else REDUCTIONS[op],
            bool(options & Option.ATOMIC),
            bool(options & Option.UNTIMED),
        )
        return None if found == schema.MoveOptions() else found

    def _rare_fields(self, task: int) -> tuple[Any, ...]:
        if task in self._calls:
            return fields_of(self._calls[task])
        kind, options, _, op, _, _, ref, dst, src, amount = self._rows[task].item()
        table = self._execution.table
        if kind == Kind.START_UP:
            return table.topology.machine.protocols[(options >> PROTOCOL_SHIFT) - 1].name, dst, src, amount
        if kind == Kind.AWAIT_HOST:
            return src, amount
        if kind == Kind.TRAFFIC:
            return ref, amount, dst
        if kind in (Kind.SLEEP, Kind.SYNCHRONIZE):
            return (amount,)
        if is_on_flag(kind):
            fields = span(table.flag_buffer(ref)), dst if src == NONE else span(table.flag_buffer(src))
            if kind != Kind.WAIT_FLAG:
                return *fields, update_options(options)
            return *fields, Comparison(op).name.lower(), _flag_wait_options(options, amount)
        action = table.actions[ref]
        if kind == Kind.DIVIDE:
            return span(action.writes[0]), src, bool(options & Option.UNTIMED)
        if kind == Kind.FREE:
            return (span(action.writes[0]),)
        if claim := action.expectation:
            made_by = claim.made_by and plain(claim.made_by)
            return span(action.reads[0]), claim.members, claim.offsets_bytes, claim.reduction, made_by
        if kind == Kind.COMPUTE:
            return plain(action.name), tuple(map(span, action.reads)), tuple(map(span, action.writes)), dst, amount
        return span(action.writes[0]), action.values.tobytes()
