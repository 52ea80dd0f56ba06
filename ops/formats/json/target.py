"""An exported program as a target."""

import dataclasses
import re
from typing import Any

import msgspec
import numpy as np

from ....checks.provenance.claims import claim
from ....checks.provenance.values import Parts
from ....checks.wording import counted
from ....devices.elements import element_type, reduction_code, reduction_name
from ....devices.errors import Unsupported, UsageError
from ....devices.files import require_decoded
from ....devices.lookup import load_topology, names_preset
from ....devices.topology import require_rank_count
from ....scheduler.table.addresses import MAX_REGIONS
from ....scheduler.table.sites import Site
from ....scheduler.table.table import FIRST_EXTRA_STREAM
from ...collectives.regular import COLLECTIVES, NO_CLAIM, collective_named
from ...collectives.shape import Collective, Layout, Shape
from ...executor.executor import Executor
from ...executor.rank import Rank
from ..documents import Document, ImportOptions
from ..listing import LENT, Listing, MemorySlot, SignalSlot, StreamSlot, play, require_same
from ..msccl.target import COLLECTIVES as EVEN_COLLECTIVES
from . import schema
from .tasks import LaunchReader


class RaisedOnExport(Exception):
    """Stands for what the executor raised at this point."""


class _Spelt(str):
    """A name that is shown as it is, because it was spelt before it was exported."""

    def __repr__(self) -> str:
        return str(self)


def read_program(file: str, text: str) -> schema.ExportedProgram:
    try:
        try:
            program = msgspec.json.decode(text, type=schema.ExportedProgram)
        except msgspec.ValidationError:
            head = msgspec.json.decode(text, type=schema.Head)
            _require_version(head.format, head.version)
            raise
        _require_version(program.format, program.version)
    except RecursionError:
        raise UsageError(f"{file} is nested far too deep for an exported program") from None
    except (UsageError, msgspec.DecodeError, UnicodeEncodeError) as error:
        if "escape" in str(error):
            require_decoded(text, f"{file}{_line_of(error, text)}")
        why = str(error)[:300].replace("Input data was truncated", "the JSON ends too soon; is the file cut short?")
        raise UsageError(f"{file}{_line_of(error, text)}: {why}") from None
    return program


def _line_of(error: Exception, text: str) -> str:
    """msgspec places bad syntax by its byte, which no editor shows."""
    match = re.search(r"^JSON is malformed.*\(byte (\d+)\)$", str(error))
    return ":" + str(text.encode()[: int(match[1])].count(b"\n") + 1) if match else ""


def _require_version(format: object, version: object) -> None:
    if format != schema.FORMAT:
        raise UsageError(f'this JSON is not an exported program: it lacks "format": "{schema.FORMAT}"')
    if type(version) is not int or version not in schema.VERSIONS:
        raise UsageError(f"its version is {version!r}, and this Rankloom reads up to version {schema.VERSION}")


def import_executors(document: Document, options: ImportOptions) -> list[Executor]:
    return [_executor(document.name, read_program(document.name, document.text), options)]


def _executor(file: str, program: schema.ExportedProgram, options: ImportOptions) -> Executor:
    try:
        _validate(program)
        listing, collective = _listing(program), _collective(file, program)
        if options.collective and collective_named(options.collective).name != program.collective:
            raise UsageError(f"it makes its own claim ({program.collective or 'none'}), so --collective cannot")
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    launches = [LaunchReader(file, program, number).read() for number in range(len(program.launches))]
    stops = [{stop.rank: stop.error for stop in launch.stops} for launch in program.launches]
    counts, remembers, repeats = tuple(shape.count for shape in program.shapes), program.remembers, program.repeats

    async def body(rank: Rank) -> None:
        launch = rank.collective_launch
        launch.launcher.usage.remembers |= remembers
        launch.launcher.usage.counts_launches |= not repeats
        if launch.number >= len(launches) and not repeats:
            raise Unsupported(f"{file} holds only {counted(len(launches), 'launch')}; export it with more launches")
        require_same(file, "count", launch.shape.count, counts[launch.number % len(counts)])
        number = launch.number % len(launches)
        await play(listing, launches[number], rank)
        if error := stops[number].get(rank.id):
            raise RaisedOnExport(error)
        if rank.id in stops[number]:
            raise Unsupported(f"{file} holds nothing past the synchronize at which rank {rank.id} was stuck on export")

    defaults: dict[str, Any] = {name: getattr(program, name) for name in ("dtype", "op", "root", "scratch_bytes")}
    defaults |= {"count": counts, "in_place": program.in_place, "topology": program.topology}
    defaults |= {"launches": program.default_launches} if program.default_launches else {}
    notes = ("exported on a machine that is not a preset: the same times need the same topology",)
    site = Site(*msgspec.structs.astuple(program.sources[program.definition]))
    return Executor(body, collective, file, program.ranks, defaults, notes * (program.topology is None), site)


