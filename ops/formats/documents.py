"""What the reader of a format is given: a file's text or a folder's files, and the user's choices."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from ...devices.errors import UsageError
from ...devices.files import PathLike, read_bytes, read_text
from ..executor.executor import Executor

MAX_DOCUMENT_BYTES = 2**30
#: One rank's file of a Chakra trace. It has no magic number, so only its name tells it.
RANK_FILE = re.compile(r"(?!\.)(?P<prefix>.*?)(?:(?:^|[._])(?P<rank>[0-9]{1,9}))?\.et(?:\.gz)?", re.IGNORECASE)
JSON_FILE = re.compile(r"(?!\.)(?P<stem>.*)\.json(?:\.gz)?", re.IGNORECASE)
ARCHIVE = re.compile(r".*\.(zip|tar|tgz|tar\.gz)", re.IGNORECASE | re.DOTALL)


class FolderFile(NamedTuple):
    #: As messages name it.
    name: str
    #: Gives its content, unpacked if it is gzipped.
    read: Callable[[], bytes]

    @property
    def base_name(self) -> str:
        return PurePath(self.name).name


class Document(NamedTuple):
    """A file's content, or a folder, as a target. No file is opened for it but those in `files`."""

    name: str
    text: str
    #: For a folder, whose text is empty: the files in it, sorted by name.
    files: tuple[FolderFile, ...] = ()


class ImportOptions(NamedTuple):
    """The options that decide what a document becomes. None is "not given"."""

    collective: str | None = None
    test: str | None = None
    in_place: bool | None = None
    #: Take a log with tasks missing as edited, not as damaged or cut short.
    edited: bool = False
    #: By collective, for a trace that calls them.
    algorithms: Mapping[str, Executor] | None = None


def read_document(path: PathLike) -> Document:
    """One file of a Chakra trace, or its prefix, stands for its folder, less the files of other traces."""
    try:
        if Path(path).is_dir():
            return Document(str(path), "", _files_in(Path(path)))
        if (named := RANK_FILE.fullmatch(Path(path).name)) and Path(path).is_file():
            return Document(str(path), "", _files_in(Path(path).parent, named["prefix"]))
        if is_trace_prefix(path):
            return Document(str(path), "", _files_in(Path(path).parent, Path(path).name))
    except OSError as error:
        raise UsageError(f"cannot read target {path}: {error.strerror}") from None
    if ARCHIVE.fullmatch(str(path)):
        from .archives import archived_folder

        return archived_folder(str(path), read_bytes(path, "target", MAX_DOCUMENT_BYTES), MAX_DOCUMENT_BYTES)
    return Document(str(path), read_text(path, "target", MAX_DOCUMENT_BYTES))


def is_trace_prefix(path: PathLike) -> bool:
    """Whether it is no file itself, and names a Chakra trace as ASTRA-sim takes one."""
    firsts = (f"{os.fspath(path)}.0.et{suffix}" for suffix in ("", ".gz"))
    return not os.path.exists(path) and any(map(os.path.isfile, firsts))  # noqa: PTH110 - these never raise


def _files_in(folder: Path, prefix: str | None = None) -> tuple[FolderFile, ...]:
    """With a `prefix`, the files of other traces are left out."""
    paths = sorted(str(each) for each in folder.iterdir() if each.is_file())
    files = [FolderFile(each, functools.partial(read_bytes, each, "file", MAX_DOCUMENT_BYTES)) for each in paths]
    matches = ((each, RANK_FILE.fullmatch(each.base_name)) for each in files)
    return tuple(each for each, match in matches if prefix is None or not match or match["prefix"] == prefix)
