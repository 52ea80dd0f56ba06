import argparse
import importlib.util
import os

from ..devices.errors import UsageError
from ..jobs.service_options import ServeOptions
from .arguments import Parser, options_from


def configure(parser: Parser) -> None:
    parser.add_options(ServeOptions)
    parser.set_defaults(token=os.environ.get("RANKLOOM_TOKEN") or None)


def execute(arguments: argparse.Namespace) -> int:
    options = options_from(arguments, ServeOptions)
    if os.name != "posix":
        raise UsageError("serve needs Linux or macOS")
    if missing := [name for name in ("starlette", "hypercorn") if importlib.util.find_spec(name) is None]:
        raise UsageError(f"serve needs {' and '.join(missing)}: in Rankloom's folder, run pip install '.[serve]'")

    from ..service.server import serve

    serve(options)
    return 0
