import argparse

from ..devices.errors import UsageError
from ..devices.files import require_outputs
from ..jobs.sweep.files import plot_format
from ..jobs.sweep.options import SweepOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_argument("targets", metavar="target", nargs="+", help="all_reduce/ring, all_reduce, file.py:name, ...")
    parser.add_options(SweepOptions)
    parser.add_argument("--no-data", dest="data", action="store_const", const=False, help="the default")
    parser.add_argument("--csv", metavar="FILE", help="write every row, for a spreadsheet")
    parser.add_argument("--plot", metavar="FILE", help="draw time and bus bandwidth, as .png, .svg or .pdf")
    parser.add_argument("--report", metavar="FILE", help="write a self-contained HTML page")
    parser.add_argument("-g", "--ngpus", help=argparse.SUPPRESS)
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    if arguments.ngpus:
        raise UsageError(f"the number of ranks is part of the topology: --topology h100:{arguments.ngpus}")
    options = options_from(arguments, SweepOptions)
    require_outputs((arguments.csv, arguments.plot, arguments.report), [*arguments.targets, *options.inputs_named()])
    if arguments.plot:
        plot_format(arguments.plot)

    from ..jobs.common.blocking import block_on
    from ..jobs.sweep.job import sweep_job

    with quiet_stdout(arguments), progress_bar("runs") as progress:
        result = block_on(lambda: sweep_job(arguments.targets, options, progress))
    if arguments.csv:
        result.write_csv(arguments.csv)
    if arguments.plot:
        result.write_plot(arguments.plot)
    if arguments.report:
        result.write_report(arguments.report)
    show(arguments, result)
    return 0 if result.ok else 1
