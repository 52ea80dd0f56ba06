"""Works out what each measurement is of: which machine, how many ranks and which collective."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from ...devices.errors import UsageError
from ...devices.files import PathLike
from ...devices.lookup import PRESETS, load_topology
from ...devices.topology import Topology
from ...ops.collectives.regular import COLLECTIVES, collective_named
from ...ops.formats import Document
from .clusters import measured_machine, of_source
from .measurements import Measurement, parse_measurements, read_measurements
from .options import CalibrateOptions

MAX_MEASUREMENTS = 5_000


class Inputs(NamedTuple):
    base: Topology
    #: Each has its collective and its ranks.
    measurements: list[Measurement]
    notes: list[str]


def read_inputs(paths: Sequence[PathLike | Document], options: CalibrateOptions) -> Inputs:
    """A file's content counts first, then the options, and last the file's name, which is noted."""
    if not paths:
        raise UsageError("give at least one nccl-tests log, hccl_test log or CSV file")
    notes: list[str] = []
    files = {name: _completed(name, found, options, notes) for name, found in _read_files(paths).items()}
    files = of_source(files, options.source, notes)
    named = list(dict.fromkeys(filter(None, (_machine_of(each) for found in files.values() for each in found))))
    base, default_ranks = _base(options, named, files)
    wanted = [name for name in named if name in (base.machine.name, base.name.rpartition(":")[0])] or named
    if len(wanted) > 1:
        raise UsageError(f"the measurements are of {', '.join(named)}; choose one, as in --topology {named[0]}")
    if others := [name for name in named if name not in wanted]:
        notes.append(f"left out the measurements of {', '.join(others)}")
    elif named and named != [base.machine.name] and options.topology is not None:
        notes.append(f"the measurements say {named[0]}, and the fit starts from {base.name}")
    measurements = []
    for name, found in files.items():
        for each in (each for each in found if _machine_of(each) not in others):
            if not (ranks := each.ranks or default_ranks):
                example = f"{base.machine.name}:{base.size}"
                raise UsageError(f"{name} does not say how many ranks ran; give them, as in --topology {example}")
            measurements.append(each._replace(ranks=ranks))
    counts = sorted({each.ranks or 0 for each in measurements})
    if default_ranks and counts != [default_ranks]:
        notes.append(f"the measurements give their own numbers of ranks: {', '.join(map(str, counts))}")
    if len(measurements) > MAX_MEASUREMENTS:
        raise UsageError(f"{len(measurements):,} measurements, and the limit is {MAX_MEASUREMENTS:,}; give fewer")
    machine = measured_machine(base.machine, measurements, notes)
    if options.topology is None or not default_ranks:
        base = Topology.filled(machine, counts[-1])
    elif machine != base.machine:
        base = Topology.filled(machine, base.size, base.name)
    return Inputs(base, measurements, notes)


def _machine_of(measurement: Measurement) -> str | None:
    return measurement.topology and re.sub(r":\d+$", "", measurement.topology)


def _read_files(given: Sequence[PathLike | Document]) -> dict[str, list[Measurement]]:
    files: dict[str, list[Measurement]] = {}
    for each in given:
        if not isinstance(each, Document):
            files[os.fspath(each)] = read_measurements(each)
        elif each.name in files:
            raise UsageError(f"two files are named {each.name}; give each a name of its own")
        else:
            files[each.name] = parse_measurements(each.text, each.name)
    return files


def _completed(path: str, found: list[Measurement], options: CalibrateOptions, notes: list[str]) -> list[Measurement]:
    collective = collective_named(options.collective).name if options.collective else None
    stated = {each.collective for each in found}
    if collective and None not in stated:
        if collective not in stated:
            raise UsageError(f"{path} measures {', '.join(sorted(map(str, stated)))}, not {collective}")
        found = [each for each in found if each.collective == collective]
    if not collective and None in stated:
        collective = _in_name(path, list(COLLECTIVES))
        if collective is None:
            raise UsageError(f"{path} does not say what it measures; give that, as in --collective all_reduce")
        notes.append(f"took {collective} from the name of {path}")
    machine = None
    if options.topology is None and not any(each.topology for each in found):
        machine = _in_name(path, [name for name in PRESETS if name != "flat"])
        if machine:
            notes.append(f"took {machine} from the name of {path}")
    return [
        each._replace(collective=each.collective or collective, topology=each.topology or machine) for each in found
    ]


def _in_name(path: str, choices: Sequence[str]) -> str | None:
    """The one choice that the file's name has as a word, with or without its separators."""
    words = "|".join(choice.replace("_", "[-_ ]?") for choice in sorted(choices, key=len, reverse=True))
    found = re.findall(rf"(?<![a-z0-9])(?:{words})(?![a-z0-9])", PurePath(path).stem.lower())
    letters = {re.sub(r"[-_ ]", "", word) for word in found}
    return next((choice for choice in choices if {choice.replace("_", "")} == letters), None)


def _base(
    options: CalibrateOptions, named: Sequence[str], files: dict[str, list[Measurement]]
) -> tuple[Topology, int | None]:
    """The topology to start from, and its size if the user gave one."""
    spec = options.topology
    if spec is None:
        for name, found in files.items():
            if not any(each.topology for each in found):
                raise UsageError(
                    f"{name} does not say which machine it ran on; give the one to start from, "
                    f"as in --topology a2:{found[0].ranks or 8} (or a3, h100, a100, a TOML file)"
                )
        if len(named) > 1:
            raise UsageError(f"the measurements are of {', '.join(named)}; choose one, as in --topology {named[0]}")
        if named[0].lower() not in PRESETS:
            raise UsageError(f"the measurements are of {named[0]!r}, which is no preset; give --topology to start from")
        spec = named[0].lower()
    if isinstance(spec, str) and spec.strip().lower() in PRESETS:
        return load_topology(f"{spec}:8", options.soc), None
    base = load_topology(spec, options.soc)
    return base, base.size
