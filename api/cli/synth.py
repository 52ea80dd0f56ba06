import argparse

from ..jobs.synth.options import SynthOptions
from .arguments import Parser, options_from, show
from .progress import progress_bar


def configure(parser: Parser) -> None:
    parser.add_argument("collective", help="all_gather, reduce_scatter, all_reduce, broadcast, reduce or all_to_all")
    parser.add_options(SynthOptions)
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, SynthOptions)

    from ..jobs.common.blocking import block_on
    from ..jobs.synth.job import synth_job

    with progress_bar("searching") as progress:
        result = block_on(lambda: synth_job(arguments.collective, options, progress))
    show(arguments, result)
    return 0
