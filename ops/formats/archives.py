"""A Chakra trace's folder that comes as bytes: as a zip or tar archive, or file by file. Nothing is written to disk."""

import functools
import io
import itertools
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO, BinaryIO, cast

from ...devices.errors import UsageError
from ...devices.files import unpacked
from ...devices.topology import MAX_RANKS
from ...devices.units import format_size
from .documents import JSON_FILE, RANK_FILE, Document, FolderFile

_MOST_ENTRIES = 4 * MAX_RANKS
#: RuntimeError is for a zip file that is encrypted, or packed in an unknown way.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class TooLarge(UsageError):
    """Files unpack to more than the limit."""


def archived_folder(name: str, content: bytes, limit_bytes: int) -> Document:
    """The `content` of a .tar.gz has been unzipped, as any file's is whose name ends in .gz."""
    if name.lower().endswith(".tgz"):
        content = unpacked(io.BytesIO(content), f"{name}.gz", "target", limit_bytes)
    entries = _zip_entries(content) if name.lower().endswith(".zip") else _tar_entries(content)
    try:
        limited = itertools.islice(entries, _MOST_ENTRIES)
        folder = folder_of(name, ((f"{name}/{path}", file) for path, file in limited if file), limit_bytes)
        if next(entries, None):
            raise TooLarge(f"{name} has more entries than the limit of {_MOST_ENTRIES:,}")
    except UsageError:
        raise
    except (*_DAMAGE, ValueError) as error:
        raise UsageError(f"{name} is damaged, or is not such an archive: {error}") from None
    return folder


def folder_of(name: str, files: Iterable[tuple[str, IO[bytes]]], limit_bytes: int) -> Document:
    """Of these files, those that can belong to a trace. Unpacked, they may take `limit_bytes` together."""
    kept, left_bytes = list[FolderFile](), limit_bytes
    for path, file in files:
        if RANK_FILE.fullmatch(PurePath(path).name) or JSON_FILE.fullmatch(PurePath(path).name):
            content = unpacked(cast(BinaryIO, file), path, "file", limit_bytes)
            if (left_bytes := left_bytes - len(content)) < 0:
                raise TooLarge(f"the files of {name} unpack to more than the limit of {format_size(limit_bytes)}")
            kept.append(FolderFile(path, functools.partial(bytes, content)))
    homes = sorted({str(PurePath(each.name).parent) for each in kept if RANK_FILE.fullmatch(each.base_name)})
    if not homes:
        raise UsageError(f"{name} holds no Chakra trace: it has no file PREFIX.RANK.et")
    if len(homes) > 1:
        raise UsageError(f"{name} holds traces in several folders ({', '.join(homes[:5])}); give one of them")
    return Document(name, "", tuple(sorted(kept, key=lambda each: each.name)))


def _zip_entries(content: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            yield entry.filename, None if entry.is_dir() else archive.open(entry)


def _tar_entries(content: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Alike ranks' files may be links to one. A link is followed within the archive alone."""
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for entry in archive:
            try:
                yield str(PurePath(entry.name)), archive.extractfile(entry)
            except KeyError:  # a link to what the archive lacks
                yield entry.name, None
        # Where a header should be, `tarfile` takes too few bytes or nonsense for the archive's end.
        if content[archive.offset : archive.offset + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is cut off")
