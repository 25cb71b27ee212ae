"""Who may use the app: its own page and scripts, but no other site's page."""

import ipaddress
import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """With no token, only this machine's own names are accepted as the host.

    Otherwise a site could point a name of its own at 127.0.0.1, and be the same origin.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        """The reply to a request that goes no further."""
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._token is None and not is_loopback(name):
            return _refusal(403, "Open the app at 127.0.0.1 or localhost, or give it a --token.")
        if not path.startswith("/api/"):
            return None
        origin = headers.get("origin")
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if foreign or (origin is not None and origin.partition("://")[2] != host):
            return _refusal(403, "Requests from other sites' pages are refused.")
        if self._token is None:
            return None

        # A picture's request can carry no header, hence a cookie. All ports share their cookies.
        cookie, encoded = f"newkind-review-{request.scope['server'][1]}", quote(self._token, "")
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        offers = (
            (bearer, self._token),
            (bearer, encoded),
            (request.cookies.get(cookie, ""), encoded),
        )
        if not any(secrets.compare_digest(a.encode(), b.encode()) for a, b in offers):
            return _refusal(401, "Give the token, in the header `Authorization: Bearer TOKEN`.")
        if path == "/api/session":
            (reply := JSONResponse({})).set_cookie(
                cookie, encoded, httponly=True, samesite="strict"
            )
            return reply
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _refusal(status: int, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": message}, status, headers)
