import argparse

from ..devices.files import require_outputs
from ..jobs.common.options import RunOptions
from .arguments import Parser, options_from, quiet_stdout, show
from .progress import progress_bar
from .views import Views, add_views


def configure(parser: Parser) -> None:
    parser.add_target()
    parser.add_options(RunOptions)
    add_views(parser)
    parser.add_json()


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, RunOptions)
    views = Views(arguments)
    require_outputs((arguments.trace, arguments.report), [arguments.target, *options.inputs_named()])

    from ..jobs.common.blocking import block_on
    from ..jobs.run import run_job

    with quiet_stdout(arguments), progress_bar("running"):
        result = block_on(lambda: run_job(arguments.target, options))
    show(arguments, result, **views.write(result))
    return 0 if result.ok else 1
