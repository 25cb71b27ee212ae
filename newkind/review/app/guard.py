"""What every request passes through: the token check, a limit on its size, and safe headers."""

from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from newkind.core import access

MAX_BODY_BYTES = 128 * 2**20

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """All of /api needs the token. The page, its docs and /readyz hold nothing of the run."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        app = self._own_reply(Request(scope)) or self._app
        await app(scope, _limited(receive), send_with_headers)

    def _own_reply(self, request: Request) -> Response | None:
        """The reply to a request that goes no further. Its body is never read."""
        path = request.scope["path"]
        if not path.startswith("/api/"):
            return None
        # A browser shares cookies among all ports of a host, so the name tells two apps apart.
        cookie = f"newkind-review-{request.scope['server'][1]}"
        try:
            access.check(request, self._token, cookie=cookie)
        except access.Denied as denied:
            return JSONResponse({"error": denied.detail}, denied.status_code, denied.headers)
        if path != "/api/session":
            return None
        # The page trades the token for a cookie, because an <img> can send no header.
        reply = JSONResponse({})
        reply.set_cookie(cookie, quote(self._token, safe=""), httponly=True, samesite="strict")
        return reply


def _limited(receive: Receive) -> Receive:
    received = 0

    async def receive_up_to_the_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > MAX_BODY_BYTES:
            raise HTTPException(413, "The request is over the limit of 128 MiB. Split it.")
        return message

    return receive_up_to_the_limit
