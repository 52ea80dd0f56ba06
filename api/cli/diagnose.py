import argparse

from .arguments import Parser, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a folder of dumps, pickled or JSON, or the files")
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    from ..jobs.common.blocking import block_on
    from ..jobs.diagnose.dumps import find_dumps
    from ..jobs.diagnose.job import diagnose_job

    with progress_bar("reading dumps") as progress:
        result = block_on(lambda: diagnose_job(find_dumps(arguments.paths), progress))
    show(arguments, result)
    return 0 if result.ok else 1
