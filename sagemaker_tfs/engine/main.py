"""The sagemaker-tfs-engine command."""

import importlib.metadata
import importlib.util
import logging
import os
import signal
import sys
from typing import NoReturn

from sagemaker_tfs import logs
from sagemaker_tfs.engine import flags as flag_syntax
from sagemaker_tfs.errors import NEEDS_TENSORFLOW, ServingError, SetupError, install_hint


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # like TF Serving, drain nothing
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logs.configure(logging.INFO)
    try:
        flags = flag_syntax.parse(sys.argv[1:])
    except flag_syntax.UsageError as error:
        _fail(f"{flag_syntax.usage()}\n{error}")
    if flags.unknown:
        print(f"unknown argument: {flags.unknown[0]}\n{flag_syntax.usage()}", flush=True)
    try:
        if flags.openvino and importlib.util.find_spec("openvino") is None:
            raise SetupError(f"--openvino needs OpenVINO, {install_hint('openvino')}")
        if not flags.openvino and importlib.util.find_spec("tensorflow") is None:
            raise SetupError(f"the embedded engine {NEEDS_TENSORFLOW}")
        if flags.version:
            from sagemaker_tfs.engine.loader import runtime

            ours = importlib.metadata.version("sagemaker-tfs")
            print(f"TensorFlow ModelServer: sagemaker-tfs {ours}")
            print(f"TensorFlow Library: {runtime(flags).LIBRARY_VERSION}")
            return
        flag_syntax.check(flags)
        from sagemaker_tfs.engine.server import serve  # slow: it imports gRPC and NumPy

        serve(flags)
    except (SetupError, ServingError) as error:
        _fail(f"Failed to start server. Error: {logs.one_line(error)}")


def _fail(message: str) -> NoReturn:
    print(message, flush=True)
    os._exit(255)  # another model may be loading in a thread


if __name__ == "__main__":
    main()
