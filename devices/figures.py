"""A machine's times, rates and efficiencies, by name, so that they can be fitted."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from .machine import Machine

#: They price kernels, which no collective's time says anything about.
_NOT_OF_COLLECTIVES = ("memory_gbps",)


def figures_of(machine: Machine) -> dict[str, float]:
    """Those that are set, under names such as `device.launch_us`, `HCCS.bandwidth_gbps` and `aiv.stage_ramps[0].us`.

    Levels with the same `link` count as one, for a figure that they agree on.
    """
    return {name: table[key] for name, table, key in _places(_as_tables(machine))}


def with_figures(machine: Machine, figures: Mapping[str, float]) -> Machine:
    tables = _as_tables(machine)
    for name, table, key in list(_places(tables)):
        table[key] = float(figures.get(name, table[key]))
    return msgspec.convert(tables, Machine)


def is_time(name: str) -> bool:
    """Whether more of it takes longer. More of a rate or an efficiency takes less long."""
    return name.endswith("us")


def _as_tables(machine: Machine) -> Any:
    return msgspec.to_builtins(machine)


def _places(tables: Any) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each figure's name, and the table and key that hold it."""
    owners = [
        ("device", tables.get("device", {})),
        *((level["link"], level) for level in tables["levels"]),
        *((protocol["name"], protocol) for protocol in tables.get("protocols", ())),
    ]
    seen: dict[str, float] = {}
    for number, (owner, table) in enumerate(owners):
        for name, holder, key in _places_in(owner, table):
            yield (name if seen.setdefault(name, holder[key]) == holder[key] else f"{number}:{name}"), holder, key


def _places_in(owner: str, table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    for key, value in table.items():
        if key.endswith("ramps"):
            for number, ramp in enumerate(value):
                yield from _places_in(f"{owner}.{key}[{number}]", ramp)
        elif value and key.endswith(("us", "gbps", "efficiency")) and key not in _NOT_OF_COLLECTIVES:
            yield f"{owner}.{key}", table, key
