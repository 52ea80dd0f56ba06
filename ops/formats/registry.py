"""The formats that can be imported. A document's content gives its format, not its name."""

import importlib
import re
from collections.abc import Callable
from typing import NamedTuple

from ...devices.errors import UsageError
from ...devices.files import normalized
from ..executor.executor import Executor
from .documents import RANK_FILE, Document, ImportOptions


class Format(NamedTuple):
    #: As a sentence names it.
    name: str
    recognizes: Callable[[Document], bool]
    #: The module of this package that has its `import_executors(document, options)`. It is loaded on first use.
    module: str


def _begins_with(pattern: str) -> Callable[[Document], bool]:
    return lambda document: bool(re.match(r"[\s\ufeff]*" + pattern, document.text))


def _is_plan(document: Document) -> bool:
    """In a JSON string, such as an exported program's source text, the quotes would be escaped."""
    return _begins_with(r"\{")(document) and bool(re.search(r'"(gpus|inplace|threadblocks)"\s*:', document.text))


def _is_chakra(document: Document) -> bool:
    return any(RANK_FILE.fullmatch(file.base_name) for file in document.files)


MSCCL_XML = Format("MSCCL XML", _begins_with(r"<[?!a-zA-Z]"), "msccl.target")
MSCCLPP_PLAN = Format("an MSCCL++ plan", _is_plan, "mscclpp.target")
EXPORTED_PROGRAM = Format("an exported program", _begins_with(r'\{\s*("|$)'), "json.target")
CHAKRA_TRACE = Format("a Chakra trace", _is_chakra, "chakra.target")
#: A log may begin with anything.
HCCL_LOG = Format("an HCCL task log", lambda document: not document.files, "hccl.target")
#: The first that recognizes a document reads it.
FORMATS = (MSCCL_XML, MSCCLPP_PLAN, EXPORTED_PROGRAM, CHAKRA_TRACE, HCCL_LOG)


def format_of(document: Document) -> Format | None:
    return next((each for each in FORMATS if each.recognizes(document)), None)


def import_document(document: Document, options: ImportOptions) -> list[Executor]:
    """An executor for each test that the document holds, or each mode that it allows."""
    # Text that did not come through `read_document` may still have its byte order mark and its own line ends.
    document = document._replace(text=normalized(document.text))
    if not document.files and (not document.text or document.text.isspace()):
        raise UsageError(f"{document.name} is empty")
    executors: list[Executor] = []
    if found := format_of(document):
        if options.test is not None and found is not HCCL_LOG:
            raise UsageError(f"--test is for HCCL task logs, and {document.name} is not one")
        if options.algorithms and found is not CHAKRA_TRACE:
            raise UsageError(f"--algorithm is for Chakra traces, and {document.name} is not one")
        executors = importlib.import_module(f".{found.module}", __package__).import_executors(document, options)
    if not executors:
        *others, last = (each.name for each in FORMATS)
        what = "is a folder," if document.files else "has no task that can be read: it is"
        raise UsageError(f"{document.name} {what} not {', '.join(others)}, or {last}")
    return executors
