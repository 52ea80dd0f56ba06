"""Starts and stops the service."""

import gc
import os
import signal
import socket
import sys
from typing import Any, cast

import hypercorn.trio
import trio

from ..devices.errors import UsageError
from ..jobs.service_options import ServeOptions
from ..jobs.service_queue import JobQueue
from .guard import Guard, is_loopback
from .routes import application

_BACKLOG = 1024
_KEEP_ALIVE_S = 75
#: How long answers that are under way may take, once the service is told to stop.
_GRACE_S = 1


def listening(options: ServeOptions) -> socket.socket:
    """Refuses an address that needs a token before anything is bound to it."""
    host = options.host.strip("[]").lower()
    if not options.token and not is_loopback(host):
        raise UsageError(
            f"other machines could reach {options.host!r}, so it needs a token: set RANKLOOM_TOKEN or --token"
        )
    try:
        return socket.create_server(
            (host, options.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_BACKLOG
        )
    except (OSError, TypeError, ValueError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0].lower()
        raise UsageError(f"cannot listen on {options.host} port {options.port}: {reason}") from None


def serve(options: ServeOptions) -> None:
    """Until SIGINT, SIGTERM or SIGHUP."""
    with listening(options) as listener:
        # Collections stay short, and so do the answers that wait for one.
        gc.freeze()
        gc.set_threshold(10_000)
        try:
            trio.run(_serve, options, listener)
        except* UsageError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            failure = error
        else:
            return
        raise failure


def _config(listener: socket.socket) -> hypercorn.Config:
    config = hypercorn.Config()
    config.bind = [f"fd://{os.dup(listener.fileno())}"]
    config.backlog, config.keep_alive_timeout, config.graceful_timeout = _BACKLOG, _KEEP_ALIVE_S, _GRACE_S
    config.keep_alive_max_requests = sys.maxsize
    config.loglevel, config.include_server_header = "WARNING", False
    return config


async def _serve(options: ServeOptions, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    stopping, stopped = trio.Event(), trio.Event()

    async def answer(queue: JobQueue) -> None:
        app = cast(Any, Guard(application(queue), options, on_loopback=is_loopback(host)))
        await hypercorn.trio.serve(app, _config(listener), shutdown_trigger=stopping.wait, mode="asgi")
        stopped.set()

    # A signal that was ignored at the start, as under nohup, stays so.
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        async with trio.open_nursery() as nursery:
            async with JobQueue.open(options) as queue:
                nursery.start_soon(answer, queue)
                print(f"rankloom: serving on {url}", file=sys.stderr, flush=True)
                await anext(signals)
                stopping.set()
            with trio.move_on_after(2 * _GRACE_S):
                await stopped.wait()
            if not stopped.is_set():
                # Hypercorn cannot be cancelled while it writes to a client that does not read. The workers are gone.
                os._exit(0)
