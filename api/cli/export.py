import argparse
import contextlib
import sys

from ..jobs.export.options import ExportOptions
from .arguments import Parser, options_from, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_target()
    parser.add_options(ExportOptions)
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, ExportOptions)

    from ..jobs.common.blocking import block_on
    from ..jobs.export.job import export_job

    # Standard output may be the file itself, so what an executor prints never goes there.
    with contextlib.redirect_stdout(sys.stderr), progress_bar("exporting"):
        result = block_on(lambda: export_job(arguments.target, options))
    if arguments.json or not result.ok:
        show(arguments, result)
    else:
        sys.stdout.write("" if result.output else result.text or "")
        print(result, file=sys.stderr)
    return 0 if result.ok else 1
