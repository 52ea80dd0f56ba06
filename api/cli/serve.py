import argparse
import os

from ..devices.errors import UsageError, require_extra
from ..jobs.service.options import ServeOptions
from .arguments import Parser, options_from


def configure(parser: Parser) -> None:
    parser.add_options(ServeOptions)
    parser.set_defaults(token=os.environ.get("RANKLOOM_TOKEN") or None)


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, ServeOptions)
    if os.name != "posix":
        raise UsageError("serve needs Linux or macOS")
    require_extra("serve", "serve", "starlette", "hypercorn")

    from ..service.server import serve

    serve(options)
    return 0
