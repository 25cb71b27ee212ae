"""Files by location: a path, an HTTP(S) URL, or an object store that fsspec knows.

A file that is absent or forbidden raises the usual OSError. A server that does not answer is
tried again, and then raises Unreachable: callers may skip a file, but must not skip a dead link.
"""

import errno
import functools
import http.client
import io
import logging
import os
import re
import stat
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from newkind.core import atomic
from newkind.core.errors import UserError

T = TypeVar("T")
log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0  # of silence on one connection
PATIENCE_SECONDS = 45.0  # no new attempt starts later than this after the first
RETRY_PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0)
REMOTE_THREADS = 16
SHARED_SCHEMES = frozenset({"http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf"})

_BLOCK_BYTES = 2**20
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_FINAL = (FileNotFoundError, PermissionError, IsADirectoryError, UserError)
_LOCAL_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG}


class Unreachable(UserError):
    """A server kept failing."""


def scheme(location: str) -> str:
    """`s3` for s3://bucket/key; empty for a path."""
    return match[1].lower() if (match := _SCHEME.match(location)) else ""


def is_remote(location: str) -> bool:
    return bool(scheme(location))


def is_http(location: str) -> bool:
    return scheme(location) in ("http", "https")


def resolve(location: str | Path) -> str:
    """An absolute path, or a URL with no slash at its end."""
    text = str(location)
    if not text:
        raise UserError("A path is empty. Give a folder or a URL; the current folder is `.`")
    if scheme(text) == "file":
        text = urllib.request.url2pathname(text[len("file://") :])
    if is_remote(text):
        return text.rstrip("/")
    return os.path.normpath(Path(text).expanduser().absolute())


def join(location: str, name: str) -> str:
    """`name`, a path with forward slashes, inside `location`. A URL keeps its query."""
    if is_http(location):
        parts = urllib.parse.urlsplit(location)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{urllib.parse.quote(name)}").geturl()
    return f"{location}/{name}" if is_remote(location) else str(Path(location, name))


def shown(location: str) -> str:
    """For messages: a URL's query is often a signed token."""
    return location.partition("?")[0] if is_http(location) else location


def threads_for(location: str) -> int:
    return REMOTE_THREADS if is_remote(location) else 1


def read(location: str, limit: int | None = None) -> bytes:
    """The whole file. One of more than `limit` bytes raises OSError without being read."""
    if not is_remote(location):
        status = Path(location).stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise OSError(errno.EINVAL, "it is not a regular file", location)
        _check_limit(status.st_size, limit)
        return Path(location).read_bytes()

    def attempt() -> bytes:
        if not is_http(location):
            data = _store_read(location, limit and limit + 1)
            _check_limit(len(data), limit)
            return data
        buffer = io.BytesIO()
        _http_copy(location, buffer, limit)
        return buffer.getvalue()

    return _patiently(location, attempt)


def read_range(location: str, start: int, length: int) -> bytes | None:
    """Part of a file; None where its server can only send the whole."""
    if not is_remote(location):
        with Path(location).open("rb") as file:
            file.seek(start)
            return file.read(length)

    def attempt() -> bytes | None:
        if not is_http(location):
            return _filesystem(location).cat_file(location, start=start, end=start + length)
        with _request(location, Range=f"bytes={start}-{start + length - 1}") as reply:
            return reply.read() if reply.status == http.HTTPStatus.PARTIAL_CONTENT else None

    return _patiently(location, attempt)


def size(location: str) -> int | None:
    """In bytes; None where a server has the file but does not tell."""
    if not is_remote(location):
        return Path(location).stat().st_size

    def attempt() -> int | None:
        if not is_http(location):
            return _filesystem(location).size(location)
        try:
            reply = _request(location, "HEAD")
        except (PermissionError, UserError):  # Signed URLs, and some servers, allow only GET.
            reply = _request(location)
        with reply:
            return _content_length(reply)

    return _patiently(location, attempt)


def download(location: str, to: Path) -> None:
    def attempt() -> None:
        if is_http(location):
            with to.open("wb") as file:
                _http_copy(location, file)
        else:
            _filesystem(location).get_file(location, str(to))

    _patiently(location, attempt)


@contextmanager
def local_copy(location: str) -> Iterator[Path]:
    """The file itself, or a download of it that lasts as long as the block."""
    if not is_remote(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="newkind-") as folder:
        download(location, copy := Path(folder, "download"))
        yield copy


@contextmanager
def replacing(location: str) -> Iterator[Path]:
    """Yield a local path to write to. On success the file appears at `location`, whole."""
    if not is_remote(location):
        with atomic.replacing(Path(location)) as aside:
            yield aside
        return
    with tempfile.TemporaryDirectory(prefix="newkind-") as folder:
        yield (aside := Path(folder, "upload"))
        try:
            _patiently(location, lambda: _filesystem(location).put_file(str(aside), location))
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(
                f"Cannot write {location}: {error}. Check that the bucket exists and that your "
                "credentials may write to it."
            ) from error


def write(location: str, data: bytes) -> None:
    with replacing(location) as aside:
        aside.write_bytes(data)


def remove(location: str) -> None:
    if is_remote(location):
        _patiently(location, lambda: _filesystem(location).rm_file(location))
    else:
        Path(location).unlink(missing_ok=True)


