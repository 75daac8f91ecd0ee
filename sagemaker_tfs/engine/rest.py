"""The engine's REST port."""

import logging
import math
import socket
import threading
from contextlib import suppress

import falcon

from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.frontend.tfs import rest as tfs_rest
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.transport import compression
from sagemaker_tfs.transport.http_server import REFUSAL, Server
from sagemaker_tfs.transport.replies import Reply, error_reply

log = logging.getLogger(__name__)
_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type",
}


class RestApi:
    def __init__(self, inference: Inference, flags: Flags) -> None:
        self._inference = inference
        self._flags = flags
        self._threads = threading.Semaphore(max(flags.rest_api_num_threads - 1, 0))
        app = falcon.App()
        app.add_sink(self._respond, "")
        self._server = Server(app, inference.rules.limits.body_bytes)

    def start(self) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", self._flags.rest_api_port), backlog=4096)
        except OSError as error:  # TF Serving too goes on without REST
            log.error("Failed to start HTTP Server: %s", error)
            return
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):
                client, _ = listener.accept()
                threading.Thread(target=self._server.serve, args=(client,), daemon=True).start()

    def _respond(self, req: falcon.Request, resp: falcon.Response, **_: str | None) -> None:
        if not req.path.lower().startswith("/v1/"):
            Reply(b"<html><h1>Not Found</h1></html>", "text/html", 404).write_to(resp)
            return
        try:
            with self._threads:
                reply = self._answer(req)
        except Exception as error:
            reply = error_reply(error)
        if isinstance(reply.body, bytes) and reply.body:
            reply.body = b"{\n    %b\n}" % reply.body[1:-1]  # TF Serving's replies span lines
        if self._flags.rest_api_enable_cors_support:
            reply.headers |= _CORS
        reply.write_to(resp)

    def _answer(self, req: falcon.Request) -> Reply:
        if refusal := req.env.get(REFUSAL):
            raise refusal
        if req.method == "OPTIONS":
            origin = req.get_header("Origin", default="")
            return Reply(b"", status=200 if "http://" in origin or "https://" in origin else 400)
        body = req.env["wsgi.input"].read()
        if "gzip" in req.env.get("HTTP_CONTENT_ENCODING", ""):
            try:
                body = compression.inflate(body, "gzip", 100 * MEGABYTE)
            except ServingError:
                body = b""
        milliseconds = self._flags.rest_api_timeout_in_ms
        context = RequestContext(milliseconds / 1000 if milliseconds > 0 else math.inf)
        return tfs_rest.answer(self._inference, req.method, req.env["RAW_URI"], body, context)
