"""The terminal that the server was started on, which a script's `breakpoint()` may use."""

import fcntl
import os
from functools import cache


@cache
def descriptor() -> int | None:
    """Return a copy of standard input if it is a terminal, since a child's own is empty."""
    if not os.isatty(0) or fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
        return None
    return os.dup(0)


def is_ours() -> bool:
    """While the server is a shell's background job, what is typed is for the shell."""
    if (terminal := descriptor()) is None:
        return False
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # it is not our controlling terminal, or has been closed
        return os.isatty(terminal)
