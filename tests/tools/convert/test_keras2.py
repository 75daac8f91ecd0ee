"""Files that Keras 2 saved: they give Keras 2's answers, and may not run code."""

import json
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options
from tests.support.servers import Server, last_line, run_command, without

SUFFIXES = ["h5", "keras"]
SERIES = np.float32([[[1], [2], [3]], [[4], [5], [6]]])


def lstm():
    model = tf_keras.Sequential([tf_keras.Input((3, 1)), layers.LSTM(2)])
    model.compile("adam", "mse")
    return model, SERIES


def masked_gru():
    stack = [
        layers.Embedding(9, 4, mask_zero=True, input_length=3),
        layers.GRU(2, return_sequences=True),
        layers.TimeDistributed(layers.Dense(1, "gelu", kernel_regularizer="l2")),
    ]
    return tf_keras.Sequential(stack), np.float32([[1, 2, 0], [3, 4, 5]])


def nested_convolution():
    stack = [layers.SeparableConv2D(2, 2), layers.BatchNormalization(), layers.LeakyReLU(0.1)]
    base = tf_keras.Sequential([tf_keras.Input((3, 3, 1)), *stack])
    base.compile("sgd", "mae", ["accuracy"])
    image = tf_keras.Input((3, 3, 1))
    features = layers.Dropout(0.5)(layers.Flatten()(base(layers.Rescaling(1 / 9)(image))))
    return tf_keras.Model(image, features), np.arange(18, dtype="float32").reshape(2, 3, 3, 1)


def tensorflow_math():
    x = tf_keras.Input((3, 1))
    mixed = layers.MultiHeadAttention(1, 2)(x, x)
    return tf_keras.Model(x, tf.reduce_sum(tf.nn.relu(mixed * 2 + x)[:, 1:], axis=1)), SERIES


def vocabulary():
    words = layers.TextVectorization(output_mode="count")
    words.adapt(["a b", "b c"])
    stack = [tf_keras.Input((1,), dtype="string"), words, layers.Dense(1)]
    return tf_keras.Sequential(stack), np.array([["a b b"], ["c d"]])


def pretrained_embedding():
    start = tf_keras.initializers.Constant(np.eye(3))
    layer = layers.Embedding(3, 3, embeddings_initializer=start, input_length=2)
    return tf_keras.Sequential([layer]), np.float32([[2, 0]])


def adapted_bins():
    bins = layers.Discretization(num_bins=3)
    bins.adapt(np.arange(9.0))
    return tf_keras.Sequential([tf_keras.Input((3,)), bins]), np.float32([[0, 4, 8]])


def dense():
    return tf_keras.Sequential([tf_keras.Input((1,)), layers.Dense(1, name="d")])


