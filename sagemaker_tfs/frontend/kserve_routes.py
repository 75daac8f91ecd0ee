"""KServe v2's HTTP routes."""

from urllib.parse import parse_qs

from sagemaker_tfs.api.kserve import SERVER_METADATA, KServe, model_ref
from sagemaker_tfs.api.replies import Reply, json_reply
from sagemaker_tfs.codecs import compression
from sagemaker_tfs.frontend.routing import Request


class KServeRoutes:
    def __init__(self, kserve: KServe) -> None:
        self._kserve = kserve

    def server_metadata(self, _: Request) -> Reply:
        return json_reply(SERVER_METADATA)

    def live(self, _: Request) -> Reply:
        return json_reply({"live": True})

    def ready(self, _: Request) -> Reply:
        if problem := self._kserve.table().problem:
            return json_reply({"ready": False, "error": problem}, 503)
        return json_reply({"ready": True})

    def model_ready(self, _: Request, name: str, version: str | None = None) -> Reply:
        if self._kserve.model_ready(model_ref(name, version)):
            return json_reply({"name": name, "ready": True})
        return json_reply({"name": name, "ready": False, "error": "its engine is down"}, 503)

    def model_metadata(self, request: Request, name: str, version: str | None = None) -> Reply:
        signature = parse_qs(request.environ["QUERY_STRING"]).get("signature_name", [""])[-1]
        ref = model_ref(name, version)
        return json_reply(self._kserve.model_metadata(ref, signature, request.trace))

    def infer(self, request: Request, name: str, version: str | None = None) -> Reply:
        kserve, ref = self._kserve, model_ref(name, version)
        length = request.environ.get("HTTP_INFERENCE_HEADER_CONTENT_LENGTH")
        parsed = kserve.parse_body(ref, request.body, length, request.trace)
        body, json_bytes = kserve.answer(ref, parsed, request.trace)
        reply = Reply(body)
        if json_bytes is not None:
            reply.content_type = "application/octet-stream"
            reply.headers["Inference-Header-Content-Length"] = str(json_bytes)
        # Clients list several encodings by default. Naming just one is a wish.
        encoding = request.environ.get("HTTP_ACCEPT_ENCODING", "").strip().lower()
        if encoding in ("gzip", "deflate"):
            reply.body = kserve.inference.compute(
                len(body), lambda: compression.deflate(body, encoding)
            )
            reply.headers["Content-Encoding"] = encoding
        return reply
