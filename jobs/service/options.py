"""The options of the service itself, and which options of each action it takes. Importing this loads no NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...devices.errors import UsageError
from ...devices.topology import MAX_RANKS
from ..calibrate.options import CalibrateOptions
from ..common import values
from ..common.options import CheckOptions, Options, RunOptions, Spec, option
from ..export.options import ExportOptions
from ..plan.options import PlanOptions
from ..stress.options import StressOptions
from ..sweep.options import SweepOptions
from ..synth.options import SynthOptions

ACTIONS: Mapping[str, type[Options]] = {
    "check": CheckOptions,
    "run": RunOptions,
    "sweep": SweepOptions,
    "stress": StressOptions,
    "synth": SynthOptions,
    "diagnose": Options,
    "export": ExportOptions,
    "plan": PlanOptions,
    "calibrate": CalibrateOptions,
}
#: The options that name a file elsewhere, and come as content here. All others that can name a file are refused.
AS_CONTENT = ("topology", "counts", "algorithms")
#: These decide where work is done, which is for the service to say.
_PLACEMENT = ("workers", "scheduler")


def served_specs(action: str) -> dict[str, tuple[Any, Spec]]:
    """The options that a request for this action may give."""
    return {
        name: (default, spec)
        for name, (default, spec) in ACTIONS[action].specs().items()
        if spec.form != "python" and name not in _PLACEMENT and (name in AS_CONTENT or not spec.path)
    }


def _bytes(value: Any) -> int:
    return values.whole(1024)(values.size(value))


def _token(value: Any) -> str:
    token = values.text(value)
    if not token or not all("!" <= letter <= "~" for letter in token):
        raise UsageError("expected ASCII letters, digits or punctuation, with no spaces")
    return token


def _host_names(given: Any) -> tuple[str, ...]:
    return tuple(values.text(name).lower() for name in values.listed(given))


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    host: str = option("127.0.0.1", "the address to listen on; any but loopback needs a token (127.0.0.1)", values.text)
    port: int = option(8000, "the port to listen on; 0 takes a free one (8000)", values.whole(0, 65535))
    token: str | None = option(None, "the bearer token that requests must carry ($RANKLOOM_TOKEN)", _token)
    allowed_hosts: tuple[str, ...] = option(
        (), "a name by which a proxy reaches the service on loopback", _host_names, "repeated", flag="--allow-host"
    )
    workers: int | None = option(None, "jobs that run at once (one per core, up to 8)", values.whole(1, 256))
    max_queued: int = option(128, "jobs that may wait; more are answered with 429 (128)", values.whole(1))
    max_time_s: float = option(300.0, "seconds that a job may run (300)", values.seconds)
    max_memory: int = option(4 * 2**30, "memory that a job may take (4GiB)", _bytes)
    max_body: int = option(16 * 2**20, "the size of a request (16MiB)", _bytes)
    max_ranks: int = option(1024, "ranks in a job (1024)", values.whole(1, MAX_RANKS))
    max_size: int = option(16 * 2**30, "one rank's input, output or scratch, with or without data (16GiB)", _bytes)
    keep_jobs: int = option(10_000, "finished jobs to keep; the oldest go first (10000)", values.whole(1))
    keep_bytes: int = option(256 * 2**20, "room for finished jobs' requests, results and reports (256MiB)", _bytes)
    database: str | None = option(
        None, "the SQLite file that keeps finished jobs (one in your state folder)", values.path, path=True
    )

    def limits(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.specs() if name.startswith(("max_", "keep_"))}
