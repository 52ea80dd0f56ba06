"""Topology files: a machine as TOML, or as a mapping with the same keys."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

import msgspec

from .errors import UsageError, unknown
from .files import require_decoded
from .machine import Device, Level, Machine, Nccl, Protocol, Ramp, Rule
from .network import Degraded, Link, Missing, Network, Torus, check_links
from .tables import BadEntry
from .topology import require_rank_count

FORMAT_VERSION = 2
MAX_TOML_CHARACTERS = 2**22
#: tomllib takes quadratic time on a long dotted key.
MAX_LINE_CHARACTERS = 2_000
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}""")

_TABLES: dict[str, type[msgspec.Struct]] = {
    "device": Device,
    "levels": Level,
    "links": Link,
    "torus": Torus,
    "network": Network,
    "degraded": Degraded,
    "missing": Missing,
    "protocols": Protocol,
    "nccl": Nccl,
    "usual": Rule,
    "ramps": Ramp,
    "stage_ramps": Ramp,
}
#: The keys that are not a Machine's own.
_OTHER_KEYS = ("format_version", "ranks", "like", "nic_gbps")
_NEW_IN_VERSION_2 = ("like", "nic_gbps", "nics_per_server", "links", "torus", "network", "degraded", "missing")
#: The keys whose values are fixed words, and the letter case of those.
_WORDS = dict.fromkeys(("within", "sharing", "routing", "generation"), str.lower) | {"transport": str.upper}
_GRAPH_LEVEL = {"link": "link", "within": "cluster", "sharing": "graph", "bandwidth_gbps": 0}


def read_machine(table: Mapping[str, Any], name: str, base: Machine | None = None) -> tuple[Machine, int | None]:
    """The machine in a topology file's keys, and their `ranks` if they have any.

    `name` names a machine that has none. `base` is the one that they say it is `like`.
    """
    version, ranks = table.get("format_version", FORMAT_VERSION), table.get("ranks")
    if type(version) is not int or version < 1:
        raise UsageError(f"format_version must be a whole number from 1 up, not {version!r}")
    if version > FORMAT_VERSION:
        raise UsageError(f"format_version {version} is newer than this Rankloom reads ({FORMAT_VERSION}); upgrade it")
    for key in (each for each in _NEW_IN_VERSION_2 if version == 1 and each in table):
        raise UsageError(f"{key} needs format_version = 2")
    if ranks is not None and type(ranks) is not int:
        raise UsageError(f"ranks must be a whole number, not {ranks!r}")
    own = {key: _in_usual_case(value) for key, value in table.items() if key not in ("format_version", "ranks", "like")}
    machine = _machine(_merged(base, own) if base else {"name": name} | own)
    if machine.torus:
        require_rank_count(machine.graph_devices)
    if machine.links:
        devices = machine.graph_devices if machine.repeats_graph or ranks is None or base else ranks
        require_rank_count(devices)
        check_links(machine.links, devices)
    return machine, ranks


def changed(machine: Machine, changes: Mapping[str, Any]) -> Machine:
    """A machine with some keys of its file changed, such as `ranks_per_server`, `nics_per_server` or `nic_gbps`."""
    return read_machine(changes, machine.name, machine)[0]


def _in_usual_case(tables: Any) -> Any:
    """A table, or a list of tables, with its fixed words spelt as a Machine has them."""
    if isinstance(tables, list | tuple):
        return [_in_usual_case(each) if isinstance(each, dict) else each for each in tables]
    if isinstance(tables, dict):
        return tables | {key: spell(tables[key]) for key, spell in _WORDS.items() if isinstance(tables.get(key), str)}
    return tables


