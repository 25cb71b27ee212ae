"""Files by location: a path, or through fsspec an HTTP(S) URL or an object store.

A file that is absent or forbidden raises the usual OSError. A server that does not answer is
tried again, and then raises Unreachable: callers may skip a file, but must not skip a dead link.
"""

import errno
import functools
import io
import logging
import os
import re
import shutil
import stat
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import tenacity

from newkind.core import atomic
from newkind.core.errors import TransientError, UserError

T = TypeVar("T")
log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0  # of silence on one connection
PATIENCE_SECONDS = 45.0  # no new attempt starts later than this after the first
RETRY_PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0)
REMOTE_THREADS = 16
SHARED_SCHEMES = frozenset({"http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf"})

_BLOCK_BYTES = 2**18
_STORE_BLOCK_BYTES = 2**22  # a request each
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_AZURE_SCHEMES = ("az", "abfs", "abfss")
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_URL_IN_TEXT = re.compile(rf"{_SCHEME.pattern}[^\s'\"]+")
_FINAL = (FileNotFoundError, PermissionError, IsADirectoryError, UserError)
_FINAL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.EINVAL}
# Each store's client has its own family of errors, and none of the clients is always installed.
_SETUP_ERROR_NAME = re.compile("Credential|Profile|Config|Token|SSO|Auth|Refresh|Region|Validation")


class Unreachable(TransientError):
    """A server kept failing."""


def scheme(location: str) -> str:
    """`s3` for s3://bucket/key; empty for a path."""
    match = _SCHEME.match(location)
    return match[1].lower() if match else ""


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


def as_prefix(folder: str) -> str:
    """What the location of each file in `folder` starts with."""
    return join(folder, "_").removesuffix("_")


def parent(location: str) -> str:
    """The folder that a file lies in. A URL keeps its query."""
    if not is_remote(location):
        return str(Path(location).parent)
    address, mark, query = location.partition("?") if is_http(location) else (location, "", "")
    return address.rpartition("/")[0] + mark + query


def base_name(location: str) -> str:
    """The last part of a location, for text that may be shared."""
    return shown(location).rpartition("/")[2] if is_remote(location) else Path(location).name


def shown(location: str) -> str:
    """The location without its secrets, for every name, message and file that we write.

    A URL loses its `user:password@` and its query, which is often a signed token. In S3 and GCS a
    `?` is part of the key, and in Azure `container@account` is part of the address.
    """
    protocol = scheme(location)
    if not protocol:
        return location
    if is_http(location) or protocol in _AZURE_SCHEMES:
        location = location.partition("?")[0]
    user_info = _USER_INFO.search(location)
    if user_info and (protocol not in _AZURE_SCHEMES or ":" in user_info[0]):
        return location.replace(user_info[0], "", 1)
    return location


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
    if not is_http(location):
        data = _patiently(location, lambda: _store_read(location, limit and limit + 1))
        _check_limit(len(data), limit)
        return data
    with Download(location) as source, io.BytesIO() as buffer:
        _check_limit(source.size or 0, limit)
        while block := source.read(_BLOCK_BYTES):
            buffer.write(block)
            _check_limit(buffer.tell(), limit)
        return buffer.getvalue()


def stream(location: str, start: int = 0) -> IO[bytes]:
    """The file from that byte on, to be read in sequence as it arrives."""
    if is_remote(location):
        return io.BufferedReader(Download(location, start), _BLOCK_BYTES)
    file = Path(location).open("rb", buffering=_BLOCK_BYTES)  # noqa: SIM115
    file.seek(start)
    return file


def read_range(location: str, start: int, length: int) -> bytes | None:
    """Part of a file; None where its server can only send the whole."""
    if not is_remote(location):
        with Path(location).open("rb", buffering=0) as file:
            file.seek(start)
            return file.read(length)
    with Download(location, start, start + length) as source:
        return io.BufferedReader(source).read(length) if source.has_ranges else None


def size(location: str) -> int | None:
    """In bytes; None where a server has the file but does not tell."""
    if not is_remote(location):
        return Path(location).stat().st_size
    with Download(location, stop=1) as source:  # Signed URLs do not allow HEAD.
        return source.size


def download(location: str, to: Path) -> None:
    with Download(location) as source, to.open("wb") as file:
        shutil.copyfileobj(source, file, _BLOCK_BYTES)


@contextmanager
def local_copy(location: str) -> Iterator[Path]:
    """The file itself, or a download of it that lasts as long as the block."""
    if not is_remote(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="newkind-") as folder:
        copy = Path(folder, "download")
        download(location, copy)
        yield copy


