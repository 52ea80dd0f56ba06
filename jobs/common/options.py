"""Each action's options, defined once for Python, the command line and HTTP. Importing this loads no NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from ...devices.errors import unknown
from ...devices.topology import MAX_RANKS
from . import values

MAX_LAUNCHES = 10_000
_DETAILS = ("auto", "full", "folded")


class Spec(NamedTuple):
    help: str
    read: Callable[[Any], Any]
    #: How the command line gives it: with a value, as a bare flag, as either, many times over, or not at all.
    form: Literal["value", "flag", "flag or value", "repeated", "python"]
    #: Its spelling there, if that is not its name with dashes.
    flag: str | None
    #: Whether it can name a file.
    path: bool

    def keyword_help(self, default: Any) -> str:
        """The help for Python and HTTP. A flag's says what giving it does, which may be to turn the option off."""
        return f"false: {self.help}" if self.form == "flag" and default else self.help


def option(
    default: Any,
    help: str,
    read: Callable[[Any], Any],
    form: Literal["value", "flag", "flag or value", "repeated", "python"] = "value",
    *,
    flag: str | None = None,
    path: bool = False,
) -> Any:
    """A field of an options class. None always means "not given"."""
    return dataclasses.field(default=default, metadata={"spec": Spec(help, read, form, flag, path)})


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for name, (default, spec) in self.specs().items():
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, default if value is None else values.named(name, spec.read, value))

    @classmethod
    @functools.cache
    def specs(cls) -> dict[str, tuple[Any, Spec]]:
        """Each option's default and description."""
        return {field.name: (field.default, field.metadata["spec"]) for field in dataclasses.fields(cls)}

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        for name in sorted(given.keys() - cls.specs().keys()):
            raise unknown("option", name, cls.specs())
        return cls(**given)

    def inputs_named(self) -> list[Any]:
        """The values that can name a file to read."""
        given = self.given()
        paths = [value for name, value in given.items() if self.specs()[name][1].path and name != "output"]
        return [*paths, *given.get("params", {}).values(), *given.get("algorithms", {}).values()]

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {
            name: value for name, (default, _) in self.specs().items() if (value := getattr(self, name)) is not default
        }


_COUNT_HELP = "elements: one rank's input for the gathers, its output for the scatters, a peer's share for all-to-all"


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(Options):
    """What to launch, and on what. An imported file has defaults of its own."""

    topology: Any = option(
        None,
        "a preset, as in h100:16,nics_per_server=4 or torus:4x4 (see `list`), or a file (flat:8)",
        values.anything,
        path=True,
    )
    soc: str | None = option(None, "the machine that a rank table describes: a2, a3, a5, 910a or 310p", values.text)
    count: int | Sequence[int] | str | None = option(
        None,
        f"{_COUNT_HELP}, else the whole buffer (1024); a list gives one per launch",
        values.several(values.whole()),
    )
    size: int | str | None = option(None, "bytes of the larger of input and output, such as 16MiB", values.size)
    counts: Any = option(
        None, "an uneven collective's sizes: even, skewed, a list or a file", values.anything, path=True
    )
    dtype: Any = option(
        None, "int8, int16, int32, int64, uint8, fp16, bf16, fp32, fp64, fp8_e4m3 or fp8_e5m2 (fp32)", values.anything
    )
    op: str | None = option(None, "sum, prod, max, min or avg (sum)", values.text)
    root: int | None = option(None, "the root's rank (0)", values.whole())
    in_place: bool | str | None = option(None, "let input and output share memory", values.truth, "flag or value")
    scratch_bytes: int | str | None = option(None, "each rank's scratch (200MiB)", values.size)
    params: Mapping[str, Any] | None = option(
        None, "a keyword argument of the executor, as key=value", values.pairs, "repeated", flag="--param"
    )
    protocol: str | None = option(
        None, "add the costs of this NCCL or HCCL protocol, such as ll, ll128 or simple on h100", values.text
    )
    launches: int | None = option(None, "launches, back to back (1)", values.whole(1, MAX_LAUNCHES))
    collective: str | None = option(
        None, "the collective that a file should compute; a list gives one for each test of a log", values.text
    )
    test: str | None = option(
        None, "the test of an HCCL log to take, by number from 1 or by name (all)", lambda value: str(value)
    )
    algorithms: Mapping[str, Any] | None = option(
        None,
        "the algorithm for a collective in a PyTorch script or a Chakra trace, "
        "such as all_reduce=ring or all_reduce=mine.py:ring (the library's choice)",
        values.pairs,
        "repeated",
        flag="--algorithm",
        path=True,
    )


def detail_option() -> Any:
    help = "full; folded, to run each built-in collective as one task on each rank; or auto, to fold large jobs (auto)"
    return option("auto", help, _read_detail)


def _read_detail(given: Any) -> str:
    if (word := values.text(given).strip().lower()) not in _DETAILS:
        raise unknown("detail", given, _DETAILS)
    return word


@dataclass(frozen=True, kw_only=True)
class RunOptions(ShapeOptions):
    inputs: Sequence[Any] | None = option(None, "one array per rank", values.listed, "python")
    data: bool = option(
        True,
        "move no data, which saves memory and gives the same time and verdict",
        values.truth,
        "flag",
        flag="--no-data",
    )
    seed: int | None = option(None, "any but 0 starts the ranks at random times and jitters tasks (0)", values.whole())
    timeout_s: float | None = option(None, "a wait's limit in virtual seconds; 0 is never (1836)", values.real)
    faults: Iterable[Any] = option(
        (), "a fault to inject, such as drop:rank=2,task=record,nth=3", values.listed, "repeated", flag="--fault"
    )
    replay: str | None = option(None, "follow the interleaving of a finding", values.text)
    detail: str = detail_option()


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ShapeOptions):
    count: int | Sequence[int] | str | None = option(
        None,
        f"{_COUNT_HELP}, else the whole buffer (1024, then edge cases and large counts within a budget); "
        "a list gives one per launch; `edges` tries all the edge cases, such as 0 and 1",
        values.word_or("edges", values.several(values.whole())),
    )
    in_place: bool | str | None = option(
        None,
        "let input and output share memory; `both` tries each way",
        values.word_or("both", values.truth),
        "flag or value",
    )
    launches: int | None = option(
        None,
        "launches, back to back (enough to prove any number, or up to 300 within a budget)",
        values.whole(1, MAX_LAUNCHES),
    )
    ranks: int | Iterable[int] | str | None = option(
        None, "numbers of ranks to try, such as 2..32 or 2,4,8", values.several(values.whole(1, MAX_RANKS))
    )
    additions: bool = option(False, "show the order in which contributions are added", values.truth, "flag")
    detail: str = detail_option()


def shared_option(name: str, help: str | None = None) -> Any:
    """An option of `run`, as a field of a class that takes only some of them."""
    default, spec = RunOptions.specs()[name]
    return option(default, help or spec.help, spec.read, spec.form, flag=spec.flag, path=spec.path)
