"""Programs as files: import and export."""

from typing import NamedTuple

from ...devices.errors import UsageError
from ...devices.files import PathLike, read_text
from ..executor import Executor

MAX_DOCUMENT_BYTES = 2**30


class Document(NamedTuple):
    """A file's content as a target. No file is opened for it."""

    name: str
    text: str


class Request(NamedTuple):
    """The options that decide what a document becomes. None is "not given"."""

    collective: str | None = None
    test: str | None = None
    in_place: bool | None = None


def read_document(path: PathLike) -> Document:
    return Document(str(path), read_text(path, "target", MAX_DOCUMENT_BYTES))


def import_document(document: Document, request: Request) -> list[Executor]:
    """An executor for each test that the document holds, or each mode that it allows."""
    raise UsageError(f"{document.name} is not MSCCL XML, an HCCL task log or an exported program")
