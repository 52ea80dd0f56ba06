"""The options of `calibrate`. Importing this loads no NumPy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..common import values
from ..common.options import Options, option, shared_option


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(Options):
    topology: Any = shared_option(
        "topology",
        "the machine to start from, such as a2:8 or my.toml; its ranks serve where a log gives none (the log's own)",
    )
    soc: str | None = shared_option("soc")
    collective: str | None = option(None, "what was measured, where a log does not say", values.text)
    source: str | None = option(None, "the cluster to take from a CSV file of several, by its source", values.text)
    hold: Iterable[str] = option(
        (), "figures to leave as they are, such as NVLink.bandwidth_gbps or 'NVLink.*'", values.listed, "repeated"
    )
    workers: int | None = option(None, "threads that time the large calls (one per core)", values.whole(1, 256))
