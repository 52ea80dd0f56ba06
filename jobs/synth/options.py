"""The options of synth. Importing this loads no NumPy."""

import os
from dataclasses import dataclass
from typing import Any

from ..common import values
from ..common.options import Options, option, shared_option

MAX_CHUNKS = 4096


@dataclass(frozen=True, kw_only=True)
class SynthOptions(Options):
    topology: Any = shared_option("topology")
    soc: str | None = shared_option("soc")
    size: int | str | None = shared_option("size")
    count: int | None = option(None, "elements, in place of a size, as `run` counts them", values.whole(1))
    dtype: Any = shared_option("dtype")
    op: str | None = shared_option("op")
    root: int | None = shared_option("root")
    in_place: bool | str | None = shared_option("in_place")
    scratch_bytes: int | str | None = shared_option("scratch_bytes", "the most scratch that a rank may use (no limit)")
    chunks: int | None = option(
        None, "the chunks that `count` elements are cut into (the best that is found)", values.whole(1, MAX_CHUNKS)
    )
    seed: int = option(0, "the same seed gives the same schedule (0)", values.whole())
    max_time_s: float | None = option(
        None, "end the search after so many seconds, and keep the best so far (no limit)", values.seconds
    )
    output: str | os.PathLike[str] | None = option(
        None, "the JSON file to write the schedule to", values.path, flag="--output -o", path=True
    )
