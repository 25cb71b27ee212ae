"""Who may use a server. The service and the review app share these checks."""

import ipaddress
import secrets
from urllib.parse import unquote_to_bytes

from starlette.exceptions import HTTPException
from starlette.requests import Request

from newkind.core.errors import UserError


class Denied(HTTPException):
    """The request may not go on: 401 for its token, 403 for where it comes from."""

    def __init__(self, status: int, reason: str) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        super().__init__(status, reason, headers)


def new_token() -> str:
    return secrets.token_urlsafe(24)


def clean_token(text: str) -> str:
    """Trim a token, since one that was read from a file ends in a newline."""
    token = text.strip()
    if not token:
        raise UserError(
            "The token is empty. Give one with at least one character, or leave it out."
        )
    return token


def matches(offered: str, token: str) -> bool:
    """Whether a header's or a cookie's value is the token.

    HTTP has no one way to send text that is not ASCII: curl sends UTF-8, Python's clients send
    Latin-1, and a page has to percent-encode. Starlette reads all headers as Latin-1.
    """
    sent = offered.encode("latin-1", "replace").strip()
    expected = token.encode(errors="surrogateescape")
    readings = (sent, offered.strip().encode(), unquote_to_bytes(sent).strip())
    return bool(expected) and any(secrets.compare_digest(one, expected) for one in readings)


def check(
    request: Request, token: str | None, *, cookie: str | None = None, any_host: bool = False
) -> None:
    """Raise `Denied` unless the request may be answered.

    Args:
        token: must come as a bearer token. With None, the Host header must name this machine:
            otherwise a site could point its own name at 127.0.0.1 and count as the same origin.
        cookie: the name of a cookie that may carry the token instead.
        any_host: with no token, accept every Host. For a server behind a gateway.
    """
    if _from_another_site(request):
        raise Denied(403, "Requests from other sites' pages are refused.")
    if token is not None:
        _require_token(request, token, cookie)
    elif not any_host:
        require_local_host(request)


def require_local_host(request: Request) -> None:
    host = request.headers.get("host", "localhost")  # browsers always send one
    if host.startswith("["):
        name = host[1:].partition("]")[0]
    else:
        name = host.partition(":")[0]
    if not is_loopback(name):
        raise Denied(
            403,
            "With no token, this server answers only at localhost or 127.0.0.1. "
            "Use one of those addresses, or start the server with a token.",
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback  # IPv4 within IPv6
    except ValueError:
        return host.lower() == "localhost"


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _require_token(request: Request, token: str, cookie: str | None) -> None:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and matches(bearer, token):
        return
    if cookie and matches(request.cookies.get(cookie, ""), token):
        return
    raise Denied(401, "Send the token in the header `Authorization: Bearer TOKEN`.")


def _from_another_site(request: Request) -> bool:
    """Only browsers send these headers, so curl and scripts pass."""
    # This header comes first because it stays right behind a proxy that rewrites Host.
    relation = request.headers.get("sec-fetch-site")
    if relation not in (None, "none"):
        return relation != "same-origin"
    origin = request.headers.get("origin")
    if origin is None:
        return False
    origin_host = origin.partition("://")[2]
    return origin_host.lower() != request.headers.get("host", "localhost").lower()
