"""`newkind serve`: check the address, then run BentoML's server on a private folder."""

import os
import socket
import tempfile

from newkind.core import access
from newkind.core.errors import UserError
from newkind.serving.process import tidy_logs
from newkind.serving.settings import Settings


def serve(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in progress."""
    tidy_logs()
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        ip_address = str(address[0])
        if settings.local_only and not access.is_loopback(ip_address):
            raise UserError(
                f"--host {host} lets other machines in, so it needs a token. Set NEWKIND_TOKEN or "
                "give --token. If a gateway or a private network protects the service, give "
                "--no-token (NEWKIND_NO_TOKEN=true)."
            )
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}. "
            "Give another --host or --port."
        ) from error

    with tempfile.TemporaryDirectory(prefix="newkind-") as home:
        # BentoML and the service read these variables on import.
        os.environ.update(settings.environment(), BENTOML_HOME=home, BENTOML_DO_NOT_TRACK="true")
        from newkind.serving.bentoml_adapter import run_server
        from newkind.serving.service import Newkind

        drain_seconds = int(settings.timeout) + 5
        run_server(Newkind, ip_address, port, folder=home, drain_seconds=drain_seconds)
