"""Run a command in this process, which saves its imports, and stand in for a foreign server."""

import signal
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from sagemaker_tfs import logs
from sagemaker_tfs.cli.main import main


def run_here(*arguments):
    with (
        patch.object(sys, "argv", ["sagemaker-tfs", *map(str, arguments)]),
        patch.object(signal, "signal"),  # these two would outlast the test
        patch.object(logs, "configure"),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as errors,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return CompletedProcess(arguments, ended.value.code, out.getvalue(), errors.getvalue())


@contextmanager
def answering(answer, protocol="HTTP/1.1"):
    """`answer(body, headers)` gives the status, the body and the headers, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = protocol
        disable_nagle_algorithm = True

        def do_POST(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (reply := answer(request, self.headers)) is None:
                self.close_connection = True
                return
            status, body, headers = reply
            self.send_response(status)
            length = {"Content-Length": len(body)} if protocol == "HTTP/1.1" else {}
            for name, value in (headers | length).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64

    with Listener(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