def _validate(program: schema.ExportedProgram) -> None:
    require_rank_count(program.ranks)
    element_type(program.dtype), reduction_code(program.op)
    name = program.topology
    if name is not None and not (names_preset(name) and load_topology(name).size == program.ranks):
        raise UsageError(f"topology must be null or a preset of {program.ranks} ranks, not {name[:40]!r}")
    if program.definition >= len(program.sources):
        raise UsageError(f"definition is {program.definition}, and sources has only {len(program.sources)}")
    if len(program.buffers) > MAX_REGIONS:
        raise UsageError(f"more than {MAX_REGIONS:,} buffers")
    if program.repeats and len(program.launches) % len(program.shapes):
        raise UsageError("a program that repeats needs a launch for each of its shapes")
    if not program.collective and any(shape.claim is not None for shape in program.shapes):
        raise UsageError("a claim needs the name of its collective")
    stops = [stop for launch in program.launches for stop in launch.stops]
    for name in ("buffers", "streams", "signals", "stops"):
        for place, each in enumerate(stops if name == "stops" else getattr(program, name)):
            if each.rank >= program.ranks:
                raise UsageError(f"{name}[{place}] is on rank {each.rank}, and there are {program.ranks} ranks")
            if isinstance(each, schema.StreamEntry) and each.number >= FIRST_EXTRA_STREAM:
                raise UsageError(f"streams[{place}] needs a number below {FIRST_EXTRA_STREAM:,}")


def _memory(place: int, buffer: schema.BufferEntry) -> MemorySlot:
    if buffer.kind in LENT and (buffer.name, buffer.dtype, buffer.count) == (None, None, None):
        return MemorySlot(buffer.rank, buffer.kind)
    if buffer.kind in LENT or buffer.name is None or buffer.dtype is None or buffer.count is None:
        raise UsageError(f"buffers[{place}]: a window or allocation needs name, dtype and count, and others take none")
    return MemorySlot(buffer.rank, buffer.name, element_type(buffer.dtype), buffer.count, buffer.kind == "window")


def _listing(program: schema.ExportedProgram) -> Listing:
    sites = [Site(*msgspec.structs.astuple(source)) for source in program.sources]
    return Listing(
        [_memory(*each) for each in enumerate(program.buffers)],
        [StreamSlot(stream.rank, stream.number, stream.name) for stream in program.streams],
        [SignalSlot(signal.rank, _Spelt(signal.name), signal.kind == "event") for signal in program.signals],
        lambda known: known.of_list(sites),
    )


def _parts(shape: schema.ShapeEntry, ranks: int) -> Parts | None:
    if len(shape.layouts) != ranks:
        raise UsageError(f"count {shape.count} has {counted(len(shape.layouts), 'layout')} for {ranks} ranks")
    if shape.claim is None:
        return None
    rank, offset, count, source, source_offset = np.array(shape.claim, np.int64).reshape(-1, 5).T
    lengths = np.array(shape.layouts, np.int64)[:, :2]
    inputs, outputs = np.vstack((lengths, lengths.min(axis=0))).T  # the last is for -1, every rank
    if max(rank.max(initial=0), source.max(initial=0)) >= ranks:
        raise UsageError(f"the claim names a rank that is not among the {ranks}")
    outside = (count > 0) & ((offset + count > outputs[rank]) | (source_offset + count > inputs[source]))
    for part in np.flatnonzero(outside):
        raise UsageError(f"claim[{part}] reaches outside its rank's output or its source's input")
    return claim(rank=rank, offset=offset, count=count, source=source, source_offset=source_offset)


def _collective(file: str, program: schema.ExportedProgram) -> Collective:
    shapes = {shape.count: (shape, _parts(shape, program.ranks)) for shape in program.shapes}
    if any(shape != shapes[shape.count][0] for shape in program.shapes):
        raise UsageError("two shapes have the same count, but differ")
    element, op = element_type(program.dtype), reduction_name(program.op)
    usual = COLLECTIVES.get(program.collective or "", NO_CLAIM)
    name = program.collective
    # A verdict must not carry a well-known name for something else.
    for count, (_, parts) in shapes.items() if name in EVEN_COLLECTIVES else ():
        meant = usual.claim(Shape(program.ranks, count, element, op, program.root))
        if parts is not None and (meant is None or not np.array_equal(parts, meant)):
            name = f"a claim of the file's own, which it calls {program.collective}"

    def prepare(shape: Shape) -> Shape:
        require_same(file, "dtype", shape.element.name, element.name)
        for what, only in (("op", op), ("root", program.root), ("in_place", program.in_place)):
            require_same(file, what, getattr(shape, what), only)
        if shape.count not in shapes:
            require_same(file, "count", shape.count, ",".join(map(str, shapes)))
        if shape.counts is not None:
            raise Unsupported(f"{file} has its sizes in it, and cannot take counts")
        return shape

    return dataclasses.replace(
        usual,
        name=name,
        layout=lambda shape, rank: Layout(*shapes[shape.count][0].layouts[rank]),
        claim=lambda shape: shapes[shape.count][1],
        prepare=prepare,
    )
