import argparse
import sys

from ..devices.files import one_line, require_outputs
from ..jobs.calibrate.options import CalibrateOptions
from .arguments import Parser, options_from, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_argument("measurements", nargs="+", metavar="FILE", help="nccl-tests output, hccl_test output or CSV")
    parser.add_options(CalibrateOptions)
    parser.add_argument("-o", "--output", "--out", metavar="FILE", help="write the topology here (else it is printed)")
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, CalibrateOptions)
    require_outputs([arguments.output], [*arguments.measurements, *options.inputs_named()])

    from ..jobs.calibrate.job import calibrate_job
    from ..jobs.common.blocking import block_on

    with progress_bar("fitting") as progress:
        result = block_on(lambda: calibrate_job(arguments.measurements, options, progress))
    if arguments.output:
        result.write_toml(arguments.output)
    show(arguments, result)
    if arguments.output:
        print(one_line(f"topology written to {arguments.output}; pass it as --topology"), file=sys.stderr)
    elif not arguments.json:
        print(f"\n{result.toml}", end="")
    return 0
