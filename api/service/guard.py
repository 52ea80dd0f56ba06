"""Who may call: the checks on Host, Origin and the token, and the headers that every answer carries."""

import hmac
import ipaddress
from urllib.parse import urlsplit

import trio
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..jobs.service.options import ServeOptions

_DISCARD_LIMIT_S = 5
_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "no-referrer", "cache-control": "no-store"}


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)


def is_loopback(host: str) -> bool:
    """By its spelling alone: whoever owns any other name can point it here."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


class _Body:
    """A request's body, which is read to its end even if nobody wants it.

    Many clients read no answer until they have sent everything, and would see a broken pipe in place of the cause.
    """

    def __init__(self, receive: Receive) -> None:
        self._receive, self.unread = receive, True

    async def receive(self) -> Message:
        message = await self._receive()
        self.unread = message.get("more_body", False)
        return message

    async def _discard(self) -> None:
        while self.unread:
            await self.receive()

    async def discard(self, nursery: trio.Nursery) -> None:
        with trio.move_on_after(_DISCARD_LIMIT_S):
            await self._discard()
        if self.unread:
            # Hypercorn cannot close a connection while pieces of its body wait to be taken.
            nursery.start_soon(self._discard)


class Guard:
    def __init__(self, app: ASGIApp, options: ServeOptions, *, on_loopback: bool) -> None:
        self._app, self._options, self._on_loopback = app, options, on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body, posted = _Body(receive), scope["method"] == "POST"

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                if posted:
                    await body.discard(nursery)
            await send(message)

        async with trio.open_nursery() as nursery:
            if not posted:
                await body.discard(nursery)
            await (self._objection(scope) or self._app)(scope, body.receive, answer)
            nursery.cancel_scope.cancel()

    def _objection(self, scope: Scope) -> Response | None:
        headers, options = Headers(scope=scope), self._options
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = _host_name(host)
        if self._on_loopback and not (is_loopback(name) or name in options.allowed_hosts):
            return refusal(403, f"Host {host[:100]!r} is not this service; use localhost, or serve with --allow-host")
        if origin is not None and not self._is_own(origin.lower(), host):
            return refusal(403, f"Origin {origin[:100]!r} is refused: other sites' pages may not call this service")
        if scope["path"] == "/":
            return None  # the page holds nothing private, and is where a person types the token
        # Browsers leave Origin out of an image's or a frame's request. A link that a person follows may pass.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document":
            return refusal(403, "other sites' pages may not call this service")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if options.token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), options.token.encode())
        ):
            message = "the token is wrong" if given else "a token is needed: send `Authorization: Bearer TOKEN`"
            return refusal(401, message, {"www-authenticate": "Bearer"})
        return None

    def _is_own(self, origin: str, host: str) -> bool:
        scheme, _, place = origin.partition("://")
        return scheme in ("http", "https") and (place == host or _host_name(place) in self._options.allowed_hosts)
