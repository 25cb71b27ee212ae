"""`newkind review`: one process, which serves a run until it is stopped."""

import logging
import socket
from contextlib import suppress
from urllib.parse import quote

import uvicorn

from newkind.core import access
from newkind.core.errors import UserError
from newkind.review.app.application import application
from newkind.review.app.session import ReviewSession
from newkind.runs.run import Run

log = logging.getLogger(__name__)


def serve(run: Run, host: str, port: int, token: str | None) -> None:
    """Nobody gets in without the token, not even on this machine. None makes one up."""
    token = access.new_token() if token is None else access.clean_token(token)
    with _listen(host, port) as listener:
        log.info("Loading %s images...", f"{len(run.items):,}")
        session = ReviewSession(run)
        session.overview()  # fits the classifier, so that the first page comes quickly
        if session.problem:
            log.warning(session.problem)
        config = uvicorn.Config(
            application(session, token),
            lifespan="off",
            ws="none",
            log_level="warning",
            proxy_headers=False,
        )
        address = access.url(host, listener.getsockname()[1])
        log.info("Reviewing on %s/#token=%s", address, quote(token, safe=""))
        log.info("Open that link. Each decision is saved as you make it. Ctrl-C stops the app.")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Give another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply stalls 40 ms
    return listener
