import argparse
import json
import os
import sys

from ..devices.errors import UsageError
from ..devices.files import require_outputs
from ..devices.outputs import writing
from ..jobs.torchrun.options import TorchrunOptions
from .arguments import Parser, options_from
from .progress import progress_bar
from .views import Views, add_views

#: torchrun's flags for finding other nodes, restarting workers and keeping their logs. None of that happens here.
_IGNORED = (
    "node-rank master-addr local-addr rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval "
    "start-method role log-dir redirects tee local-ranks-filter logs-specs event-log-handler numa-binding "
    "signals-to-handle shutdown-timeout"
)
_SHORT = {"redirects": ["-r"], "tee": ["-t"]}


def configure(parser: Parser) -> None:
    parser.epilog = "torchrun's flags for rendezvous, restarts and logs are accepted, and change nothing."
    parser.add_options(TorchrunOptions)
    parser.set_defaults(nproc_per_node=os.environ.get("PET_NPROC_PER_NODE"), nnodes=os.environ.get("PET_NNODES"))
    for name in _IGNORED.split():
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}", *_SHORT.get(name, ())])
        parser.add_argument(*spellings, help=argparse.SUPPRESS)
    parser.add_argument("--standalone", "--run-path", "--run_path", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--no-python", "--no_python", action="store_true", help=argparse.SUPPRESS)
    add_views(parser)
    parser.add_argument("--result", metavar="FILE", help="write the result as JSON; standard output is the script's")
    parser.add_argument("script", help="a PyTorch script, as torchrun would run it")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.no_python:
        raise UsageError("--no-python cannot be simulated; give the Python script that the program would start")
    options = options_from(arguments, TorchrunOptions)
    views = Views(arguments)
    algorithms = [str(each).partition(":")[0] for each in (options.algorithms or {}).values()]
    inputs = [arguments.script, *algorithms, *options.inputs_named()]
    require_outputs((arguments.trace, arguments.report, arguments.result), inputs)

    from ..jobs.common.blocking import block_on
    from ..jobs.torchrun.job import torchrun_job

    # While the script runs, the terminal is its own.
    result = block_on(lambda: torchrun_job(arguments.script, arguments.arguments, options, progress_bar("judging")))
    extras = views.write(result)
    if arguments.result:
        document = result.as_json() | {name: extra.as_json() for name, extra in extras.items()}
        with writing(arguments.result) as file:
            file.write(json.dumps(document).encode() + b"\n")
    print(result, *extras.values(), sep="\n\n", file=sys.stderr)
    return 0 if result.ok else 1
