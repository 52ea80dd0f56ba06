"""The calls, as thin adapters to the job queue."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources
from typing import BinaryIO

import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ..jobs.service.messages import Product
from ..jobs.service.pool import WorkFailed
from ..jobs.service.queue import Job, JobQueue, QueueFull
from .guard import refusal
from .openapi import MAX_WAIT_S, description

_UPLOAD_LIMIT_S = 60
_HEARTBEAT_S = 15
_STATUS_OF_CAUSE = {"request": 400, "limit": 413, "service": 500}
#: A report is made from clients' text. It may run its own scripts, but in no origin and with no network.
_OFFLINE = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_PRODUCTS: dict[Product, dict[str, str]] = {
    "trace": {"content-type": "application/json", "content-disposition": 'attachment; filename="trace.json"'},
    "report": {
        "content-type": "text/html; charset=utf-8",
        "content-security-policy": f"sandbox allow-scripts allow-downloads; {_OFFLINE}",
    },
}
# A frame made from a blob takes on its page's policy, so the page's must allow what a report needs.
_PAGE_POLICY = f"{_OFFLINE}; connect-src 'self'; frame-src blob:; frame-ancestors 'none'; base-uri 'none'"


def application(queue: JobQueue) -> Starlette:
    calls = _Calls(queue)
    routes = [
        Route("/", calls.page),
        Route("/health", calls.health),
        Route("/openapi.json", calls.openapi),
        Route("/targets", calls.targets),
        Route("/jobs", calls.submit, methods=["POST"]),
        Route("/jobs/{id}", calls.job, methods=["GET", "DELETE"]),
        Route("/jobs/{id}/events", calls.events),
        Route("/jobs/{id}/trace", calls.product("trace")),
        Route("/jobs/{id}/report", calls.product("report")),
    ]
    failures = (HTTPException, QueueFull, WorkFailed, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, _explain))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, QueueFull):
        return refusal(429, str(error), {"retry-after": "1"})
    if isinstance(error, WorkFailed):
        return refusal(_STATUS_OF_CAUSE[error.cause], str(error))
    return refusal(400, "the request was cut short")


def _front_page() -> str:
    """In one piece, because only the page itself may be fetched without the token."""
    folder = resources.files(__package__) / "page"
    page, style, *scripts = (
        (folder / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "calls.js", "files.js", "form.js", "jobs.js", "page.js")
    )
    return page.replace("/* style */", style).replace("/* scripts */", "\n".join(scripts))


class _Calls:
    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._page = _front_page()
        self._description = description(queue.options)

    async def page(self, request: Request) -> Response:
        return HTMLResponse(self._page, headers={"content-security-policy": _PAGE_POLICY})

    async def health(self, request: Request) -> Response:
        return JSONResponse(self._queue.status())

    async def openapi(self, request: Request) -> Response:
        return JSONResponse(self._description)

    async def targets(self, request: Request) -> Response:
        return Response(await self._queue.names(), media_type="application/json")

    async def submit(self, request: Request) -> Response:
        job = await self._queue.submit(_uploaded(request), with_report="report" in request.query_params)
        return JSONResponse({"id": job.id}, 202, {"location": f"/jobs/{job.id}"})

    async def job(self, request: Request) -> Response:
        job = await self._find(request)
        if request.method == "DELETE":
            await self._queue.cancel(job)
        elif "wait" in request.query_params:
            with trio.move_on_after(_seconds(request.query_params["wait"])):
                await job.wait()
        return Response(job.as_json(), media_type="application/json")

    async def events(self, request: Request) -> Response:
        return StreamingResponse(
            _events(await self._find(request)), media_type="text/event-stream", headers={"x-accel-buffering": "no"}
        )

    def product(self, product: Product) -> Callable[[Request], Awaitable[Response]]:
        async def get(request: Request) -> Response:
            job = await self._find(request)
            if product == "trace" and job.action != "run":
                raise HTTPException(409, f"only a run has a trace, and this job is a {job.action}")
            if job.state != "done":
                raise HTTPException(409, f"the job is {job.state}; only one that is done has a {product}")
            file = await self._queue.produce(job, product)
            size = {"content-length": str(file.seek(0, os.SEEK_END))}
            file.seek(0)
            return StreamingResponse(_pieces(file), headers=_PRODUCTS[product] | size)

        return get

    async def _find(self, request: Request) -> Job:
        if (job := await self._queue.find(request.path_params["id"])) is None:
            raise HTTPException(404, "there is no such job; the oldest are dropped, and a crash loses unfinished ones")
        return job


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_WAIT_S:
        raise HTTPException(400, f"wait: expected a number of seconds from 0 to {MAX_WAIT_S}")
    return seconds


async def _uploaded(request: Request) -> AsyncIterator[bytes]:
    """The body. It has a time limit, because it holds a place in the queue."""
    deadline, pieces = trio.current_time() + _UPLOAD_LIMIT_S, request.stream()
    while True:
        with trio.move_on_at(deadline) as waiting:
            piece = await anext(pieces, None)
        if waiting.cancelled_caught:
            raise HTTPException(408, f"the request did not arrive within {_UPLOAD_LIMIT_S} s")
        if piece is None:
            return
        yield piece


async def _events(job: Job) -> AsyncIterator[bytes]:
    """The job as it stands, and again after each change. A slow reader misses steps, but never the last."""
    while not job.finished:
        changed = job.next_change()
        yield b"data: %b\n\n" % job.as_json()
        while not changed.is_set():
            with trio.move_on_after(_HEARTBEAT_S):
                await changed.wait()
            if not changed.is_set():
                yield b": still here\n\n"
    yield b"data: %b\n\n" % job.as_json()


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while piece := file.read(2**18):
            yield piece
