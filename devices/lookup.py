"""From what a user writes for `topology` to a Topology."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import msgspec

from . import nvidia_smi
from .errors import UsageError, unknown
from .files import PathLike, read_text
from .machine import Machine
from .machinefile import changed, line_of, machine_toml, parse_toml, read_machine
from .tables import BadEntry
from .topology import Topology, require_rank_count
from .variants import read_changes, split_changes

__all__ = ["PRESETS", "SOCS", "load_topology", "machine_toml", "parse_topology", "preset", "preset_path", "resized"]

PRESETS = (
    "flat",
    "a2",
    "a3",
    "a5",
    "910a",
    "310p",
    "h100",
    "a100",
    "h200",
    "b200",
    "gb200",
    "gh200",
    "mi300x",
    "dgx1",
    "torus",
)
SOCS = ("a2", "a3", "a5", "910a", "310p")
MAX_FILE_BYTES = 64 * 2**20
#: A JSON object with one of these is a topology file's keys, and not a rank table.
_MACHINE_KEYS = {"format_version", "levels", "links", "torus", "like"}
_TORUS = re.compile(r"torus\s*:\s*(\d{1,7}(?:\s*[x\u00d7]\s*\d{1,7})*)(?:\s*:\s*(\d{1,9}))?", re.IGNORECASE)

TopologySpec = PathLike | Topology | Mapping[str, Any]


class _Spec(NamedTuple):
    #: A preset's name or a file's path.
    source: str
    ranks: int | None = None
    #: As typed, with their commas.
    changes: str = ""
    sides: tuple[int, ...] = ()

    def __str__(self) -> str:
        parts = [self.source, "x".join(map(str, self.sides))]
        if self.ranks and not (self.sides and self.ranks == math.prod(self.sides)):
            parts.append(str(self.ranks))
        return ":".join(filter(None, parts)) + self.changes


def load_topology(spec: TopologySpec, soc: str | None = None) -> Topology:
    """The topology for `a3:16`, `my.toml:32`, a rank table, nvidia-smi's matrix, or a mapping with a file's keys.

    A machine with no count is one server. `soc` says which machine a rank table is for. A preset of one size is always
    the same object.
    """
    if isinstance(spec, Topology):
        return _matching(spec, soc)
    if isinstance(spec, Mapping):
        with _naming("topology"):
            return _from_mapping(_as_builtins(spec), _Spec("mapping"), _soc_name(soc))
    parts = _split(spec)
    if parts.source in PRESETS:
        return _matching(_preset_topology(parts), soc)
    return _parse(read_text(parts.source, "topology file", MAX_FILE_BYTES), parts, soc)


def parse_topology(text: str, name: str, soc: str | None = None) -> Topology:
    """The topology in the content of a file. No file is opened.

    `name` is a label, which may end in a size and changes as a path may: `topo.txt:32,like=b200`.
    """
    source, changes = split_changes(name)
    spec = _Spec(source, None, changes)
    if sized := re.fullmatch(r"(.*):\s*(\d{1,20})", source):
        require_rank_count(int(sized[2]))
        spec = _Spec(sized[1], int(sized[2]), changes)
    return _parse(text.removeprefix("\ufeff"), spec, soc)


def names_preset(spec: str) -> bool:
    """Whether this is a preset, with any size and changes, so that loading it opens no file."""
    source, _, size = split_changes(spec)[0].partition(":")
    return source.strip().lower() in PRESETS and re.fullmatch(r"[-+\dxX\u00d7: ]{0,60}", size, re.ASCII) is not None


def resized(spec: PathLike, ranks: int) -> str:
    """The spec of the same machine with `ranks` ranks. A rank table has one size, and refuses any other."""
    require_rank_count(ranks)
    parts = _split(spec)
    if len(parts.sides) == 1:
        parts = parts._replace(sides=(ranks,))
    spec = str(parts._replace(ranks=ranks))
    if parts.source not in PRESETS:
        load_topology(spec)
    return spec


def preset_path(name: str) -> Path:
    """The TOML file of a preset, for users to copy."""
    if name.lower() not in PRESETS:
        raise unknown("machine", name, PRESETS)
    return Path(__file__).parent / "presets" / f"{name.lower()}.toml"


@functools.cache
def preset(name: str) -> Machine:
    return _machine(parse_toml(preset_path(name).read_text(encoding="utf-8")), name)[0]


def _machine(table: Mapping[str, Any], name: str) -> tuple[Machine, int | None]:
    return read_machine(table, name, preset(str(table["like"]).strip()) if "like" in table else None)


@functools.lru_cache(maxsize=256)
def _preset_topology(spec: _Spec) -> Topology:
    machine = preset(spec.source)
    with _naming(f"topology {spec}") if spec.changes or spec.sides else contextlib.nullcontext():
        if spec.sides:
            machine = changed(machine, {"torus": {"sides": spec.sides}})
        machine = _with_changes(machine, read_changes(spec.changes))
        if spec.ranks is None or (machine.torus and not spec.sides):
            sides = machine.torus.sides if machine.torus else ()
            return _preset_topology(spec._replace(ranks=_own_size(machine, spec.source), sides=sides))
        return _placed(machine, spec)


def _split(spec: object) -> _Spec:
    if not isinstance(spec, str | os.PathLike):
        raise UsageError(f"a topology is a name like 'a3:16', a file's path or a mapping, not {spec!r}")
    whole = os.fsdecode(spec).strip()
    text, changes = (whole, "") if _exists(whole) else split_changes(whole)
    if torus := _TORUS.fullmatch(text):
        sides = tuple(map(int, re.findall(r"\d+", torus[1])))
        require_rank_count(math.prod(sides[:20]))
        return _Spec("torus", int(torus[2] or math.prod(sides)), changes, sides)
    source, colon, count = (part.strip() for part in text.rpartition(":"))
    if not colon or not (source.lower() in PRESETS or re.fullmatch(r"[-+\d_]*", count) or _exists(source)):
        source, count = text, ""
    if source.lower() in PRESETS:
        source = source.lower()
    elif _exists(text):
        return _Spec(text, None, changes)
    elif not _exists(source) and not re.search(r"[./\\]", source):
        raise UsageError(f"{unknown('topology', source, PRESETS)} (write it like a3:16, or give a file)")
    if not count and not text.endswith(":"):
        return _Spec(source, None, changes)
    if source == "torus":
        raise UsageError(f"topology {text!r} needs its sides after the colon, as in torus:4x4x4")
    if not re.fullmatch(r"[-+]?\d{1,20}(_\d{1,3}){0,6}", count):
        raise UsageError(f"topology {text!r} needs a number of ranks after the colon, as in {source}:8")
    require_rank_count(int(count))
    return _Spec(source, int(count), changes)


def _exists(path: str) -> bool:
    # Unlike Path's methods, these never raise, whatever the user typed.
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


@contextlib.contextmanager
def _naming(what: str, text: str = "") -> Iterator[None]:
    """Start a refusal with what was being read, and with the line of the entry at fault if `text` has it."""
    try:
        yield
    except BadEntry as entry:
        line = line_of(entry, text)
        raise UsageError(f"{what}, line {line}: {entry.message}" if line else f"{what}: {entry}") from None
    except UsageError as error:
        raise UsageError(f"{what}: {error}") from None


def _parse(text: str, spec: _Spec, soc: str | None) -> Topology:
    soc, name = _soc_name(soc), spec.source
    if not text.strip():
        raise UsageError(f"topology file {name} is empty")
    if nvidia_smi.is_matrix(text):
        with _naming(f"nvidia-smi's matrix {name}"):
            return _matching(_from_matrix(text, spec), soc)
    is_json = text.lstrip().startswith(("{", "/")) or name.lower().endswith(".json")
    table = _machine_in_json(text) if is_json else None
    if is_json and table is None:
        with _naming(f"rank table {name}"):
            return _from_rank_table(text, spec, soc)
    with _naming(f"topology file {name}", "" if is_json else text):
        return _matching(_from_keys(table or parse_toml(text), spec), soc)


def _machine_in_json(text: str) -> dict[str, Any] | None:
    if any(f'"{key}"' in text for key in _MACHINE_KEYS):
        with contextlib.suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            table = msgspec.json.decode(text, type=dict[str, Any])
            return table if table.keys() & _MACHINE_KEYS else None
    return None


def _as_builtins(mapping: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return dict(value) if isinstance(value, Mapping) else value.tolist()  # as NumPy's numbers and arrays have

    try:
        return dict(msgspec.to_builtins(mapping, enc_hook=plain, str_keys=True))
    except (AttributeError, TypeError, RecursionError):
        raise UsageError("a mapping can hold numbers, text, lists and other mappings") from None


def _from_mapping(table: dict[str, Any], spec: _Spec, soc: str | None) -> Topology:
    if table.keys() & {"server_list", "group_list", "rank_list"}:
        return _from_rank_table(msgspec.json.encode(table).decode(), spec, soc)
    return _matching(_from_keys(table, spec._replace(source=str(table.get("name", spec.source)))), soc)


def _from_keys(table: Mapping[str, Any], spec: _Spec) -> Topology:
    machine, stated = _machine(table, PurePath(spec.source).stem)
    machine = _with_changes(machine, read_changes(spec.changes))
    ranks = spec.ranks or (_own_size(machine, spec.source) if stated is None else stated)
    require_rank_count(ranks)
    return _placed(machine, spec._replace(ranks=ranks))


def _from_matrix(text: str, spec: _Spec) -> Topology:
    changes, matrix = read_changes(spec.changes), nvidia_smi.parse_matrix(text)
    try:
        assumed = msgspec.convert(changes.pop("nvidia_smi", {}), nvidia_smi.Assumptions)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("`$.", "`")) from None
    machine = _with_changes(_machine(nvidia_smi.as_changes(matrix, assumed, preset), spec.source)[0], changes)
    topology = _placed(machine, spec._replace(ranks=spec.ranks or matrix.gpus))
    name = topology.name if assumed.like else f"{topology.name} (like {machine.name} by default)"
    return Topology(name, machine, topology.places)


def _from_rank_table(text: str, spec: _Spec, soc: str | None) -> Topology:
    from .ranktable import parse_rank_table

    table, name, ranks = parse_rank_table(text), spec.source, spec.ranks
    if spec.changes:
        raise UsageError(f"it cannot be changed; try a2:{len(table.places)}{spec.changes}")
    if ranks not in (None, len(table.places)):
        raise UsageError(
            f"it has {len(table.places)} ranks and cannot be resized to {ranks}; try a2:{ranks} or a3:{ranks}"
        )
    machine = preset(soc or table.soc)
    guessed = soc is None and not table.super_pods
    return Topology(f"{name} ({machine.name}{' by default' if guessed else ''})", machine, table.places)


def _with_changes(machine: Machine, changes: Mapping[str, Any]) -> Machine:
    for key in changes.get("nvidia_smi", ()):
        raise UsageError(f"{key} is for the output of nvidia-smi")
    for key in changes.get("torus", ()) if machine.torus is None else ():
        raise UsageError(f"{key} is for a torus")
    return changed(machine, changes) if changes else machine


def _placed(machine: Machine, spec: _Spec) -> Topology:
    topology = Topology.filled(machine, spec.ranks or 0, str(spec))
    if machine.degraded or machine.missing:
        from .graph import LinkGraph

        graph = LinkGraph(topology)
        graph.require_changes_found()
        graph.require_connected()
    return topology


def _own_size(machine: Machine, source: str) -> int:
    if machine.graph_level:
        return machine.graph_devices
    if not machine.ranks_per_server:
        raise UsageError(f"{machine.name!r} has no size of its own; give a number of ranks, as in {source}:8")
    return machine.ranks_per_server


def _soc_name(soc: str | None) -> str | None:
    name = None if soc is None else str(soc).strip().lower()
    if name not in (None, *SOCS):
        raise unknown("soc", soc, SOCS)
    return name


def _matching(topology: Topology, soc: str | None) -> Topology:
    """`topology`, unless `soc` contradicts it."""
    if _soc_name(soc) not in (None, topology.machine.name):
        raise UsageError(f"soc {soc} is for rank tables; {topology.name} already describes its machine")
    return topology
