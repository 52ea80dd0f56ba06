"""From a request's JSON to an action, its targets and its options. No string gets past as a path or as code."""

import base64
import functools
import io
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from ...devices.errors import UsageError, unknown
from ...devices.files import as_text, normalized, unpacked
from ...devices.lookup import PRESETS, names_preset, parse_topology
from ...devices.topology import Topology
from ...ops.collectives.counts_file import WORDS, parse_counts
from ...ops.formats import Document
from ...ops.formats.archives import TooLarge, archived_folder, folder_of
from ...ops.formats.documents import ARCHIVE, RANK_FILE
from ..common import values
from ..common.options import Options
from ..common.targets import built_in_names, is_built_in
from ..diagnose.dumps import DumpFile
from ..sweep.options import MAX_SETTINGS
from .options import ACTIONS, AS_CONTENT, served_specs

MAX_NESTING = 32
MAX_NAME_CHARACTERS = 200
MAX_TARGETS = 64
MAX_UNPACKED_BYTES = 2**28

_GZIP_MAGIC = b"\x1f\x8b"
_PYTHON = re.compile(r"^[ \t]*(async def |def |import |from [\w.]+ import |@rankloom)", re.MULTILINE)
_CONTENT_FORM = 'send its content, as {"name": ..., "content": ...}'
_FOLDER_FORM = 'a folder is {"name": ..., "files": [{"name": "step.0.et", "base64": ...}, ...]}'
_NO_CODE = "the service runs no code; send what `rankloom export` makes of the executor"


class TooMuch(UsageError):
    """A request is past one of the service's limits."""


class JobRequest(NamedTuple):
    action: str
    #: Built-in names and content. Only a sweep has more than one, and calibrate, whose are files of measurements.
    targets: list[str | Document]
    options: Options
    #: What diagnose has in place of targets.
    dumps: tuple[DumpFile, ...] = ()


def read_request(body: bytes) -> JobRequest:
    given = _parsed(body)
    if (action := given.pop("action", None)) is None:
        raise UsageError(f"the request needs an action: {', '.join(ACTIONS)}")
    if (action := _name("action", action).lower()) not in ACTIONS:
        raise unknown("action", action, ACTIONS)
    target = given.pop("targets" if action == "sweep" and "target" not in given else "target", None)
    if target in (None, "", []):
        raise UsageError('the request needs a target: a name such as all_reduce/ring, or {"name": ..., "content": ...}')
    if action == "diagnose":
        dumps = tuple(map(_dump, target if isinstance(target, list) else [target]))
        return JobRequest(action, [], _options(action, given), dumps)
    if action == "synth":
        return JobRequest(action, [_name("target", target)], _options(action, given))
    targets = target if action in ("sweep", "calibrate") and isinstance(target, list) else [target]
    if len(targets) > MAX_TARGETS:
        raise TooMuch(f"{len(targets):,} targets are more than the limit of {MAX_TARGETS}")
    read = _measurements if action == "calibrate" else _target
    return JobRequest(action, [read(each) for each in targets], _options(action, given))


def _parsed(body: bytes) -> dict[str, Any]:
    too_deep = UsageError(f"the request is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        request = msgspec.json.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise too_deep from None
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"the request is not JSON in UTF-8: {error}") from None
    if not isinstance(request, dict):
        raise UsageError('the request must be a JSON object, such as {"action": "check", "target": "all_reduce"}')
    level: list[Any] = [request]
    for _ in range(MAX_NESTING):
        inside = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in inside if isinstance(item, dict | list)]):
            return request
    raise too_deep


def _name(what: str, value: Any) -> str:
    if not isinstance(value, str) or len(value) > MAX_NAME_CHARACTERS:
        raise UsageError(f"{what}: expected a name of up to {MAX_NAME_CHARACTERS} characters, not {value!r:.60}")
    return value.strip()


