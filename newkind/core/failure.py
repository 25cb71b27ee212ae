"""One message in place of a traceback: status 2 for a mistake, 1 for a failure that may pass."""

import errno
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from newkind.core.errors import TransientError, UserError

USER_ERROR_STATUS = 2
TRAIN_EXTRA = {
    *("torch", "timm", "webdataset", "braceexpand"),
    *("onnx", "onnxscript", "safetensors", "huggingface_hub"),
}
# Some libraries report a full disk only in words: those in Rust and C++, NumPy, and SQLite.
_FULL_DISK = re.compile(r"No space left on device|\d+ requested and \d+ written|or disk is full")
_FIXES = {
    errno.ENOSPC: "Free some space and run the same command again.",
    errno.EDQUOT: "Free some space and run the same command again.",
    errno.EFBIG: "Raise the limit on file sizes (ulimit -f), or use another disk.",
    errno.EACCES: "Change its permissions, or use another path.",
    errno.EROFS: "Use a path on a disk that can be written to.",
    errno.ENOTDIR: "Part of that path is a file, not a folder. Use another path.",
    errno.EEXIST: "Part of that path is a file, not a folder. Use another path.",
    errno.EISDIR: "Give the path of a file.",
}


def explain(error: BaseException) -> str | None:
    """The message for an error that the user can fix; None for a fault of ours."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] in TRAIN_EXTRA:
        return (
            f"This command needs {error.name}, which comes with the `train` extra. "
            "In the checkout, run: pip install '.[train]'"
        )
    if isinstance(error, OSError) and error.errno in _FIXES:
        place = f": {error.filename2 or error.filename}" if error.filename else ""
        return f"{error.strerror}{place}. {_FIXES[error.errno]}"
    if isinstance(error, MemoryError):
        cause = f": {str(error).rstrip('.')}" if str(error) else ""
        return f"Out of memory{cause}. Free some, or raise the limit, and run the command again."
    if _FULL_DISK.search(str(error)):
        return f"{str(error).splitlines()[0].rstrip('.')}. {_FIXES[errno.ENOSPC]}"
    return None


def status_of(error: BaseException) -> int:
    return 1 if isinstance(error, TransientError | MemoryError) else USER_ERROR_STATUS


@contextmanager
def explained() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit a pipe's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        print(f"error: {message}", file=sys.stderr, flush=True)
        sys.exit(status_of(error))
