"""Starts and stops the service."""

import gc
import signal
import socket
import sys

import trio

from ..devices.errors import UsageError
from ..jobs.service.options import ServeOptions
from ..jobs.service.queue import JobQueue
from .connections import Connections
from .guard import Guard, is_loopback
from .routes import application

_BACKLOG = 1024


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


async def _serve(options: ServeOptions, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    stopping = trio.Event()
    # A signal that was ignored at the start, as under nohup, stays so.
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        # The queue closes first, so that those who follow a job hear that it was cancelled.
        async with trio.open_nursery() as nursery, JobQueue.open(options) as queue:
            connections = Connections(Guard(application(queue), options, on_loopback=is_loopback(host)))
            nursery.start_soon(connections.serve, listener, stopping)
            print(f"rankloom: serving on {url}", file=sys.stderr, flush=True)
            await anext(signals)
            stopping.set()
