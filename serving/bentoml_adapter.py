"""The three places where we change how BentoML behaves, and the only use of its private names.

1. `secure_the_supervisor`: BentoML's supervisor opens two ports on which anyone on the machine
   can run commands. Ours opens none.
2. `route_requests_to`: BentoML's request reader fetches URLs that a client sends, and has no size
   limit. Our routes answer instead.
3. `close_idle_connections`: its uvicorn waits for ever for a request's headers.

tests/serving/test_bentoml_adapter.py checks what each of them assumes about BentoML.
"""

import asyncio
import logging
import os
from typing import Any

from _bentoml_impl.server import serve_http
from _bentoml_impl.server.serving import API_SERVER_NAME
from bentoml._internal.utils import circus
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.config import HTTP_PROTOCOLS
from uvicorn.protocols.http.h11_impl import H11Protocol

from newkind.core import access
from newkind.core.failure import USER_ERROR_STATUS

logger = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep a connection, so that they close first
_URL_VARIABLE = "_NEWKIND_URL"
_CLIENT_SCHEMA = "/schema.json"  # BentoML's client reads it


def run_server(service: Any, host: str, port: int, *, folder: str, drain_seconds: int) -> None:
    """What `bentoml serve` does, in this process and with `folder` as its working folder."""
    service.inject_config()
    serve_http(
        f"{service.inner.__module__}:{service.inner.__name__}",
        working_dir=folder,
        host=host,
        port=port,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )


def server_url() -> str | None:
    """In a worker: where the supervisor listens, with the port that it really got."""
    return os.environ.get(_URL_VARIABLE)


def secure_the_supervisor() -> None:
    """Call this from a deployment hook, which runs before BentoML makes its supervisor."""
    circus.Arbiter = Supervisor  # type: ignore[misc]


class Supervisor(circus.Arbiter):
    """BentoML's supervisor with no control ports. It replaces a dead worker within a second."""

    def __init__(self, watchers: list[Any], *, sockets: list[Any], **options: Any) -> None:
        if options.pop("plugins", None):  # they need the control ports
            logger.warning("--reload is ignored. The service follows its model folder by itself.")
        options["endpoint"] = "inproc://control"
        options["pubsub_endpoint"] = "inproc://events"
        options["check_delay"] = 1
        super().__init__(watchers, sockets=sockets, **options)
        self._listener = next(socket for socket in sockets if socket.name == API_SERVER_NAME)
        for watcher in watchers:
            watcher.hooks["after_reap"] = _log_death

    def initialize(self) -> None:
        super().initialize()
        for watcher in self.watchers:
            watcher.env[_URL_VARIABLE] = access.url(self._listener.host, self._listener.port)

    def stop(self) -> Any:
        if self._exclusive_running_command:  # a stop now would be dropped
            return self.loop.call_later(0.05, self.stop)
        self._listener.close()  # or new connections would wait in its backlog for nobody
        return super().stop()


def _log_death(watcher: Any, exit_code: int, **_: object) -> bool:
    if watcher.is_active() and exit_code != USER_ERROR_STATUS:
        logger.error("A worker ended with status %s, and is being replaced.", exit_code)
    return True


def route_requests_to(app: ASGIApp, service: Any) -> None:
    """Have `app` answer the service's requests. BentoML keeps start-up, shutdown and its schema."""

    class OwnRoutes:
        def __init__(self, app: ASGIApp) -> None:
            self._bentoml = app

        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan" or scope["path"] == _CLIENT_SCHEMA:
                await self._bentoml(scope, receive, send)
            else:
                await app(scope, receive, send)

    service.add_asgi_middleware(OwnRoutes)


def close_idle_connections(seconds: float) -> None:
    """Close a connection that sends no request for `seconds`. BentoML has no setting for this."""

    class ImpatientProtocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._idle = self.loop.call_later(seconds, self._close_if_idle)

        def on_response_complete(self) -> None:
            self._idle.cancel()
            delay = self.timeout_keep_alive + seconds
            self._idle = self.loop.call_later(delay, self._close_if_idle)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._idle.cancel()
            super().connection_lost(exc)

        def _close_if_idle(self) -> None:
            if self.cycle is None or self.cycle.response_complete:
                self.transport.abort()

    HTTP_PROTOCOLS["auto"] = ImpatientProtocol  # type: ignore[assignment]
