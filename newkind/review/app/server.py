"""`newkind review`: one process, which serves a run until it is stopped."""

import logging
import secrets
import socket
from contextlib import suppress
from urllib.parse import quote

import uvicorn

from newkind.core.errors import UserError
from newkind.datasets.dataset import Dataset
from newkind.review.app.api import Api
from newkind.review.app.guard import Guard, is_loopback
from newkind.review.app.routes import application
from newkind.runs.run import Run

log = logging.getLogger(__name__)


def serve(review: Run, dataset: Dataset | None, host: str, port: int, token: str | None) -> None:
    """Other machines never get in without a token: if none is given, one is made up."""
    made_up = None if token or is_loopback(host) else secrets.token_urlsafe(16)
    with _listen(host, port) as listener:
        log.info("Loading %s images...", f"{len(review.items):,}")
        api = Api(review, dataset)
        if problem := api.state()["problem"]:  # which also fits the classifier for the first time
            log.warning(problem)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info("Reviewing on %s%s", address, f"/#token={quote(made_up)}" if made_up else "")
        log.info("Each decision is saved as you make it. Ctrl-C stops the app.")
        config = uvicorn.Config(
            Guard(application(api), token or made_up),
            lifespan="off",
            ws="none",
            log_level="warning",
            proxy_headers=False,
        )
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
