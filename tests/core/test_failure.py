import errno
import os

import pytest

from newkind.core.errors import TransientError, UserError
from newkind.core.failure import explained

FULL = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (UserError("No such class."), 2, "No such class."),
        (TransientError("The server is away."), 1, "The server is away."),
        (MemoryError("decoding a PNG"), 1, "Out of memory: decoding a PNG."),
        (OSError(errno.ENOSPC, FULL, "run/a.npy"), 2, "run/a.npy. Free some space"),
        (RuntimeError(f"I/O error: {FULL} (os error 28)\nat line 9"), 2, "28). Free some space"),
        (OSError("4096 requested and 10 written"), 2, "Free some space"),  # NumPy's words
    ],
)
def test_one_line_and_a_status(error, status, said, capsys):
    with pytest.raises(SystemExit) as ending, explained():
        raise error
    [line] = capsys.readouterr().err.splitlines()
    assert ending.value.code == status and said in line


def test_a_fault_of_ours_keeps_its_traceback():
    with pytest.raises(KeyError), explained():
        raise KeyError("cluster")
