import argparse

from ..jobs.stress.options import StressOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_target()
    parser.add_options(StressOptions)
    parser.add_argument("--no-data", dest="data", action="store_const", const=False, help="the default")
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, StressOptions)

    from ..jobs.common.blocking import block_on
    from ..jobs.stress.job import stress_job

    with quiet_stdout(arguments), progress_bar("runs") as progress:
        result = block_on(lambda: stress_job(arguments.target, options, progress))
    show(arguments, result)
    return 0 if result.ok else 1
