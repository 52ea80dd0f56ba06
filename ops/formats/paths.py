"""From a path to the document that it names."""

import functools
import os
from pathlib import Path

from ...devices.errors import UsageError
from ...devices.files import PathLike, read_bytes, read_text
from .documents import ARCHIVE, JSON_FILE, MAX_DOCUMENT_BYTES, RANK_FILE, Document, FolderFile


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
    if prefix is None:
        return tuple(files)
    others = {match["prefix"] for each in files if (match := RANK_FILE.fullmatch(each.base_name))} - {prefix}
    return tuple(each for each in files if _prefix_of(each) not in others)


def _prefix_of(file: FolderFile) -> str | None:
    match = RANK_FILE.fullmatch(file.base_name) or JSON_FILE.fullmatch(file.base_name)
    return match["prefix"] if match else None
