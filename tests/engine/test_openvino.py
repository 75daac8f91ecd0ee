"""OpenVINO answers as TensorFlow does, or it refuses."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import sagemaker_tfs.engine.vino  # noqa: F401  # This keeps the telemetry out, so it comes first.
from sagemaker_tfs import errors
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.loader import Loader
from sagemaker_tfs.models.names import ModelRef
from tests.support.servers import MODELS, Server, in_parallel, without, write

pytest.importorskip("openvino")
RANDOM = np.random.default_rng(0)
WEIGHTS = tf.Variable(RANDOM.normal(size=(64, 64)).astype("float32"))
SQUARE = np.arange(6).reshape(2, 3)


def asserted(x):
    tf.debugging.assert_greater(x, tf.zeros_like(x))
    return x + 1


# Each has a function, a type, a shape, inputs that are answered and inputs that are refused.
CASES = {
    "dense": (
        lambda x: tf.nn.relu(x @ WEIGHTS),
        "float32",
        [None, 64],
        [RANDOM.normal(size=(rows, 64)) for rows in (1, 5, 2)],
        [np.ones((1, 63)), np.ones(64), np.ones((0, 64)), np.full((1, 64), np.nan)],
    ),
    "names": (
        lambda x: {"x": x + 1, "same": x, "a": x * 2, "b": x * 2},
        "float32",
        [],
        [2],
        [],
    ),
    "bool": (lambda x: ~x, "bool", [None], [[True, False]], []),
    "int64": (
        lambda x: x % 3,
        "int64",
        [None],
        [[2**24 - 1, -7]],
        [[2**40], [-(2**63)], [2**24 + 1]],
    ),
    "square": (lambda x: x * x, "int64", [None], [[4095, -3]], [[2**16], [4099]]),
    "sum": (tf.reduce_sum, "int32", [None], [[1, 2]], [[2**24 - 1, 2]]),
    "cast": (lambda x: tf.cast(x, tf.int64), "float32", [None], [[1.7, -1.7]], [[1e12]]),
    "uint8": (lambda x: x + x, "uint8", [None], [[127]], [[200]]),
    "embedding": (lambda x: tf.gather(WEIGHTS, x), "int32", [None], [[0, 63]], [[64], [1, -1]]),
    "positions": (
        lambda x: tf.gather(WEIGHTS, tf.range(tf.size(x))),
        "float32",
        [None],
        [np.ones(64)],
        [np.ones(65)],
    ),
    "index": (lambda x: x[None, 1, :], "float32", [None, None], [SQUARE], [SQUARE[:1]]),
    "last": (lambda x: x[..., -3, None], "float32", [None, None], [SQUARE], [SQUARE.T]),
    "reshape": (lambda x: tf.reshape(x, [2, 2]) + 1, "float32", [None], [range(4)], [range(3)]),
    "assert": (tf.function(asserted), "float32", [None], [[1, 2]], [[1, -2]]),
    "assert_constant": (lambda x: x * asserted(tf.constant(1.0)), "float32", [None], [[1]], []),
    "assert_static": (
        lambda x: x * asserted(tf.reduce_sum(WEIGHTS**2)) * 0,
        "float32",
        [1],
        [[1]],
        [],
    ),
    "assert_int": (asserted, "int32", [None], [[1, 2]], [[0]]),
}


def function(body, dtype="float32", shape=(None,)):
    return tf.function(body, input_signature=[tf.TensorSpec(shape, dtype, "x")], autograph=False)


def load(folder):
    return Loader(Flags(openvino=True), None).load(ModelRef("m", 1), folder)


def save_and_load(folder, functions):
    module = tf.Module()
    module.weights = WEIGHTS
    tf.saved_model.save(module, str(folder), functions)
    return load(folder)


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    functions = {name: function(*case[:3]) for name, case in CASES.items()}
    model = save_and_load(tmp_path_factory.mktemp("cases"), functions)

    def run(name, value, timeout=60):
        inputs = {"x": np.asarray(value, CASES[name][1])}
        return model.predict(model.signatures[name], inputs, [], timeout)

    return run


@pytest.mark.parametrize("name", CASES)
def test_it_answers_as_tensorflow_or_refuses(predict, name):
    body, dtype, _, answered, refused = CASES[name]
    for _ in range(2):  # A failure leaves nothing behind for the next call.
        for value in answered:
            expected = body(tf.constant(np.asarray(value, dtype)))
            expected = expected if isinstance(expected, dict) else {"output_0": expected}
            found = predict(name, value)
            assert found.keys() == expected.keys()
            for key, tensor in expected.items():  # bfloat16 would be a thousand times further off
                np.testing.assert_allclose(found[key], tensor.numpy(), atol=2e-5, strict=True)
        for value in refused:
            for _ in range(2):
                with pytest.raises(errors.InvalidInput):
                    predict(name, value)


def test_concurrent_calls_get_their_own_answers(predict):
    rows = [RANDOM.normal(size=(1 + n % 3, 64)) for n in range(200)]
    for x, found in zip(rows, in_parallel(lambda x: predict("dense", x), rows), strict=True):
        np.testing.assert_allclose(found["output_0"], (x @ WEIGHTS.numpy()).clip(0), atol=1e-4)


def test_a_late_call_fails_and_harms_no_other(predict):
    for timeout in (0, 1e-9):
        with pytest.raises(errors.DeadlineExceeded):
            predict("sum", [1, 2, 3], timeout)
    assert predict("sum", [1, 2])["output_0"] == 3


@pytest.mark.parametrize(
    "body, dtype, cause",
    [
        (tf.math.lgamma, "float32", "the op Lgamma"),
        (lambda x: WEIGHTS.assign_add(WEIGHTS * x), "float32", "state, with the op AssignAdd"),
        (lambda x: x + tf.random.uniform([1]), "float32", "the op RandomUniform"),
        (lambda x: tf.cond(x[0] > 0, lambda: x * 2, lambda: x), "float32", "the op If"),
        (lambda x: tf.cond(x[0] > 0, lambda: asserted(x), lambda: x), "float32", "Assert inside"),
        (lambda x: tf.gather_nd(WEIGHTS + 1, x[:, None]), "int32", "the op GatherND"),
        (lambda x: tf.cast(tf.cast(x, "float64") ** 2, "float32"), "float32", "computes in f64"),
        (lambda x: {"a": x + 1, "b": tf.constant(3.0)}, "float32", "constant output"),
        (lambda x: x, "string", "'x' as DT_STRING"),
        (lambda x: x, "float64", "'x' as DT_DOUBLE"),
    ],
)
def test_a_load_names_the_cause_and_the_remedy(tmp_path, body, dtype, cause):
    with pytest.raises(errors.Unimplemented, match=f"signature 'other'.*{cause}.*another engine"):
        save_and_load(tmp_path, {"other": function(body, dtype)})


# It replaces the telemetry package, so that nothing could be sent even if this test failed.
SPY = """
import pathlib
pathlib.Path(__file__).with_name("imported").touch()
raise ImportError
"""


def test_a_server_needs_no_tensorflow_and_loads_no_telemetry(tmp_path):
    import keras

    layers = [keras.layers.Dense(4, bias_initializer="random_normal") for _ in range(3)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.export(tmp_path / "models/exported/1", verbose=False)
    tf.saved_model.save(model, str(tmp_path / "models/mended/1"))
    variables = without(tmp_path, "tensorflow", "keras")
    imported = write(variables["PYTHONPATH"] / "openvino_telemetry.py", SPY).with_name("imported")
    with Server(tmp_path / "models", "--engine", "openvino", **variables).ready() as server:
        x = RANDOM.random((3, 4))
        for name in ("exported", "mended"):
            found = server.predict(x.tolist(), f"tfs-model-name={name}")
            np.testing.assert_allclose(found, model(x), atol=1e-5)
        assert server.engines()[0].net_connections("inet") == []
        assert "on OpenVINO" in server.log
    assert not imported.exists()
    subprocess.run([sys.executable, "-c", "import openvino"], env=variables, check=True, timeout=60)
    assert imported.exists(), "a plain import does reach for the telemetry"


def test_it_is_never_chosen_silently(launch, tmp_path):
    hidden = without(tmp_path, "tensorflow") | {"SAGEMAKER_TFS_BINARY": "", "PATH": ""}
    assert "no engine found" in launch(MODELS / "affine", **hidden).failure()


def test_a_missing_extra_is_named(launch, tmp_path):
    server = launch(MODELS / "affine", "--engine", "openvino", **without(tmp_path, "openvino"))
    assert "pip install '.[openvino]'" in server.failure()


def test_an_unused_output_is_not_checked():
    from openvino import Model
    from openvino import opset13 as ops

    from sagemaker_tfs.engine.vino import checks

    x = ops.parameter([1, 1, 4, 4], np.float32)
    pooled = ops.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2])
    assert not list(checks.find(Model([pooled.output(0)], [x])))
    assert list(checks.find(Model([pooled.output(1)], [x])))
