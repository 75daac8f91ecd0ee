"""What we rely on in an engine. With SAGEMAKER_TFS_BINARY this checks the real TF Serving."""

import shutil

import pytest
import requests
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from sagemaker_tfs import errors
from sagemaker_tfs.inference.engine_client.channel import EngineChannel
from sagemaker_tfs.models import engine_config
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from tests.support.replay import replay
from tests.support.samples import export_counter, tfrecords
from tests.support.servers import DATA, MODELS, Engine, copy_model, eventually, in_parallel, write

NO_RETRIES = "--max_num_load_retries=0"


def states(engine, name):
    found = requests.get(f"{engine.url}/v1/models/{name}", timeout=10).json()
    return {int(s["version"]): s["state"] for s in found.get("model_version_status", [])}


def post(engine, name, **body):
    return requests.post(f"{engine.url}/v1/models/{name}:predict", json=body, timeout=30)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    text = (DATA / "models.config").read_text().replace("MODELS", str(MODELS))
    config = write(tmp_path_factory.mktemp("engine") / "config", text)
    flags = (
        "--allow_version_labels_for_unavailable_models",
        "--rest_api_timeout_in_ms=2000",
        "--no_such_flag",
    )
    with Engine(f"--model_config_file={config}", *flags).ready() as engine:
        yield engine.wait_for(lambda: states(engine, "affine") == {1: "AVAILABLE", 2: "AVAILABLE"})


def test_a_repeated_key_means_its_first_value(engine):
    body = '{"signature_name": "uint8", "inputs": [300], "signature_name": "int32", "inputs": [1]}'
    reply = requests.post(f"{engine.url}/v1/models/echo:predict", body, timeout=30)
    assert reply.json() == {"outputs": [44]}


@pytest.mark.parametrize("length", [1, 20_000])
def test_ranks_above_32_are_accepted(engine, length):
    value = [1.0] * length
    for _ in range(39):
        value = [value]
    assert post(engine, "echo", inputs=value).json() == {"outputs": value}


def test_rest_corpus(engine):
    assert replay(DATA / "tfs_rest.jsonl", engine.url) == (123, 123)


def test_grpc_corpus(engine):
    assert replay(DATA / "tfs_grpc.jsonl", engine.address) == (43, 43)


def test_it_is_no_kinder_than_tf_serving(engine):
    assert post(engine, "echo", signature_name="uint8", instances=[300]).json() == {
        "predictions": [44]
    }
    assert post(engine, "echo", signature_name="float16", inputs=[1]).status_code == 501
    assert post(engine, "echo", signature_name="float16", instances=[1]).status_code == 400
    assert post(engine, "slow", instances=[20]).status_code == 504
    lines = b'{"instances": [2]}\n{"instances": [4]}'
    reply = requests.post(f"{engine.url}/v1/models/affine:predict", data=lines, timeout=10)
    assert reply.json() == {"predictions": [4.0]}


def test_reloads(tmp_path):
    broken = copy_model("tabular", tmp_path / "broken")
    (broken / "1/saved_model.pb").write_bytes(b"broken")
    config = write(tmp_path / "config", "model_config_list {}")
    with Engine(f"--model_config_file={config}", NO_RETRIES).ready() as engine:
        channel = EngineChannel(engine.grpc_port)

        def reload(timeout=30, labels=None, **paths):
            models = [engine_config.model_config(n, p, [1], labels or {}) for n, p in paths.items()]
            request = serving.ReloadConfigRequest(config=engine_config.server_config(models))
            try:
                channel.call(
                    "HandleReloadConfigRequest", request, serving.ReloadConfigResponse, timeout
                )
            except errors.ServingError as error:
                return error.code
            return "OK"

        assert reload(good=MODELS / "affine", bad=broken) == "UNKNOWN"
        assert states(engine, "good") == {1: "AVAILABLE"}, "there is no rollback"
        shutil.copy(MODELS / "tabular/1/saved_model.pb", broken / "1")
        assert reload(good=MODELS / "affine", bad=broken) == "OK"
        assert channel.status(ModelRef("bad"), 5).model_version_status[0].status.error_code
        assert reload() == "OK"
        eventually(lambda: states(engine, "good") == {1: "END"})
        assert reload(bad=broken) == "OK"
        assert states(engine, "bad") == {1: "AVAILABLE"}
        assert reload(bad="relative") == "INVALID_ARGUMENT"
        assert reload(bad=broken, labels={"next": 2}) == "FAILED_PRECONDITION"
        assert reload(timeout=2, missing=tmp_path / "missing") == "DEADLINE_EXCEEDED"
        assert reload(timeout=1) == "DEADLINE_EXCEEDED", "every later reload waits behind it"


def test_the_latest_version_follows_the_disk(tmp_path):
    copy_model("affine/1", tmp_path / "1")
    with Engine("--model_name=m", f"--model_base_path={tmp_path}", NO_RETRIES).ready() as engine:
        write(tmp_path / "2/saved_model.pb", "broken")
        eventually(lambda: states(engine, "m") == {1: "AVAILABLE", 2: "END"})
        copy_model("affine/2", tmp_path / "draft").rename(tmp_path / "3")
        eventually(lambda: states(engine, "m") == {1: "END", 2: "END", 3: "AVAILABLE"})


def test_warm_up_files(tmp_path):
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto([0.0]))
    path = export_counter(tmp_path / "1") / "assets.extra/tf_serving_warmup_requests"
    tfrecords(path, [log.SerializeToString()] * 2)
    with Engine(f"--model_base_path={tmp_path}").ready() as engine:
        assert post(engine, "default", instances=[0]).json() == {"predictions": [3]}
    path.write_bytes(b"a corrupt warm-up file")
    with Engine(f"--model_base_path={tmp_path}", NO_RETRIES) as engine:
        assert engine.process.wait(60) == 255
        assert "did not become available" in engine.log


def test_batching(tmp_path):
    text = "max_batch_size { value: 4 } batch_timeout_micros { value: 5000000 }"
    flags = "--enable_batching", f"--batching_parameters_file={write(tmp_path / 'batching', text)}"
    export_counter(tmp_path / "m/1")
    with Engine(f"--model_base_path={tmp_path / 'm'}", *flags).ready() as engine:
        replies = in_parallel(lambda _: post(engine, "default", instances=[0]).json(), range(4))
        assert replies == [{"predictions": [1]}] * 4, "one run served all four"
        assert "maximum input batch size" in post(engine, "default", instances=[0] * 5).text
        assert "at least one dimension" in post(engine, "default", inputs=0).text
