"""What a worker process does with a command."""

import contextlib
import html
import json
import tempfile
import traceback
import zlib
from pathlib import Path
from typing import Any, Literal, cast

import trio

from ...devices.errors import UsageError
from ...devices.files import plain
from ...devices.lookup import PRESETS
from ..calibrate.job import calibrate_job
from ..check import check_job
from ..common.progress import Progress, no_progress
from ..common.targets import built_in_names
from ..diagnose.job import diagnose_job
from ..export.job import export_job
from ..plan.job import plan_job
from ..run import run_job
from ..stress.job import stress_job
from ..sweep.job import sweep_job
from ..synth.job import synth_job
from .admission import admit
from .messages import Command, Finished, Product, Refused
from .requests import JobRequest, TooMuch, read_request

_MAX_MESSAGE_CHARACTERS = 2_000
_MAX_TEXT_CHARACTERS = 2**16


def warm_up(*, runs: bool) -> bytes:
    """Load the compiled code, if this worker is to run jobs. Returns the built-in names, as JSON."""
    for action in ("check", "run") if runs else ():
        request = {"action": action, "target": "all_reduce/ring", "topology": "a3:4"}
        trio.run(_result, read_request(json.dumps(request).encode()), no_progress).as_json()
    return json.dumps({"targets": built_in_names(), "topologies": PRESETS}).encode()


def execute(command: Command, body: bytes, progress: Progress) -> tuple[Finished | Refused, bytes]:
    try:
        request = read_request(body)
        if command.do == "admit":
            admit(request, command.limits)
            return Finished(request.action), b""
        result = trio.run(_result, request, progress)
        if command.product:
            _write(result, command.product, Path(command.path))
            return Finished(), b""
        text = _shortened(str(result), _MAX_TEXT_CHARACTERS)
        head = Finished(request.action, text, _report(result) if command.with_report else b"")
        return head, json.dumps(result.as_json(), separators=(",", ":")).encode()
    except UsageError as error:
        return _refused(str(error), "limit" if isinstance(error, TooMuch) else "request")
    except MemoryError:
        return _refused("it ran out of memory", "limit")
    except Exception as error:
        traceback.print_exc()
        return _refused(f"a bug in Rankloom: {type(error).__name__}: {error}", "service")


async def _result(request: JobRequest, progress: Progress) -> Any:
    action, targets, options = request.action, request.targets, cast(Any, request.options)
    if action == "diagnose":
        return await diagnose_job(request.dumps, progress)
    if action == "run":
        return await run_job(targets[0], options)
    if action == "check":
        return await check_job(targets[0], options, progress)
    if action == "stress":
        return await stress_job(targets[0], options, progress)
    if action == "export":
        return await export_job(targets[0], options)
    if action == "plan":
        return await plan_job(targets[0], options)
    if action == "calibrate":
        return await calibrate_job(targets, options, progress)
    if action == "synth":
        return await synth_job(cast(str, targets[0]), options, progress)
    return await sweep_job(targets, options, progress)


def _write(result: Any, product: Product, path: Path) -> None:
    if product == "trace":
        result.write_trace(path)
    elif hasattr(result, "write_report"):
        result.write_report(path)
    else:
        head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Rankloom</title>'
        path.write_text(f"{head}<pre>{html.escape(plain(str(result)))}</pre></html>", encoding="utf-8")


def _report(result: Any) -> bytes:
    """Compressed. If it cannot be made, the result stands, and whoever asks for the report is told why."""
    with contextlib.suppress(UsageError, OSError), tempfile.TemporaryDirectory(prefix="rankloom-") as folder:
        _write(result, "report", Path(folder, "report"))
        return zlib.compress(Path(folder, "report").read_bytes(), level=1)
    return b""


def _refused(message: str, cause: Literal["request", "limit", "service"]) -> tuple[Refused, bytes]:
    return Refused(_shortened(message, _MAX_MESSAGE_CHARACTERS), cause), b""


def _shortened(text: str, most: int) -> str:
    """The middle is left out: it may quote a whole file, where the ends give the cause and the verdict."""
    return plain(text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}")
