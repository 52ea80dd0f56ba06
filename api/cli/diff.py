import argparse

from ..jobs.diff.options import DiffOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_argument("a", metavar="A", help="any target: typically a Python executor")
    parser.add_argument("b", metavar="B", help="any target: typically the HCCL task log of its port")
    parser.add_options(DiffOptions)
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, DiffOptions)

    from ..jobs.common.blocking import block_on
    from ..jobs.diff.job import diff_job

    with quiet_stdout(arguments), progress_bar("comparing"):
        result = block_on(lambda: diff_job(arguments.a, arguments.b, options))
    show(arguments, result)
    return 0 if result.ok else 1
