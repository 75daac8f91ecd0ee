"""Make a script's `logging` and `breakpoint()` reach its author. This runs in its process."""

import fcntl
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from sagemaker_tfs.scripts.heartbeat import Heartbeat


def show_logging(level: int) -> None:
    """Python uses its last resort only where a record finds no handler.

    A handler on the root would double a script's own, and turn its `basicConfig` into a no-op.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.lastResort = handler
    logging.getLogger().setLevel(min(level, logging.WARNING))  # Python's default shows warnings


def allow_breakpoints(terminal: int | None, heartbeat: Heartbeat, lock: Path) -> None:
    """The process's own streams are pipes, so the debugger is given the server's terminal."""
    if terminal is not None:
        os.set_inheritable(terminal, False)

    def hook(*_: Any, **options: Any) -> None:
        frame = sys._getframe(1)
        if terminal is None or not heartbeat.has_terminal:
            _pass_over(frame.f_code.co_filename, frame.f_lineno)
            return
        debugger = _new_debugger(terminal, heartbeat, lock)
        if header := options.get("header"):
            debugger.message(header)
        debugger.set_trace(frame)

    if not os.environ.get("PYTHONBREAKPOINT"):  # which turns them off, or names another debugger
        sys.breakpointhook = hook


@cache
def _pass_over(file: str, line: int) -> None:
    where = f"{file}, line {line}"
    print(f"passing over breakpoint() in {where}: the server has no terminal", file=sys.stderr)


def _new_debugger(terminal: int, heartbeat: Heartbeat, lock: Path) -> Any:
    import pdb

    class Debugger(pdb.Pdb):
        def interaction(self, *arguments: Any) -> None:
            # Other threads and processes take turns at the terminal.
            with heartbeat.paused(), lock.open("a") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                with heartbeat.paused():  # again, since the thread before has said that it is done
                    super().interaction(*arguments)

    return Debugger(
        stdin=open(terminal, errors="replace", closefd=False),
        stdout=open(terminal, "w", 1, errors="replace", closefd=False),
        skip=["sagemaker_tfs.*", "gevent.*"],
        nosigint=True,
    )