@contextmanager
def replacing(location: str) -> Iterator[Path]:
    """Yield a local path to write to. On success the file appears at `location`, whole."""
    if not is_remote(location):
        with atomic.replacing(Path(location)) as aside:
            yield aside
        return
    with tempfile.TemporaryDirectory(prefix="newkind-") as folder:
        aside = Path(folder, "upload")
        yield aside
        try:
            _patiently(location, lambda: _filesystem(location).put_file(str(aside), location))
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(
                f"Cannot write {shown(location)}: {describe(error)}. Check that the bucket exists "
                "and that your credentials may write to it."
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
    words = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return _URL_IN_TEXT.sub(lambda url: shown(url[0]), words)


class Download(io.RawIOBase):
    """A remote file's bytes as they arrive. A connection that breaks is taken up where it broke."""

    def __init__(self, location: str, start: int = 0, stop: int | None = None) -> None:
        self._location = location
        self._wanted = start  # the next byte to hand out
        self._stop = stop
        self._file: Any = None
        self._at = 0  # behind `_wanted` while a server without ranges sends what we have had
        self.size: int | None = None  # of the whole file
        self.has_ranges = True
        _patiently(location, self._open)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = _patiently(self._location, lambda: self._next(len(buffer)))
        buffer[: len(block)] = block
        self._at = self._wanted = self._wanted + len(block)
        return len(block)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()

    def _next(self, most: int) -> bytes:
        if self._file is None:
            self._open()
        try:
            while passed := self._file.read(min(self._wanted - self._at, _BLOCK_BYTES)):
                self._at += len(passed)
            return self._file.read(most)
        except Exception:
            self._file = None
            raise

    def _open(self) -> None:
        filesystem = _client(self._location)
        start = self._wanted
        if not is_http(self._location):
            block = self._stop - start if self._stop else _STORE_BLOCK_BYTES
            self._file = filesystem.open(self._location, block_size=block)
            self.size = self._file.size
            self._at = self._file.seek(start)
            return
        headers = {"Accept-Encoding": "identity"}
        if start or self._stop:
            headers["Range"] = f"bytes={start}-{self._stop - 1 if self._stop else ''}"
        try:
            # Told no size, fsspec would ask for it, and report a dead server as a missing file.
            file = filesystem.open(_quoted(self._location), block_size=0, size=1, headers=headers)
            reply = file.r
        except Exception as error:
            if getattr(error, "status", None) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise _translated(error, shown(self._location)) from None
            file, reply = io.BytesIO(), cast(Any, error)  # the file ends before `start`
        self.has_ranges = reply.status != HTTPStatus.OK
        stated = reply.headers.get("Content-Range" if self.has_ranges else "Content-Length", "")
        total = stated.rpartition("/")[2]
        self.size = int(total) if total.isdecimal() else None
        self._file = file
        self._at = start if self.has_ranges else 0


def _check_limit(length: int, limit: int | None) -> None:
    if limit is not None and length > limit:
        raise OSError(errno.EFBIG, f"it is over the limit of {limit // 10**6} MB")


def _patiently(location: str, attempt: Callable[[], T]) -> T:
    """Retry, as fsspec never does for HTTP, and s3fs does for minutes on a dead link."""

    def note(state: tenacity.RetryCallState) -> None:
        log.info("%s failed; trying again in %g s", shown(location), state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_PAUSES)),
        stop=tenacity.stop_after_attempt(len(RETRY_PAUSES) + 1)
        | tenacity.stop_before_delay(PATIENCE_SECONDS),
        before_sleep=note,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except Exception as error:
        if _may_pass(error):
            raise Unreachable(
                f"Cannot reach {shown(location)}, after several tries: {describe(error)}. "
                "Check the address and the network, then run the same command again."
            ) from error
        if _is_setup_error(error):
            raise UserError(
                f"The settings or credentials for {shown(location)} do not work: "
                f"{describe(error)}. Set them as for the store's own tools (for S3: AWS_PROFILE, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)."
            ) from error
        raise


def _may_pass(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    if isinstance(error, _FINAL) or not isinstance(error, Exception):
        return False
    if isinstance(error, OSError) and error.errno in _FINAL_ERRNOS:
        return False
    return not _is_setup_error(error)


def _is_setup_error(error: Exception) -> bool:
    if isinstance(error, OSError):
        return False
    return type(error) is ValueError or bool(_SETUP_ERROR_NAME.search(type(error).__name__))


def _quoted(url: str) -> str:
    """What is quoted already stays as it is, or a signature would no longer match."""
    parts, safe = urllib.parse.urlsplit(url), "/%:@!$&'()*+,;=~?[]"
    path, query = (urllib.parse.quote(part, safe) for part in (parts.path, parts.query))
    return parts._replace(path=path, query=query).geturl()


def _translated(error: Any, url: str) -> Exception:
    if isinstance(error, ValueError):
        return UserError(f"{url} is not a usable URL: {describe(error)}")
    status = getattr(error, "status", None)
    if not status:
        return ConnectionError(describe(error))
    answer = f"the server answered {status} {error.message}"
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, answer, url)
    if status in (401, 403):
        return PermissionError(errno.EACCES, answer, url)
    if status in (408, 429) or (status >= 500 and status != 501):
        return ConnectionError(answer)
    return UserError(f"Cannot read {url}: {answer}. Check the address.")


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
    return _client(location)


def _client(location: str) -> Any:
    protocol = scheme(location)
    # A store's client takes settings from the address, as Azure's takes the account.
    host = "" if is_http(location) else location.split("/")[2]
    # fsspec's clients do not survive a fork, so each process makes its own.
    return _connect(protocol, host, os.getpid())


@functools.cache
def _connect(protocol: str, host: str, pid: int) -> Any:
    import aiohttp
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if protocol in ("http", "https"):
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
        client = {"raise_for_status": True, "trust_env": True, "requote_redirect_url": False}
        options |= {"encoded": True, "client_kwargs": client | {"timeout": timeout}}
    try:
        filesystem, _ = fsspec.url_to_fs(f"{protocol}://{host}/", **options)
    except ImportError as error:
        fix = "Run: pip install s3fs" if protocol == "s3" else error
        raise UserError(f"{protocol}:// needs a package that is not installed. {fix}") from error
    except (ValueError, TypeError) as error:
        raise UserError(
            f"Cannot use {protocol}:// ({describe(error)}). Use a path, http(s)://, or a store "
            "such as s3://."
        ) from error
    if protocol in ("s3", "s3a"):
        # s3fs retries around botocore's retries; with ours, a dead link would take many minutes.
        filesystem.retries = 1
        filesystem.config_kwargs.setdefault("retries", {"total_max_attempts": 1})
        filesystem.config_kwargs.setdefault("max_pool_connections", 2 * REMOTE_THREADS)
    return filesystem
