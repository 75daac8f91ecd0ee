"""What we rely on in an engine. With SAGEMAKER_TFS_BINARY this checks the real TF Serving."""

import shutil

import psutil
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from sagemaker_tfs import errors
from sagemaker_tfs.models import engine_config
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving
from tests.support.replay import replay
from tests.support.samples import export_counter, tfrecords
from tests.support.servers import DATA, MODELS, Engine, copy_model, eventually, in_parallel, write

NO_RETRIES = "--max_num_load_retries=0"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    text = (DATA / "models.config").read_text().replace("MODELS", str(MODELS))
    config = write(tmp_path_factory.mktemp("engine") / "config", text)
    flags = "--allow_version_labels_for_unavailable_models", "--no_such_flag"
    with Engine(f"--model_config_file={config}", *flags).ready() as engine:
        yield engine.wait_for(lambda: engine.states("affine") == {1: "AVAILABLE", 2: "AVAILABLE"})


def test_grpc_corpus(engine):
    assert replay(DATA / "tfs_grpc.jsonl", engine.address) == (43, 43)


def test_it_is_no_kinder_than_tf_serving(engine):
    assert engine.predict("affine", x=[[[2]]]) == [[[4]]], "it checks no declared shape"
    with pytest.raises(errors.InvalidInput):
        engine.predict("echo", signature="int32", x=[1])
    with pytest.raises(errors.DeadlineExceeded):
        engine.predict("slow", timeout=1, seconds=[20])


def test_it_opens_no_tcp_port(engine):
    assert psutil.Process(engine.process.pid).net_connections("inet") == []


def test_reloads(tmp_path):
    broken = copy_model("tabular", tmp_path / "broken")
    (broken / "1/saved_model.pb").write_bytes(b"broken")
    config = write(tmp_path / "config", "model_config_list {}")
    with Engine(f"--model_config_file={config}", NO_RETRIES).ready() as engine:
        channel = engine.channel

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
        assert engine.states("good") == {1: "AVAILABLE"}, "there is no rollback"
        shutil.copy(MODELS / "tabular/1/saved_model.pb", broken / "1")
        assert reload(good=MODELS / "affine", bad=broken) == "OK"
        assert channel.status(ModelRef("bad"), 5).model_version_status[0].status.error_code
        assert reload() == "OK"
        eventually(lambda: engine.states("good") == {1: "END"})
        assert reload(bad=broken) == "OK"
        assert engine.states("bad") == {1: "AVAILABLE"}
        assert reload(bad="relative") == "INVALID_ARGUMENT"
        assert reload(bad=broken, labels={"next": 2}) == "FAILED_PRECONDITION"
        assert reload(timeout=2, missing=tmp_path / "missing") == "DEADLINE_EXCEEDED"
        assert reload(timeout=1) == "DEADLINE_EXCEEDED", "every later reload waits behind it"


def test_the_latest_version_follows_the_disk(tmp_path):
    copy_model("affine/1", tmp_path / "1")
    with Engine("--model_name=m", f"--model_base_path={tmp_path}", NO_RETRIES).ready() as engine:
        write(tmp_path / "2/saved_model.pb", "broken")
        eventually(lambda: engine.states("m") == {1: "AVAILABLE", 2: "END"})
        copy_model("affine/2", tmp_path / "draft").rename(tmp_path / "3")
        eventually(lambda: engine.states("m") == {1: "END", 2: "END", 3: "AVAILABLE"})


def test_warm_up_files(tmp_path):
    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto([0.0]))
    path = export_counter(tmp_path / "1") / "assets.extra/tf_serving_warmup_requests"
    tfrecords(path, [log.SerializeToString()] * 2)
    with Engine(f"--model_base_path={tmp_path}").ready() as engine:
        assert engine.predict("default", x=[0]) == [3]
    path.write_bytes(b"a corrupt warm-up file")
    with Engine(f"--model_base_path={tmp_path}", NO_RETRIES) as engine:
        assert engine.process.wait(60) == 255
        assert "did not become available" in engine.log


def test_batching(tmp_path):
    text = "max_batch_size { value: 4 } batch_timeout_micros { value: 5000000 }"
    flags = "--enable_batching", f"--batching_parameters_file={write(tmp_path / 'batching', text)}"
    export_counter(tmp_path / "m/1")
    with Engine(f"--model_base_path={tmp_path / 'm'}", *flags).ready() as engine:
        replies = in_parallel(lambda _: engine.predict("default", x=[0]), range(4))
        assert replies == [[1]] * 4, "one run served all four"
        for x, cause in (([0] * 5, "maximum input batch size"), (0, "at least one dimension")):
            with pytest.raises(errors.InvalidInput, match=cause):
                engine.predict("default", x=x)
