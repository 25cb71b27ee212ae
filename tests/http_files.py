"""A file server on loopback, with the faults that a test asks for."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        file = server.root / unquote(urlsplit(self.path).path).lstrip("/")
        if isinstance(fault, int) or not file.is_file():
            return self.send_error(fault or 404)
        body, asked = file.read_bytes(), server.ranges and self.headers["Range"]
        if asked:
            first, last = asked.removeprefix("bytes=").split("-")
            whole, body = len(body), body[int(first) : int(last or len(body)) + 1]
            self.send_response(206 if body else 416)
            part = f"{first}-{int(first) + len(body) - 1}" if body else "*"
            self.send_header("Content-Range", f"bytes {part}/{whole}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            if fault != "hang up" and server.second_halves.wait(60):
                self.wfile.write(body[len(body) // 2 :])
        return None

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(root, *, ranges):
    """Each of `faults`, a status or "hang up", meets one request. Clear `second_halves` to wait."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.root, server.ranges, server.requests, server.faults = root, ranges, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.second_halves = threading.Event()
        server.second_halves.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.second_halves.set()
            server.shutdown()
