"""A slow model starves no other."""

import json
import select
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import grpc
import numpy as np
import pytest

from sagemaker_tfs import settings
from sagemaker_tfs.models import engine_config
from sagemaker_tfs.protos import kserve, serving
from sagemaker_tfs.supervisor.engines import launch
from sagemaker_tfs.tensors import tensor_proto
from tests.support.servers import ATTRIBUTES, Server, copy_model, eventually, write

FOR_EVER = 600  # seconds, for which the slow model is busy
SCRIPT = """
import requests

def handler(data, context):
    reply = requests.post(context.rest_uri, data=data.read())
    return reply.content, "application/json"
"""
HTTP = ("script", "tfs-rest", "kserve-rest")
PROTOCOLS = (*HTTP, "tfs-grpc", "kserve-grpc")


class Call:
    def __init__(self, server, channel, stack, protocol, model, name, values):
        self._socket = self._future = self._status = None
        tensor = {"name": name, "datatype": "FP32", "shape": [len(values)]}
        if protocol in HTTP:
            path, body = {
                "script": ("/invocations", {"instances": values}),
                "tfs-rest": (f"/v1/models/{model}:predict", {"instances": values}),
                "kserve-rest": (
                    f"/v2/models/{model}/infer",
                    {"inputs": [tensor | {"data": values}]},
                ),
            }[protocol]
            head = f"POST {path} HTTP/1.1\r\nHost: x\r\n{ATTRIBUTES}: tfs-model-name={model}\r\n"
            text = json.dumps(body)
            self._socket = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            self._socket.sendall(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
            return
        if protocol == "tfs-grpc":
            method = "/tensorflow.serving.PredictionService/Predict"
            request = serving.PredictRequest(model_spec={"name": model})
            tensor_proto.fill_typed(request.inputs[name], np.array(values, np.float32))
        else:
            method = "/inference.GRPCInferenceService/ModelInfer"
            tensor["contents"] = {"fp32_contents": values}
            request = kserve.ModelInferRequest(model_name=model, inputs=[tensor])
        self._future = channel.unary_unary(method).future(request.SerializeToString())

    def status(self):
        """Return None until there is an answer."""
        if self._future and self._future.done():
            code = self._future.code().name
            return {"OK": 200, "RESOURCE_EXHAUSTED": 429}.get(code, code)
        if self._socket and not self._status and select.select([self._socket], [], [], 0)[0]:
            with HTTPResponse(self._socket) as reply:
                reply.begin()
                self._status = reply.status
        return self._status


def test_a_quick_model_answers_while_300_slow_calls_are_under_way(tmp_path):
    for name in ("slow", "echo"):
        copy_model(name, tmp_path / name)
    write(tmp_path / "code/inference.py", SCRIPT)
    variables = {"SAGEMAKER_GUNICORN_WORKERS": 1, "SAGEMAKER_TFS_TIMEOUT_SECONDS": FOR_EVER}
    with Server(tmp_path, grpc=True, **variables).ready() as server, ExitStack() as quick:
        channel = quick.enter_context(grpc.insecure_channel(server.address))

        def check_quick_calls():
            for protocol in PROTOCOLS:
                for values in ([1.0], [1.0] * 50_000):  # A large call takes a thread in the worker.
                    call = Call(server, channel, quick, protocol, "echo", "x", values)
                    assert eventually(call.status) == 200, protocol

        with ExitStack() as stack:
            own = stack.enter_context(grpc.insecure_channel(server.address))
            slow = [
                Call(server, own, stack, protocol, "slow", "seconds", [FOR_EVER])
                for protocol in PROTOCOLS * 60
            ]
            eventually(lambda: [call.status() for call in slow].count(429) == 300 - 64 - 192)
            check_quick_calls()
            assert [call.status() for call in slow].count(None) == 64 + 192
        eventually(lambda: server.metric("requests_in_flight") == 0)
        check_quick_calls()  # The engine still runs the calls whose clients have left.


@pytest.mark.parametrize(
    ("models", "variables", "threads"),
    [
        (1, {}, 2),
        (2, {}, 32),
        (2, {"SAGEMAKER_GUNICORN_WORKERS": "3"}, 96),
        (1, {"SAGEMAKER_TFS_WATCH": "true"}, 2),
        (0, {"SAGEMAKER_MULTI_MODEL": "true"}, 32),
        (0, {"SAGEMAKER_TFS_ON_DEMAND": "true"}, 32),
        (2, {"SAGEMAKER_TFS_INTER_OP_PARALLELISM": "3"}, 3),
    ],
)
def test_only_an_engine_that_may_have_several_models_gets_more_threads(
    tmp_path, monkeypatch, models, variables, threads
):
    monkeypatch.setattr("sagemaker_tfs.resources.cpu_count", lambda: 2)
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    listed = [engine_config.model_config(f"m{n}", tmp_path, [1], {}) for n in range(models)]
    engine_config.write(config := tmp_path / "config", engine_config.server_config(listed))
    flags = launch.flags(settings.load(settings.Variables(variables)), "socket", config, None)
    assert f"--tensorflow_inter_op_parallelism={threads}" in flags
