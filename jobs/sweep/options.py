"""The options of `sweep`. The short and run-together flags are nccl-tests'."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...devices.errors import UsageError
from ...devices.units import format_size
from ..common import values
from ..common.options import MAX_LAUNCHES, ShapeOptions, detail_option, option
from ..workers.options import ParallelOptions

MAX_SIZES = 4096
MAX_SETTINGS = 64
_RANGE = {"min_bytes", "max_bytes", "step_factor", "step_bytes"}
_MIN_BYTES, _MAX_BYTES, _STEP_FACTOR, _STEP_BYTES = 2**10, 2**26, 2, 2**20


def _as_in_run(name: str) -> tuple[Any, Any, Any]:
    default, spec = ShapeOptions.specs()[name]
    return default, spec.help, spec.read


def has_own_sizes(found: object) -> bool:
    return bool(getattr(found, "defaults", {}).get("has_own_sizes"))


def _no_count(value: Any) -> None:
    raise UsageError("a sweep takes sizes in bytes: give min_bytes and max_bytes (-b, -e), or one size")


def _one_or_several(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if not given:
        raise UsageError("the list is empty")
    return tuple(given) if len(given) > 1 else given[0]


@dataclass(frozen=True, kw_only=True)
class SweepOptions(ParallelOptions):
    topology: Any = option(
        None, f"{_as_in_run('topology')[1]}; give several to compare them", _one_or_several, "repeated", path=True
    )
    faults: Iterable[Any] = option(
        (),
        "a slow_link or delay to compare with no fault, each on its own; + joins those that strike together",
        values.listed,
        "repeated",
        flag="--fault",
    )
    count: None = option(None, "not taken; give sizes", _no_count, "python")
    size: int | str | None = option(None, "one size alone, such as 16MiB", values.size)
    min_bytes: int | str | None = option(None, "the first size (1K)", values.size, flag="-b --minbytes --min-bytes")
    max_bytes: int | str | None = option(None, "the largest size (64M)", values.size, flag="-e --maxbytes --max-bytes")
    step_factor: int | None = option(
        None, "multiply the size by this (2)", values.whole(1), flag="-f --stepfactor --step-factor"
    )
    step_bytes: int | str | None = option(
        None, "add this to the size instead", values.size, flag="-i --stepbytes --step-bytes"
    )
    dtype: Any = option(*_as_in_run("dtype"), flag="-d --datatype --dtype")
    op: str | None = option(*_as_in_run("op"), flag="-o --op")
    root: int | None = option(*_as_in_run("root"), flag="-r --root")
    launches: int | None = option(
        None,
        "launches, back to back; the time is their mean (1)",
        values.whole(1, MAX_LAUNCHES),
        flag="-n --iters --launches",
    )
    params: Mapping[str, Any] | None = option(
        None, "the values to try for a keyword argument, as chunk=1K,4K,16K", values.pairs, "repeated", flag="--param"
    )
    detail: str = detail_option()
    check: bool = option(
        True, "judge your own targets by the timed run alone, without `check`", values.truth, "flag", flag="--no-check"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sizes_bytes()

    def inputs_named(self) -> list[Any]:
        return [*super().inputs_named(), *self._topologies()]

    def _topologies(self) -> tuple[Any, ...]:
        return self.topology if isinstance(self.topology, tuple) else (self.topology,)

    def settings(self) -> list[Self]:
        """These options for each topology: with no fault, then with each entry of `faults`, split into its parts."""
        faults = [(), *(tuple(re.split(r"\+(?=\s*[A-Za-z])", str(each))) for each in self.faults)]
        if (count := len(faults) * len(self._topologies())) > MAX_SETTINGS:
            raise UsageError(f"that is {count:,} pairs of a topology and a fault, above the limit of {MAX_SETTINGS}")
        return [dataclasses.replace(self, topology=one, faults=own) for one in self._topologies() for own in faults]

    @property
    def gives_sizes(self) -> bool:
        return bool(self.given().keys() & {"size", *_RANGE})

    def size_for(self, found: object, size_bytes: int) -> int | None:
        """None for a target with sizes of its own, such as a trace. It refuses any that are given."""
        return None if has_own_sizes(found) and not self.gives_sizes else size_bytes

    def require_agreement(self, counts: object) -> None:
        """Refuses sizes beside `counts`, as `read_counts` gives them, that are numbers."""
        if not isinstance(counts, str) and self.gives_sizes:
            raise UsageError("these counts fix the size; leave the sizes out, or use --counts even or skewed")

    def sizes_bytes(self) -> list[int]:
        """The sizes to time, rising. As in nccl-tests, a factor above 1 wins over a step."""
        if self.size is not None:
            if self.given().keys() & _RANGE:
                raise UsageError("give one size or a range of sizes, not both")
            return [int(self.size)]
        last = max(_MAX_BYTES, int(self.min_bytes or 0)) if self.max_bytes is None else int(self.max_bytes)
        size = min(_MIN_BYTES, last) if self.min_bytes is None else int(self.min_bytes)
        factor = self.step_factor or (_STEP_FACTOR if self.step_bytes is None else 1)
        step = 0 if factor > 1 else _STEP_BYTES if self.step_bytes is None else int(self.step_bytes)
        if size > last:
            raise UsageError(f"the first size, {format_size(size)}, is above the largest, {format_size(last)}")
        if size < last and size * factor + step == size:
            raise UsageError("the size would never grow: " + ("start above 0" if factor > 1 else "step by more than 0"))
        sizes = [size]
        while size < (size := size * factor + step) <= last:
            sizes.append(size)
            if len(sizes) > MAX_SIZES:
                raise UsageError(f"that is more than the limit of {MAX_SIZES:,} sizes; take larger steps, or -f 2")
        return sizes