def _content(what: str, value: Any) -> Document | None:
    """`value` as a file's content, if it is plainly that and not a name. `what` is its name if it gives none."""
    if isinstance(value, str):
        stripped = value.lstrip("\ufeff").strip()
        if not stripped.startswith(("<", "{", "[", "rankIdx")) and "\n" not in stripped and "\r" not in stripped:
            return None
        value = {"content": value}
    if not isinstance(value, dict):
        return None
    if value.keys() & {"path", "file", "url"} or value.keys() <= {"name"}:
        raise UsageError(f"{what}: the service opens no path; {_CONTENT_FORM}")
    if "base64" in value:
        name = _name(f"{what}'s name", value.get("name") or what)
        return Document(name, as_text(_bytes(what, name, value), f"{what} {name}"))
    if "content" not in value:  # a JSON file, pasted in
        value = {"content": value}
    for key in sorted(value.keys() - {"name", "content"}):
        raise unknown(f"key of {what}", _name(what, key), ("name", "content"))
    text = value["content"]
    if isinstance(text, dict | list):
        text = msgspec.json.encode(text).decode()
    if not isinstance(text, str):
        raise UsageError(f"{what}: its content must be text, not {text!r}")
    return Document(_name(f"{what}'s name", value.get("name") or what) or what, normalized(text))


def _bytes(what: str, name: str, value: dict[str, Any]) -> bytes:
    return unpacked(io.BytesIO(_as_on_disk(what, name, value)), name, what, MAX_UNPACKED_BYTES)


def _as_on_disk(what: str, name: str, value: dict[str, Any]) -> bytes:
    """It may be UTF-16, gzipped, an archive or a pickle."""
    for key in sorted(value.keys() - {"name", "base64"}):
        raise unknown(f"key of {what}", _name(what, key), ("name", "base64"))
    try:
        # The `base64` command wraps its lines. Any other stray character would be dropped, and shift the bytes.
        content = base64.b64decode(re.sub(r"\s", "", value["base64"]), validate=True)
    except (TypeError, ValueError):
        raise UsageError(f"{what} {name}: its base64 is not valid") from None
    if content.startswith(_GZIP_MAGIC) and not name.lower().endswith((".gz", ".tgz")):
        raise UsageError(f"{what} {name} is gzipped, so give it a name that ends in .gz")
    return content


def _dump(value: Any) -> DumpFile:
    if not isinstance(value, dict) or "name" not in value:
        raise UsageError('a dump is {"name": ..., "base64": ...}, and its name ends in its rank')
    name = _name("dump's name", value["name"])
    if "base64" in value:
        return DumpFile(name, functools.partial(_bytes, "dump", name, value))
    document = _content("dump", value)
    assert document
    return DumpFile(name, document.text.encode)


def _measurements(value: Any) -> Document:
    if document := _content("measurements", value):
        return document
    raise UsageError(f"measurements {_name('target', value)!r}: the service opens no path; {_CONTENT_FORM}")


def _folder(value: Any) -> Document | None:
    """`value` as a Chakra trace's folder, if it is that: its files, or an archive of them."""
    if not isinstance(value, dict) or not value.keys() & {"files", "base64"}:
        return None
    name = _name("target's name", value.get("name") or "trace")
    try:
        if "files" in value:
            for key in sorted(value.keys() - {"name", "files"}):
                raise unknown("key of target", _name("target", key), ("name", "files"))
            if not isinstance(value["files"], list):
                raise UsageError(f"target: {_FOLDER_FORM}")
            return folder_of(name, map(_file_of_folder, value["files"]), MAX_UNPACKED_BYTES)
        if ARCHIVE.fullmatch(name):
            return archived_folder(name, _bytes("target", name, value), MAX_UNPACKED_BYTES)
        if RANK_FILE.fullmatch(PurePath(name).name):
            return folder_of(name, [_file_of_folder(value)], MAX_UNPACKED_BYTES)
    except TooLarge as error:
        raise TooMuch(str(error)) from None
    return None


