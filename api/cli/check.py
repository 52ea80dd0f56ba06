import argparse

from ..devices.files import require_outputs
from ..jobs.common.options import CheckOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_target()
    parser.add_options(CheckOptions)
    parser.add_argument("--report", metavar="FILE", help="write a self-contained HTML page")
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, CheckOptions)
    require_outputs([arguments.report], [arguments.target, *options.inputs_named()])

    from ..jobs.check import check_job
    from ..jobs.common.blocking import block_on

    with quiet_stdout(arguments), progress_bar("shapes") as progress:
        result = block_on(lambda: check_job(arguments.target, options, progress))
    if arguments.report:
        with progress_bar("writing the report"):
            result.write_report(arguments.report)
    show(arguments, result)
    return 0 if result.ok else 1
