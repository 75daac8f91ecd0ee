"""The process that runs one script.

    python -m sagemaker_tfs.scripts.host SCRIPT SOCKET OPTIONS_AS_JSON

It imports as little as it can, and nothing of the server's that needs NumPy or protobuf, so a
script may pin any release of those.
"""

import importlib.util
import json
import os
import socket
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, NoReturn

_HANDLERS = ("handler", "input_handler", "output_handler")


class Options(NamedTuple):
    threads: int  # 0 means gevent, as on AWS
    most_stuck: int  # this many handlers that nobody waits for make the process count as blocked
    log_level: int
    terminal: int | None = None  # a descriptor
    journal: str | None = None  # for `file_usage`


def main(script: Path, address: str, options: Options) -> None:
    threads = options.threads
    if not threads:
        from gevent import monkey

        monkey.patch_all()
    sys.dont_write_bytecode = True  # the model directory is not ours to write in
    sys.argv = [str(script)]
    library = script.parent / "lib"
    sys.path[:0] = [str(script.parent), str(library)]
    try:
        from sagemaker_tfs.scripts import debugging, file_usage
        from sagemaker_tfs.scripts.handlers import Handlers
        from sagemaker_tfs.scripts.heartbeat import Heartbeat
        from sagemaker_tfs.scripts.serving import GreenletServer, ThreadServer

        heartbeat = Heartbeat(address)
        debugging.show_logging(options.log_level)
        debugging.allow_breakpoints(
            options.terminal, heartbeat, Path(address).with_name("terminal")
        )
        if options.journal:
            file_usage.record(script.parent, Path(options.journal))
        module = _import(script)
        found = {name: getattr(module, name) for name in _HANDLERS if hasattr(module, name)}
    except BaseException as error:
        traceback.print_exc()
        cause = " ".join(traceback.format_exception_only(error)[-1].split())
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        _fail(f"cannot import {script}{line}: {cause}")
    if not found or not all(map(callable, found.values())):
        _fail(f"{script} must define a function named handler, input_handler or output_handler")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(4096)
    parts = Handlers(found), heartbeat, options.most_stuck
    (ThreadServer(*parts, threads) if threads else GreenletServer(*parts)).serve(listener)


def _fail(cause: str) -> NoReturn:
    """The last line must be the cause, and exit handlers may print, as older gevent does."""
    sys.stdout.flush()
    print(cause, file=sys.stderr, flush=True)
    os._exit(1)


def _import(script: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(script.stem, script)
    if spec is None or spec.loader is None:
        raise ImportError("expected a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Options(**json.loads(sys.argv[3])))
