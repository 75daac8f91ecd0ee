"""Triton's model config and repository index, through its clients."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from sagemaker_tfs.tensors import dtypes
from tests.support.clients import triton_tensor
from tests.support.samples import export_counter
from tests.support.servers import MODELS, Server, copy_model


@pytest.fixture(scope="module")
def batching(tmp_path_factory):
    """A multi-model server that batches, and has no model yet."""
    root = tmp_path_factory.mktemp("batching")
    copy_model("tabular", root / "tabular")
    export_counter(root / "counter/1")
    variables = {"SAGEMAKER_TFS_ENABLE_BATCHING": "true", "SAGEMAKER_TFS_MAX_BATCH_SIZE": 16}
    with Server(root, grpc=True, SAGEMAKER_MULTI_MODEL="true", **variables).ready() as server:
        yield server, root


@pytest.fixture(params=[triton_http, triton_grpc], ids=["http", "grpc"])
def module(request):
    return request.param


def connect(module, server):
    return module.InferenceServerClient(
        server.address if module is triton_grpc else f"127.0.0.1:{server.port}"
    )


def config_of(client, *model):
    """Triton's own message, which takes no JSON key that Triton does not have."""
    reply = client.get_model_config(*model)
    if isinstance(reply, dict):
        return json_format.ParseDict(reply, model_config_pb2.ModelConfig())
    return reply.config


def index_of(client):
    rows = client.get_model_repository_index()
    if not isinstance(rows, list):
        rows = json_format.MessageToDict(rows).get("models", [])
    return [(row["name"], row["version"], row["state"]) for row in rows]


def test_the_config(module, server):
    expected = model_config_pb2.ModelConfig(
        name="affine",
        platform="tensorflow_savedmodel",
        backend="tensorflow",
        version_policy={"specific": {"versions": [1, 2]}},
        input=[{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 1]}],
        output=[{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 1]}],
    )
    with connect(module, server) as client:
        assert config_of(client, "affine") == config_of(client, "affine", "1") == expected
        for missing in (("nope",), ("affine", "9")):
            with pytest.raises(InferenceServerException, match=r"404|NOT_FOUND"):
                client.get_model_config(*missing)


def test_every_type_has_tritons_name_and_sizes_are_numbers(server):
    for datatype in dtypes.BY_KSERVE:
        config = server.get(f"/v2/models/types/config?signature_name={datatype}").json()
        (tensor,) = config["input"]
        assert tensor["data_type"] in model_config_pb2.DataType.keys()  # noqa: SIM118
        assert tensor["data_type"] == "TYPE_" + {"BYTES": "STRING"}.get(datatype, datatype)
        assert (config["max_batch_size"], tensor["dims"]) == (0, [-1])


def test_the_index(module, server):
    names = sorted([*(path.name for path in MODELS.iterdir()), "types"])
    expected = sorted([*((name, "1", "READY") for name in names), ("affine", "2", "READY")])
    with connect(module, server) as client:
        assert index_of(client) == expected
        for change in (client.load_model, client.unload_model):
            with pytest.raises(InferenceServerException, match="only lists models"):
                change("affine")
        assert client.is_model_ready("affine")


@pytest.mark.parametrize("body", [b"[]", b"{", b'{"ready": 1}', b"\xff", b"{}" + b" " * 5000])
def test_a_bad_index_request(server, body):
    reply = server.post("/v2/repository/index", data=body)
    assert reply.status_code == 400 and '{"ready": true}' in reply.json()["error"]


def test_there_is_one_repository(server):
    with grpc.insecure_channel(server.address) as channel:
        index = service_pb2_grpc.GRPCInferenceServiceStub(channel).RepositoryIndex
        with pytest.raises(grpc.RpcError, match=r"INVALID_ARGUMENT[\s\S]*other"):
            index(service_pb2.RepositoryIndexRequest(repository_name="other"), timeout=30)


def test_loads_and_batches(module, batching):
    server, root = batching
    with connect(module, server) as client:
        assert index_of(client) == []
        for name in ("tabular", "counter"):
            assert server.load(name, root / name).ok
        assert index_of(client) == [("counter", "1", "READY"), ("tabular", "1", "READY")]

        config = config_of(client, "tabular")
        assert config.max_batch_size == 16
        assert config.dynamic_batching.max_queue_delay_microseconds == 1000
        (given,), (taken,) = config.input, config.output
        rows = np.ones([config.max_batch_size, *given.dims], np.float32)
        reply = client.infer("tabular", [triton_tensor(module, given.name, rows)])
        assert reply.as_numpy(taken.name).shape == (16, *taken.dims) == (16, 2)

        with_state = config_of(client, "counter")  # whose requests are never merged
        assert (with_state.max_batch_size, with_state.input[0].dims) == (0, [-1])
        assert not with_state.HasField("dynamic_batching")
        assert server.unload("tabular").ok and server.unload("counter").ok