def _merged(base: Machine, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A table changes key by key, and damage adds up. Any other value replaces the old one."""
    table: dict[str, Any] = msgspec.to_builtins(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            table[key] = table[key] | value if isinstance(table.get(key), dict) else value
        elif key in ("degraded", "missing") and isinstance(value, list | tuple):
            table[key] = [*table.get(key, ()), *value]
        else:
            table[key] = value
    return table


def _machine(table: dict[str, Any]) -> Machine:
    if "levels" not in table and table.keys() & {"links", "torus"}:
        table["levels"] = [_GRAPH_LEVEL]
    nic_gbps = table.pop("nic_gbps", None)
    try:
        machine = msgspec.convert(table, Machine)
    except msgspec.ValidationError as error:
        raise _explained(str(error)) from None
    return machine if nic_gbps is None else _machine(_with_nic_rate(machine, nic_gbps))


def _with_nic_rate(machine: Machine, gbps: Any) -> dict[str, Any]:
    last, table = machine.levels[-1], msgspec.to_builtins(machine)
    if last.sharing != "port":
        raise UsageError('nic_gbps needs a last level with sharing = "port"')
    if type(gbps) not in (int, float) or not 0 < gbps <= 1e9:
        raise UsageError(f"nic_gbps must be a rate above 0, not {gbps!r}")
    for level in table["levels"]:
        if (level["link"], level["sharing"]) == (last.link, "port"):
            level["bandwidth_gbps"] = gbps
    if machine.nccl:
        table["nccl"]["nic_gbps"] = gbps
    return dict(table)


def machine_toml(machine: Machine) -> str:
    """A topology file that reads back as `machine`."""
    import tomli_w

    version = 1 if machine.has_levels_only else FORMAT_VERSION
    return tomli_w.dumps({"format_version": version, **msgspec.to_builtins(machine)})


def parse_toml(text: str) -> dict[str, Any]:
    if len(text) > MAX_TOML_CHARACTERS or any(len(line) > MAX_LINE_CHARACTERS for line in text.split("\n")):
        raise UsageError(f"the limit is {MAX_TOML_CHARACTERS:,} characters, and {MAX_LINE_CHARACTERS:,} in a line")
    try:
        if len(text) > MAX_TOML_CHARACTERS // 16 and _LONG_DOTTED_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except ValueError as error:
        if place := re.search(r"^Unescaped.*at line (\d+)", str(error)):
            require_decoded(text.split("\n")[int(place[1]) - 1], f"line {place[1]}")
        raise UsageError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError("nested too deeply") from None


def line_of(entry: BadEntry, text: str) -> int | None:
    """The line of a TOML file on which an entry starts. tomllib keeps no places, so this counts entries."""
    table, seen = "", 0
    for number, line in enumerate(text.split("\n"), 1):
        code = re.sub(r"""("(?:[^"\\]|\\.)*"|'[^']*')|#.*""", lambda match: (match[1] or "").replace("{", ""), line)
        if header := re.match(r"""\s*\[+\s*["']?([a-z_]+)["']?\s*\]+\s*$""", code):
            table = ""
            seen += header[1] == entry.table
        elif key := re.match(r"""\s*["']?(links|degraded|missing|ranks|levels|protocols|usual)["']?\s*=""", code):
            table = key[1]
        if table == entry.table:
            seen += 1 if table == "ranks" else code.count("{")
        if seen > entry.index:
            return number
    return None


def _explained(message: str) -> UsageError:
    """msgspec's complaint, with the nearest key for one that is misspelt, and with the entry if it is a link."""
    match = re.fullmatch(r"Object contains unknown field `(.*?)`(?: - at `\$\.(.*)`)?", message)
    if match is None:
        error = UsageError(message.replace("`$.", "`"))
    elif match[2] is None:
        error = unknown("key", match[1], (*_OTHER_KEYS, *Machine.__struct_fields__))
    else:
        error = unknown(f"{match[2]} key", match[1], _TABLES[re.findall(r"[a-z_]+", match[2])[-1]].__struct_fields__)
    entry = re.search(r"`\$\.(links|degraded|missing)\[(\d+)\][^`]*`$", message)
    return BadEntry(entry[1], int(entry[2]), str(error)) if entry else error
