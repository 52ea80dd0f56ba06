"""Builds a command's arguments from an options class, and prints its result."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, Protocol, TypeVar

from ..devices.errors import UsageError, unknown
from ..devices.units import TRUTHS
from ..jobs.common.options import Options

Given = TypeVar("Given", bound=Options)
_OPTIONAL_VALUES = (*TRUTHS, "both")


class HelpShown(Exception):
    """`--help` has been answered, and nothing is left to do."""


class Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> NoReturn:
        print(self.format_help(), end="")  # argparse would hide a failed write
        raise HelpShown

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        if any(action.nargs == argparse.REMAINDER for action in self._actions):  # the last words are a script's
            return self.parse_args(words)
        actions = self._option_string_actions
        for flag in (word.partition("=")[0] for word in words if word.startswith("--") and word != "--"):
            if flag not in actions:
                raise unknown("option", flag, (each for each in actions if each.startswith("--")))
        # Keep a flag whose value is optional from taking the target for one.
        words = [
            f"{word}=true"
            if word in actions and actions[word].nargs == "?" and after.lower() not in _OPTIONAL_VALUES
            else word
            for word, after in zip(words, [*words[1:], ""], strict=False)
        ]
        return self.parse_intermixed_args(words)

    def add_target(self) -> None:
        self.add_argument(
            "target",
            help="all_reduce/ring, all_reduce, file.py:name, MSCCL XML, an MSCCL++ plan, an HCCL task log, "
            "a folder of Chakra traces, or what export or synth wrote",
        )

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")

    def add_options(self, options: type[Options], *, without: Iterable[str] = ()) -> None:
        for name, (default, spec) in options.specs().items():
            forms: dict[str, dict[str, Any]] = {
                "value": {},
                "flag": {"action": "store_const", "const": not default},
                "flag or value": {"nargs": "?"},
                "repeated": {"action": "append"},
            }
            if spec.form in forms and name not in without:
                flags = (spec.flag or f"--{name.replace('_', '-')}").split()
                self.add_argument(*flags, dest=name, help=spec.help.replace("%", "%%"), **forms[spec.form])


def options_from(arguments: argparse.Namespace, options: type[Given]) -> Given:
    return options.read({name: getattr(arguments, name, None) for name in options.specs()})


class Printable(Protocol):
    def as_json(self) -> dict[str, Any]: ...


@contextlib.contextmanager
def quiet_stdout(arguments: argparse.Namespace) -> Iterator[None]:
    """With --json, send whatever an executor prints to stderr."""
    with contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        yield


def show(arguments: argparse.Namespace, result: Printable, **extras: Printable) -> None:
    if arguments.json:
        print(json.dumps(result.as_json() | {name: extra.as_json() for name, extra in extras.items()}))
    else:
        print(result, *extras.values(), sep="\n\n")