def names_in(folder: str) -> list[str]:
    """What lies directly in `folder`; nothing if there is no such folder."""
    with suppress(FileNotFoundError):
        if not is_remote(folder):
            return sorted(entry.name for entry in Path(folder).iterdir())
        keys = _patiently(folder, lambda: _filesystem(folder).ls(folder, detail=False))
        return sorted(key.rstrip("/").rpartition("/")[2] for key in keys)
    return []


def list_objects(prefix: str) -> dict[str, dict[str, Any]]:
    """Relative path -> details, for all objects under `prefix`. An object itself is at ""."""
    filesystem = _filesystem(prefix)
    root = filesystem._strip_protocol(prefix).rstrip("/")
    found = _patiently(prefix, lambda: filesystem.find(prefix, detail=True))
    return {key[len(root) + 1 :]: found[key] for key in sorted(found) if not key.endswith("/")}


def describe(error: BaseException) -> str:
    """An error's own words, without the number and the path that Python puts around them."""
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    return getattr(cause, "strerror", None) or str(cause) or type(cause).__name__


def _check_limit(length: int, limit: int | None) -> None:
    if limit is not None and length > limit:
        raise OSError(errno.EFBIG, f"it is over the limit of {limit // 10**6} MB")


def _patiently(location: str, attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return attempt()
        except _FINAL:
            raise
        except Exception as error:  # Each store's client has its own family of errors.
            if isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
                raise
            if "Credentials" in type(error).__name__:
                raise UserError(
                    f"No credentials for {location}: {error}. Set them as for the store's own "
                    "tools (for S3: AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)."
                ) from error
            pause = next(pauses, None)
            if pause is None or time.monotonic() + pause > deadline:
                raise Unreachable(
                    f"Cannot reach {shown(location)}, after several tries: {describe(error)}. "
                    "Check the address and the network, then run the same command again."
                ) from error
            log.info("%s: %s; trying again in %g s", shown(location), describe(error), pause)
            time.sleep(pause)


def _request(url: str, method: str = "GET", **headers: str) -> http.client.HTTPResponse:
    """Plain urllib, which is safe in forked workers and tells a dead server from a 404.

    fsspec's HTTP client reports both as a missing file.
    """
    try:
        parts = urllib.parse.urlsplit(url)
        quoted = parts._replace(path=urllib.parse.quote(parts.path, safe="/%:@!$&'()*+,;=~"))
        request = urllib.request.Request(quoted.geturl(), method=method, headers=headers)
        return urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        error.close()
        answer = f"the server answered {error.code} {error.reason}"
        if error.code in (404, 410):
            raise FileNotFoundError(errno.ENOENT, answer, shown(url)) from None
        if error.code in (401, 403):
            raise PermissionError(errno.EACCES, answer, shown(url)) from None
        if error.code in (408, 429) or (error.code >= 500 and error.code != 501):
            raise ConnectionError(answer) from None
        raise UserError(f"Cannot read {shown(url)}: {answer}. Check the address.") from None
    except (ValueError, http.client.InvalidURL) as error:
        raise UserError(f"{shown(url)} is not a usable URL: {error}") from None


def _content_length(reply: http.client.HTTPResponse) -> int | None:
    stated = reply.headers.get("Content-Length", "")
    return int(stated) if stated.isdecimal() else None


def _http_copy(url: str, file: IO[bytes], limit: int | None = None) -> None:
    with _request(url) as reply:
        stated = _content_length(reply)
        _check_limit(stated or 0, limit)
        while block := reply.read(_BLOCK_BYTES):
            file.write(block)
            _check_limit(file.tell(), limit)
    if stated is not None and file.tell() < stated:
        raise ConnectionError(f"the connection closed after {file.tell():,} of {stated:,} bytes")


def _store_read(location: str, end: int | None) -> bytes:
    filesystem = _filesystem(location)
    try:
        return filesystem.cat_file(location, end=end)
    except OSError as error:
        if error.errno == errno.EINVAL and filesystem.size(location) == 0:
            return b""  # S3 refuses every range of an empty object.
        raise


def _filesystem(location: str) -> Any:
    if is_http(location):
        raise UserError(
            f"{shown(location)} is an HTTP address, which can be read but not listed or written. "
            "Use a folder or an object store (s3://...)."
        )
    # fsspec's clients do not survive a fork, so each process makes its own.
    return _connect(scheme(location), os.getpid())


@functools.cache
def _connect(protocol: str, pid: int) -> Any:
    import fsspec

    try:
        filesystem = fsspec.filesystem(protocol, use_listings_cache=False, skip_instance_cache=True)
    except ImportError as error:
        fix = "Run: pip install s3fs" if protocol == "s3" else error
        raise UserError(f"{protocol}:// needs a package that is not installed. {fix}") from error
    except (ValueError, TypeError) as error:
        raise UserError(
            f"Cannot use {protocol}:// ({error}). Use a path, http(s)://, or a store such as s3://."
        ) from error
    if protocol in ("s3", "s3a"):
        # s3fs retries around botocore's retries; with ours, a dead link would take many minutes.
        filesystem.retries = 1
        filesystem.config_kwargs.setdefault("retries", {"total_max_attempts": 1})
        filesystem.config_kwargs.setdefault("max_pool_connections", 2 * REMOTE_THREADS)
    return filesystem
