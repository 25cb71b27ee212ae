"""`newkind serve`: one socket, and a process for each worker of the BentoML service.

BentoML's own supervisor restarts for ever a worker that cannot start, takes up to 10 s to
notice a dead one, and opens control ports that have no authentication.
"""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from newkind.core.errors import UserError
from newkind.serving.settings import Settings

logger = logging.getLogger(__name__)

RESTART_PAUSE_SECONDS = 5  # after a replacement that could not start
_READY = ""
_processes = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


def serve(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in progress."""
    from newkind.core.card import ModelCard
    from newkind.serving.model import choose_device
    from newkind.serving.worker import worker_count

    _log_to_stderr()
    ModelCard.load(settings.model)  # the common mistakes, before workers take seconds to start
    choose_device(settings.device, settings.precision)
    stopping = threading.Event()
    for name in ("SIGTERM", "SIGINT"):
        signal.signal(getattr(signal, name), lambda *_: stopping.set())

    with _bind(host, port) as listener, tempfile.TemporaryDirectory(prefix="newkind-") as shared:
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=shared)
        os.environ.setdefault("BENTOML_HOME", shared)  # it makes folders there on import
        children = [_Child.start(n + 1, listener) for n in range(worker_count(settings))]
        try:
            for child in children:
                if problem := child.wait_until_ready(stopping):
                    raise UserError(problem)
            if not stopping.is_set():
                address = f"[{host}]" if ":" in host else host
                logger.info("Serving on http://%s:%d", address, listener.getsockname()[1])
            _keep_alive(children, listener, stopping)
        finally:
            listener.close()  # or new connections would wait in its backlog for nobody
            _drain(children, settings.timeout + 10)


@dataclass
class _Child:
    number: int
    process: BaseProcess
    pipe: Any  # the worker says that it is ready, or why not; closing it tells the worker to stop

    @classmethod
    def start(cls, number: int, listener: socket.socket) -> "_Child":
        ours, theirs = _processes.Pipe()
        process = _processes.Process(target=_work, args=(number, listener, theirs))
        process.start()
        theirs.close()
        return cls(number, process, ours)

    def wait_until_ready(self, stopping: threading.Event) -> str | None:
        """The reason why the worker could not start, if it could not."""
        try:
            while not stopping.is_set():
                if self.pipe.poll(0.1):
                    return self.pipe.recv() or None
        except (EOFError, OSError):
            self.process.join()
            return (
                f"Worker {self.number} ended with status {self.process.exitcode} while starting. "
                "If the lines above give no reason, it may have run out of memory."
            )
        return None


def _keep_alive(children: list[_Child], listener: socket.socket, stopping: threading.Event) -> None:
    while not stopping.is_set():
        wait([child.process.sentinel for child in children], timeout=0.1)
        for place, old in enumerate(children):
            if old.process.is_alive() or stopping.is_set():
                continue
            logger.error("Worker %d ended (%s); replacing it.", old.number, old.process.exitcode)
            old.pipe.close()
            children[place] = new = _Child.start(old.number, listener)
            if problem := new.wait_until_ready(stopping):
                logger.error(problem)
                stopping.wait(RESTART_PAUSE_SECONDS)


def _drain(children: list[_Child], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        child.pipe.close()
    for child in children:
        child.process.join(max(0, deadline - time.monotonic()))
        child.process.kill()


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not listening: connections are refused until a worker has warmed up."""
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        )
        # asyncio turns off Nagle's algorithm, a 40 ms stall, only if the socket names TCP.
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # on Windows this would allow two servers on one port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}. "
            "Give another --host or --port."
        ) from error
    return listener


def _work(number: int, listener: socket.socket, pipe: Any) -> None:
    """A worker process. It also drains and ends if its supervisor is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches us too; the supervisor decides
    _log_to_stderr()
    import bentoml
    import uvicorn

    from newkind.serving.service import Newkind, settings

    bentoml.server_context.worker_index = number
    service: Any = Newkind
    app = service.to_asgi(is_main=False)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            tell(_READY)

    def tell(message: str) -> None:
        with suppress(OSError):
            pipe.send(message)

    def report_user_errors(record: logging.LogRecord) -> bool:
        """BentoML logs what the service's constructor raised, and uvicorn logs it again."""
        if record.exc_info and isinstance(error := record.exc_info[1], UserError):
            tell(str(error))
            os._exit(2)
        return True

    def stop_with_supervisor() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        server.should_exit = True

    logging.root.handlers[0].addFilter(report_user_errors)
    grace = int(settings.timeout) + 5
    server = Server(
        uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers keep theirs, so they close first
            timeout_graceful_shutdown=grace,
        )
    )
    threading.Thread(target=stop_with_supervisor, daemon=True).start()
    server.run([listener])


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
