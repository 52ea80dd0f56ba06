"""The flags that show a timed run: its trace, its report page and its breakdown."""

import argparse
import sys
from typing import TYPE_CHECKING

from ..devices.errors import UsageError
from ..devices.files import one_line
from ..jobs.common import values
from .arguments import Parser, Printable
from .progress import progress_bar

if TYPE_CHECKING:
    from ..jobs.common.results import RunResult


def add_views(parser: Parser) -> None:
    parser.add_argument("--trace", metavar="FILE", help="write a Chrome trace, for ui.perfetto.dev")
    parser.add_argument("--trace-ranks", metavar="RANKS", help="the ranks to trace, such as 0..7 (all)")
    parser.add_argument("--arrows", nargs="?", help="draw arrows from record to wait (true, unless there are too many)")
    parser.add_argument("--report", metavar="FILE", help="write a self-contained HTML page")
    parser.add_argument("--breakdown", action="store_true", help="show where the time goes")


class Views:
    """Make it before the run, so that a bad flag is refused at once."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._ranks = values.named("trace_ranks", values.several(values.whole()), arguments.trace_ranks)
        self._arrows = values.named("arrows", values.truth, arguments.arrows)
        if arguments.trace is None and (self._ranks, self._arrows) != (None, None):
            raise UsageError("--trace-ranks and --arrows are for a trace; add --trace FILE")

    def write(self, result: "RunResult") -> dict[str, Printable]:
        """Write the files. Returns what is to be shown beside the result."""
        if self._arguments.trace:
            with progress_bar("writing the trace"):
                result.write_trace(self._arguments.trace, ranks=self._ranks, arrows=self._arrows)
            print(one_line(f"trace written to {self._arguments.trace}"), file=sys.stderr)
        if self._arguments.report:
            with progress_bar("writing the report"):
                result.write_report(self._arguments.report)
        return {"breakdown": result.breakdown()} if self._arguments.breakdown else {}
