"""What the reader of a format is given: a file's text or a folder's files, and the user's choices."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from ..executor.executor import Executor

MAX_DOCUMENT_BYTES = 2**30
#: One rank's file of a Chakra trace. It has no magic number, so only its name tells it.
RANK_FILE = re.compile(r"(?!\.)(?P<prefix>.*?)(?:(?:^|[._])(?P<rank>[0-9]{1,9}))?\.et(?:\.gz)?", re.IGNORECASE)
JSON_FILE = re.compile(r"(?!\.)(?P<prefix>.*)\.json(?:\.gz)?", re.IGNORECASE)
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
