"""What `diagnose` returns."""

from collections import defaultdict
from dataclasses import dataclass

import msgspec

from ...checks.wording import counted, ranks_phrase
from ...devices.files import plain_lines
from ...scheduler.findings import Finding
from ..common.results import Judged

_MOST_STOPS = 16


class Stop(msgspec.Struct, frozen=True):
    """The earliest call that a rank has not completed."""

    rank: int
    operation: str
    group: str
    #: Its place among the group's operations, from 1. Messages have none.
    number: int | None


@dataclass(kw_only=True, repr=False, eq=False)
class DiagnoseResult(Judged):
    findings: list[Finding]
    #: The ranks at fault. It is empty where the dumps do not single any out.
    culprits: list[int]
    ranks: int
    calls: int
    stops: list[Stop]
    #: The ranks whose dump is missing, empty or cut off.
    without_dump: list[int]
    #: What the dumps cannot show.
    notes: list[str]

    def _verdict(self) -> str:
        if self.ok:
            return "ok: these dumps show no hang and no mismatch"
        blame = f"{ranks_phrase(self.culprits)} at fault" if self.culprits else "the dumps single out no rank"
        return f"{counted(len(self.findings), 'finding')}: {blame}"

    def __str__(self) -> str:
        places: dict[str, list[int]] = defaultdict(list)
        for stop in self.stops:
            which = f"operation {stop.number}" if stop.number else "one"
            places[f"{stop.operation}, {which} of {stop.group}"].append(stop.rank)
        stops = [f"{ranks_phrase(ranks)} stopped in {place}" for place, ranks in places.items()]
        if len(stops) > _MOST_STOPS:
            stops[_MOST_STOPS:] = [f"and {len(stops) - _MOST_STOPS:,} more places"]
        lines = [self._verdict(), f"{counted(self.ranks, 'rank')}, {counted(self.calls, 'call')}", *stops, *self.notes]
        return "\n\n".join([*map(str, self.findings), plain_lines(lines, "  ")])

    def __repr__(self) -> str:
        return f"<DiagnoseResult {self._verdict()}>"
