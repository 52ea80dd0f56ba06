"""Measured times of collectives, from CSV and from the output of nccl-tests and hccl_test."""

import io

from ...devices.errors import UsageError
from ...devices.files import PathLike, read_text
from .measurements_csv import find_header, read_csv
from .measurements_log import read_log, why_none
from .measurements_row import Measurement

__all__ = ["Measurement", "parse_measurements", "read_measurements"]

MAX_FILE_BYTES = 64 * 2**20


def read_measurements(path: PathLike) -> list[Measurement]:
    """The measurements in a file, in its order: at least one, or a UsageError that says why there are none."""
    return parse_measurements(read_text(path, "measurements", MAX_FILE_BYTES), str(path))


def parse_measurements(text: str, name: str) -> list[Measurement]:
    """The same for a file's content."""
    lines = io.StringIO(text.removeprefix("\ufeff"), newline=None).readlines()
    try:
        header = find_header(lines)
        found = read_csv(lines, header) if header else read_log(lines)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    if not found:
        raise UsageError(f"{name} holds no measurements: {'no rows follow its header' if header else why_none(lines)}")
    return found
