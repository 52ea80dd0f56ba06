"""The command line. Each command is a module with `configure(parser)` and `execute(arguments) -> exit status`.

Only the chosen command's module is imported, and it imports the work itself only in `execute`.
"""

import contextlib
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..devices.errors import UsageError, unknown
from ..devices.files import one_line, plain_lines
from .arguments import HelpShown, Parser
from .interrupts import interrupted, watch_for_interrupts

COMMANDS = {
    "run": "run a target once, on real data in virtual time",
    "check": "judge every interleaving of a target at once",
    "stress": "run a target under many seeds, and every single fault",
    "sweep": "time targets over a range of sizes",
    "plan": "show the resources that a target needs",
    "export": "write a target as JSON, MSCCL XML or an MSCCL++ plan",
    "synth": "find a schedule for a collective on a network, and check it",
    "diff": "tell whether two targets are the same algorithm",
    "calibrate": "fit a topology to benchmark logs",
    "torchrun": "run a PyTorch script on simulated ranks, and judge every interleaving",
    "diagnose": "name the ranks at fault in a real job, from its flight-recorder dumps",
    "serve": "serve jobs over HTTP",
    "list": "show the built-in targets and topologies",
}
#: The status for bad input, and for whatever else keeps a command from its verdict.
NO_VERDICT = 2


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return (
        "usage: rankloom COMMAND [TARGET] [options]\n\n"
        "Run, check, time and break collective-communication executors without an accelerator.\n\n"
        f"{commands}\n\n"
        "A target is all_reduce/ring, all_reduce, file.py:name, MSCCL XML, an MSCCL++ plan, an HCCL task log,\n"
        "a folder of Chakra traces, or what export or synth wrote.\n"
        "Exit status: 0 clean, 1 findings, 2 bad input or any other error.\n"
        "`rankloom COMMAND --help` lists the options."
    )


def _dispatch(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if words[0] == "--version":
        print(f"rankloom {importlib.import_module('importlib.metadata').version('rankloom')}")
        return 0
    if words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    command = importlib.import_module(f".{words[0]}", __name__)
    parser = Parser(prog=f"rankloom {words[0]}", description=COMMANDS[words[0]], allow_abbrev=False)
    command.configure(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="log each stage to stderr")
    arguments = parser.read(words[1:])
    if arguments.verbose:
        from ..jobs.common.log import log_to_stderr

        log_to_stderr()
    status: int = command.execute(arguments)
    return status


def _users_line(error: BaseException) -> str:
    """Where in the user's executor the call was made, if it was."""
    frames = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("rankloom_target_")
    ]
    return frames[-1] if frames else ""


def _explained(error: BaseException, words: Sequence[str]) -> str:
    if isinstance(error, UsageError):
        return f"{_users_line(error)}{error}"
    if isinstance(error, MemoryError):
        no_data = "--no-data, " if words[0] == "run" and "--no-data" not in words else ""
        return f"out of memory; use {no_data}a smaller size or fewer ranks"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot finish: {error.strerror.lower()}" + (f": {error.filename}" if error.filename else "")
    if isinstance(error, SystemExit):
        return f"{_users_line(error)}stopped by sys.exit({error.code!r}) before there was a verdict"
    return f"a bug in Rankloom: {type(error).__name__}: {error}; -v shows the traceback to report"


def _complain(error: BaseException, words: Sequence[str]) -> None:
    with contextlib.suppress(OSError):
        if not isinstance(error, UsageError) and {"-v", "--verbose"} & set(words):
            print(plain_lines("".join(traceback.format_exception(error)).splitlines()), file=sys.stderr)
        print(one_line(f"rankloom: {_explained(error, words)}"), file=sys.stderr)


def invoke(words: Sequence[str]) -> int:
    """Run a command line, and return its exit status. That is 1 only once findings have been written out."""
    try:
        try:
            status = _dispatch(words)
        except HelpShown:
            status = 0
        sys.stdout.flush()
        return status
    except (Exception, SystemExit, BaseExceptionGroup) as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = (cause.subgroup(KeyboardInterrupt) or cause).exceptions[0]
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        _complain(cause, words)
        return NO_VERDICT


def _prepare_output() -> None:
    """A stream that was closed from the start drops what it is given, as `print` does."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115 - for as long as the process lives
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _drop_unwritten_output() -> None:
    """Python would try again as it exits, complain a second time, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> NoReturn:
    if sys.argv[1:2] != ["serve"]:  # it stops in its own time
        watch_for_interrupts()
    # Importing Numba makes a million objects that live for ever; collecting among them costs a third of a second.
    # And `run` and `export` keep nearly all that they make until they exit.
    gc.set_threshold(0 if sys.argv[1:2] in (["run"], ["export"]) else 1_000_000)
    _prepare_output()
    try:
        status = invoke(sys.argv[1:])
    except KeyboardInterrupt:
        status = interrupted()
    _drop_unwritten_output()
    gc.freeze()
    sys.exit(status)