def imported(source):
    return import_model(source, source.parent / "out", None, Options())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server of every model, and what each gives in Keras 2."""
    root, cases = tmp_path_factory.mktemp("keras2"), {}
    tf_keras.utils.set_random_seed(0)
    for build, suffixes in (
        (lstm, SUFFIXES),
        (masked_gru, ["h5"]),
        (nested_convolution, SUFFIXES),
        (tensorflow_math, SUFFIXES),
        (vocabulary, ["keras"]),
        (pretrained_embedding, SUFFIXES),
        (adapted_bins, SUFFIXES),
    ):
        model, rows = build()
        for suffix in suffixes:
            name = f"{build.__name__}_{suffix}"
            model.save(source := root / f"{name}.{suffix}")
            import_model(source, root / "models" / name, None, Options())
            cases[name] = rows.tolist(), model(tf.constant(rows)).numpy()
    with Server(root / "models").ready() as server:
        yield server, cases


def test_each_model_answers_as_in_keras_2(served):
    server, cases = served
    assert len(cases) == 12
    for name, (rows, expected) in cases.items():
        found = server.predict(rows, f"tfs-model-name={name}")
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_row_of_csv_for_an_lstm(served, suffix):
    server, cases = served
    reply = server.invoke("1,2,3", "text/csv", f"tfs-model-name=lstm_{suffix}")
    expected = cases[f"lstm_{suffix}"][1][:1]
    np.testing.assert_allclose(reply.json()["predictions"], expected, rtol=1e-4, atol=1e-5)


def test_serve_imports_hdf5_under_the_name_that_old_releases_allowed(serve, tmp_path):
    (model := dense()).save(tmp_path / "net.h5")
    (tmp_path / "net.h5").rename(tmp_path / "net.KERAS")
    np.testing.assert_allclose(serve(tmp_path).predict([[2]]), model(np.float32([[2]])), 1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_are_kept(tmp_path, suffix):
    b, a = tf_keras.Input((1,), name="b"), tf_keras.Input((2,), name="a")
    outputs = [layers.Dense(3, name="wide")(b), layers.Dense(1, name="narrow")(a)]
    tf_keras.Model([b, a], outputs).save(tmp_path / f"m.{suffix}")
    signature = saved_model.read(imported(tmp_path / f"m.{suffix}")).signatures["serving_default"]
    widths = {n: spec.shape[1] for n, spec in (signature.inputs | signature.outputs).items()}
    assert widths == {"a": 2, "b": 1, "wide": 3, "narrow": 1}


def test_a_ragged_input_keeps_its_name(tmp_path):
    tokens, scale = tf_keras.Input((None,), ragged=True, name="ids"), tf_keras.Input((), name="by")
    tf_keras.Model([tokens, scale], tf.reduce_sum(tokens, 1) * scale).save(tmp_path / "m.h5")
    signature = saved_model.read(imported(tmp_path / "m.h5")).signatures["serving_default"]
    assert signature.traits.ragged_inputs == {"ids": ("ids", "ids_1")} and "by" in signature.inputs


@pytest.mark.parametrize(
    "build",
    [lambda: layers.LSTM(2), lambda: layers.Dense(1, "hard_sigmoid")],
    ids=["Keras 3 cannot read it", "Keras 3 computes it differently"],
)
def test_without_tf_keras_the_extra_is_named(tmp_path, build):
    tf_keras.Sequential([tf_keras.Input((3, 1)), build()]).save(tmp_path / "m.h5")
    hidden = without(tmp_path, "tf_keras")
    result = run_command("import", tmp_path / "m.h5", tmp_path / "out", **hidden)
    assert result.returncode == 1 and "pip install '.[keras2]'" in last_line(result.stderr)


def with_layer(path, layer):
    """Save a model, and append a layer to its description."""

    def edited(text):
        config = json.loads(text)
        config["config"]["layers"].append(layer)
        return json.dumps(config)

    dense().save(path)
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = edited(file.attrs["model_config"])
    else:
        rezip(path, lambda files: files | {"config.json": edited(files["config.json"])})
    return path


def rezip(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in change(files).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_lambda_layer_is_refused_before_it_runs(tmp_path, suffix):
    trace = str(tmp_path / "ran")
    layer = layers.Lambda(lambda x, trace=trace: (open(trace, "w").close(), x)[1])
    tf_keras.Sequential([tf_keras.Input((1,)), layer]).save(tmp_path / f"m.{suffix}")
    (tmp_path / "ran").unlink()
    with pytest.raises(SetupError, match="safe mode: it holds a Lambda layer"):
        imported(tmp_path / f"m.{suffix}")
    assert not (tmp_path / "ran").exists()


FOREIGN_FUNCTION = {"class_name": "function", "module": "os", "config": "getcwd"}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("MyLayer", {}, "the custom class 'MyLayer'"),
        ("Activation", {"activation": FOREIGN_FUNCTION}, "the custom function 'getcwd'"),
        ("TFOpLambda", {"function": "io.write_file"}, "a call of 'io.write_file'"),
        ("TFOpLambda", {"function": "numpy_function"}, "a call of 'numpy_function'"),
        ("InstanceMethod", {"attr_name": "__class__"}, "a call of '__class__'"),
        ("TensorFlowOpLayer", {"node_def": {"op": "ReadFile"}}, "reach files"),
        ("StringLookup", {"vocabulary": "words.txt"}, "the path 'words.txt'"),
    ],
)
def test_other_ways_to_run_code_are_refused(tmp_path, suffix, name, config, cause):
    source = with_layer(tmp_path / f"m.{suffix}", {"class_name": name, "config": config})
    with pytest.raises(SetupError, match=cause):
        imported(source)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("way", ["link", "storage"])
def test_weights_from_another_file_are_refused(tmp_path, way):
    dense().save(tmp_path / "m.h5")
    np.float32([7]).tofile(other := tmp_path / "other")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        del file[name := "model_weights/d/d/bias:0"]
        if way == "link":
            file[name] = h5py.ExternalLink(str(other), "bias")
        else:
            file.create_dataset(name, (1,), "float32", external=str(other))
    with pytest.raises(SetupError, match="a reference to another file"):
        imported(tmp_path / "m.h5")


def test_weights_that_could_be_pickles_are_refused(tmp_path):
    dense().save(source := tmp_path / "m.keras")
    rezip(source, lambda files: {n.replace(".h5", ".npz"): data for n, data in files.items()})
    with pytest.raises(SetupError, match="pickles"):
        imported(source)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_file(tmp_path, suffix):
    dense().save(source := tmp_path / f"m.{suffix}")
    source.write_bytes(source.read_bytes()[:3000])
    with pytest.raises(SetupError, match="to be a model that Keras saved"):
        imported(source)
