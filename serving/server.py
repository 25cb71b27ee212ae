"""`newkind serve`: BentoML's server, on a private folder and with no port but the service's."""

import logging
import os
import socket
import tempfile
from importlib import import_module
from typing import Any

from newkind.core.errors import UserError
from newkind.core.failure import USER_ERROR_STATUS
from newkind.serving.process import URL_VARIABLE, tidy_logs
from newkind.serving.settings import Settings

logger = logging.getLogger(__name__)

SERVICE = "newkind.serving.service"  # reads its settings on import
KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep theirs, so they close first


def serve(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in progress."""
    tidy_logs()
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}. "
            "Give another --host or --port."
        ) from error

    with tempfile.TemporaryDirectory(prefix="newkind-") as home:
        os.environ.update(settings.environment(), BENTOML_HOME=home, BENTOML_DO_NOT_TRACK="true")
        from _bentoml_impl.server import serve_http
        from bentoml._internal.utils import circus

        circus.create_standalone_arbiter = _supervisor  # type: ignore[assignment]
        import_module(SERVICE).Newkind.inject_config()
        serve_http(
            f"{SERVICE}:Newkind",
            working_dir=home,
            host=address[0],
            port=port,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.timeout) + 5,
        )


def _supervisor(watchers: list[Any], sockets: list[Any], **_: object) -> Any:
    """BentoML's, less the two control ports on which any local user could run commands."""
    from bentoml._internal.utils.circus import Arbiter

    [workers], [listener] = watchers, sockets

    def log_death(exit_code: int, **_: object) -> bool:
        if workers.is_active() and exit_code != USER_ERROR_STATUS:
            logger.error("A worker ended (%s); replacing it.", exit_code)
        return True

    workers.hooks["after_reap"] = log_death

    class Supervisor(Arbiter):
        def initialize(self) -> None:
            super().initialize()
            host = f"[{listener.host}]" if ":" in listener.host else listener.host
            workers.env[URL_VARIABLE] = f"http://{host}:{listener.port}"

        def stop(self) -> Any:
            if self._exclusive_running_command:  # it would drop the signal
                return self.loop.call_later(0.05, self.stop)
            listener.close()  # or new connections would wait in its backlog for nobody
            return super().stop()

    return Supervisor(
        watchers, "inproc://control", "inproc://events", check_delay=1, sockets=sockets
    )