def _file_of_folder(value: Any) -> tuple[str, io.BytesIO]:
    if not isinstance(value, dict) or "name" not in value:
        raise UsageError(f"target: {_FOLDER_FORM}")
    name = _name("file's name", value["name"])
    if "base64" in value:
        return name, io.BytesIO(_as_on_disk("file", name, value))
    if RANK_FILE.fullmatch(PurePath(name).name):
        raise UsageError(f"file {name} is not text, so send its bytes as base64")
    document = _content("file", value)
    assert document
    return name, io.BytesIO(document.text.encode())


def _target(value: Any) -> str | Document:
    if folder := _folder(value):
        return folder
    if document := _content("target", value):
        is_data = document.text.lstrip().startswith(("<", "{")) or "rankIdx" in document.text
        if document.name.lower().endswith(".py") or (not is_data and _PYTHON.search(document.text)):
            raise UsageError(f"target: {_NO_CODE}")
        return document
    if is_built_in(name := _name("target", value)):
        return name
    if re.search(r"\.py(:|$)", name, re.IGNORECASE):
        raise UsageError(f"target {name!r}: {_NO_CODE}")
    if re.search(r"[.\\:]|^[/~]|/.*/", name):
        raise UsageError(f"target {name!r} is not built in, and the service opens no path; {_CONTENT_FORM}")
    raise unknown("target", name, [each for each in built_in_names() if ("/" in each) == ("/" in name)])


def _options(action: str, given: dict[str, Any]) -> Options:
    served, specs = served_specs(action), ACTIONS[action].specs()
    for name in sorted(given.keys() - served.keys()):
        if name in specs or name in ("trace", "report"):
            opens = name not in specs or specs[name][1].path
            raise UsageError(f"{name}: " + ("the service opens no path" if opens else "the service does not take it"))
        raise unknown(f"option of {action}", _name("option", name), served)
    soc = None if given.get("soc") is None else _name("soc", given["soc"])
    content = {name: given[name] for name in AS_CONTENT if given.get(name) is not None}
    readers: dict[str, Callable[[Any], object]] = {"counts": _counts, "algorithms": _algorithms}
    readers["topology"] = lambda value: _topologies(action, value, soc)
    safe = {name: readers[name](value) for name, value in content.items()}
    # The service's workers already use the cores.
    alone = {"workers": 1} if "workers" in specs else {}
    return ACTIONS[action].read(given | safe | alone)


def _topologies(action: str, value: Any, soc: str | None) -> object:
    if action != "sweep" or not isinstance(value, list):
        return _topology(value, soc)
    if len(value) > MAX_SETTINGS:
        raise TooMuch(f"{len(value):,} topologies are more than the limit of {MAX_SETTINGS}")
    return [_topology(each, soc) for each in value]


def _topology(value: Any, soc: str | None) -> str | Topology:
    if isinstance(value, str) and names_preset(value):
        return value
    if document := _content("topology", value):
        return parse_topology(document.text, document.name, soc)
    raise UsageError(
        f"topology {_name('topology', value)!r} is none of {', '.join(f'{name}:N' for name in PRESETS)}, "
        f"and the service opens no path; for a file, {_CONTENT_FORM}"
    )


def _algorithms(value: Any) -> dict[str, str | Document]:
    """A name without a dot is only ever looked up among the built-in algorithms."""
    return {
        collective: each if isinstance(each, str) and re.fullmatch(r"[\w/-]{1,99}", each) else _target(each)
        for collective, each in values.pairs(value).items()
    }


def _counts(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if isinstance(value, str) and (word := value.strip().lower()) in WORDS:
        return word
    is_numbers = isinstance(value, str) and re.fullmatch(r"[\d\s,;]+", value)
    if document := _content("counts", {"content": value} if is_numbers else value):
        return parse_counts(document.text, document.name)
    raise UsageError(
        f"counts {_name('counts', value)!r} is none of {', '.join(WORDS)} or a list of numbers, "
        f"and the service opens no path; for a file, {_CONTENT_FORM}"
    )
