"""Frozen graphs: GraphDefs whose weights are constants."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery, saved_model
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options
from tests.support.servers import Server, copy_model, last_line, run_command, write

v1 = tf.compat.v1


def freeze(path, build):
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def rows(name="x"):
    return v1.placeholder(tf.float32, [None, 3], name)


def plus_one():
    tf.identity(rows() + 1, "y")


def trained_elsewhere():
    """With a GPU's name, a training switch, an assertion and nodes that lead nowhere."""
    with tf.device("/job:worker/device:GPU:3"):
        x, training = rows(), v1.placeholder_with_default(False, [], "training")
        with tf.control_dependencies([tf.debugging.assert_non_negative(x)]):
            tf.identity(tf.cond(training, lambda: x * 0, lambda: x * 2), "y")
    v1.placeholder(tf.int32, [None], "labels")
    tf.constant(1, name="step")


def two_heads():
    total = tf.add(rows("a"), rows("b"), "total")
    tf.reduce_max(total, 1, name="largest")
    tf.math.top_k(total, name="top")


def lookup():
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    tf.identity(v1.lookup.StaticHashTable(pairs, -1)[v1.placeholder(tf.string, [None], "k")], "y")


def no_placeholder():
    tf.strings.length(tf.constant(["sample"], name="contents"), name="size")


def pipeline():
    dataset = v1.data.Dataset.from_tensors([[1.0, 2.0, 3.0]])
    tf.add(v1.data.make_one_shot_iterator(dataset).get_next("batch"), 1, "y")


def branches():
    x = rows()
    v1.disable_control_flow_v2()
    try:
        tf.identity(tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: x), "y")
    finally:
        v1.enable_control_flow_v2()


def halves():
    tf.add(*tf.split(rows(), 3, 1, name="part")[:2], "y")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("frozen")


@pytest.fixture(scope="module")
def net():
    layers = keras.layers
    return keras.Sequential([keras.Input((3, 1)), layers.Conv1D(2, 2), layers.LayerNormalization()])


@pytest.fixture(scope="module")
def server(models, net):
    def add(name, source, **options):
        import_model(source, models / name, None, Options(**options))

    source = models.parent / "graph.pb"
    for build in (trained_elsewhere, two_heads, lookup, branches):
        add(build.__name__, freeze(source, build))
    add("cut", freeze(source, two_heads), inputs=["total"], outputs=["top:1"])
    add("pipeline", freeze(source, pipeline), inputs=["batch"])
    add("constant", freeze(source, no_placeholder), inputs=["contents:0"], renames=["size:n"])
    function = tf.function(lambda x: net(x)).get_concrete_function(tf.TensorSpec([None, 3, 1]))
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    source.write_bytes(frozen.SerializeToString())
    add("tf2", source)
    with Server(models).ready() as server:
        yield server


def test_serve_imports_a_frozen_graph(serve, tmp_path):
    freeze(tmp_path / "frozen_graph.pb", plus_one)
    assert serve(tmp_path).invoke("1,2,3", "text/csv").json() == {"predictions": [[2, 3, 4]]}


@pytest.mark.parametrize(
    ("name", "instances", "expected"),
    [
        ("trained_elsewhere", [[1, 2, 3]], [[2, 4, 6]]),
        (
            "two_heads",
            [{"a": [1, 5, 2], "b": [1, 1, 1]}],
            [{"largest": 6, "top": [6], "top:1": [1]}],
        ),
        ("cut", [{"total": [1, 2, 9]}], [[2]]),
        ("lookup", ["b", "z"], [2, -1]),
        ("constant", ["abc"], [3]),
        ("pipeline", [[4, 5, 6]], [[5, 6, 7]]),
        ("branches", [[1, 2, 3]], [[2, 3, 4]]),
    ],
)
def test_answers(server, name, instances, expected):
    assert server.predict(instances, f"tfs-model-name={name}") == expected


def test_a_graph_frozen_by_tensorflow_2(server, net):
    x = np.float32([[[1], [2], [4]]])
    found = server.predict(x.tolist(), "tfs-model-name=tf2")
    np.testing.assert_allclose(found, net(x), rtol=1e-4, atol=1e-5)


def test_the_command(tmp_path):
    options = "--inputs", "a, b", "--outputs", "total", "--rename", "total:sum"
    result = run_command("import", freeze(tmp_path / "g.pb", two_heads), tmp_path / "m", *options)
    assert result.returncode == 0, result.stderr
    signature = saved_model.read(tmp_path / "m/1").signatures["serving_default"]
    assert (sorted(signature.inputs), list(signature.outputs)) == (["a", "b"], ["sum"])


def not_frozen():
    rows() * v1.get_variable("weight", [3])


def runs_python():
    tf.numpy_function(np.negative, [rows()], tf.float32)


def reads_files():
    tf.io.read_file(v1.placeholder(tf.string, [], "path"))


def reads_files_in_a_function():
    tf.function(lambda path: tf.io.read_file(path))(v1.placeholder(tf.string, [], "path"))


def mutable_table():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, checkpoint=False)
    table.lookup(v1.placeholder(tf.string, [None], "k"))


def empty_table():
    table = tf.raw_ops.HashTableV2(key_dtype=tf.float32, value_dtype=tf.float32)
    tf.raw_ops.LookupTableFindV2(table_handle=table, keys=rows(), default_value=0.0)


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (not_frozen, {}, "lacks the values of the variables 'weight'"),
        (runs_python, {}, "would run Python code with 'PyFunc'"),
        (reads_files, {}, "would reach files or the network with 'ReadFile'"),
        (reads_files_in_a_function, {}, "would reach files or the network with 'ReadFile'"),
        (empty_table, {}, "lacks the contents of the lookup tables"),
        (mutable_table, {}, "lacks the contents of the lookup tables"),
        (halves, {"inputs": ["part"]}, "also need 'part:1'"),
        (no_placeholder, {}, "name its tensors with --inputs and --outputs"),
        (two_heads, {"outputs": ["nope"]}, "--outputs: expected nodes of the graph, got 'nope'"),
        (two_heads, {"outputs": ["top:7"]}, "expected a tensor of the graph, got 'top:7'"),
        (two_heads, {"inputs": ["a"]}, "also need 'b'"),
        (two_heads, {"inputs": ["top"], "outputs": ["largest"]}, "do not use 'top'"),
    ],
)
def test_refusals(tmp_path, build, options, cause):
    with pytest.raises(SetupError, match=cause):
        import_model(freeze(tmp_path / "g.pb", build), tmp_path / "m", None, Options(**options))
    assert not list(tmp_path.glob("m/*"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-9], "truncated or corrupt"),
        (lambda data: data.replace(b"AddV2", b"NoOp9"), "does not have the op 'NoOp9'"),
    ],
)
def test_a_damaged_graph(tmp_path, damage, cause):
    source = freeze(tmp_path / "g.pb", plus_one)
    source.write_bytes(damage(source.read_bytes()))
    with pytest.raises(SetupError, match=cause):
        import_model(source, tmp_path / "m", None, Options())


def test_inputs_are_only_for_frozen_graphs(tmp_path):
    with pytest.raises(SetupError, match="--inputs applies only to a frozen graph"):
        import_model(copy_model("affine", tmp_path / "m"), tmp_path, None, Options(inputs=["x"]))


def test_which_files_are_taken_for_frozen_graphs(tmp_path):
    graph = freeze(tmp_path / "Graph.PB", plus_one)
    copy_model("customers/1", tmp_path / "parts").joinpath("saved_model.pb").rename(
        tmp_path / "renamed.pb"
    )
    write(tmp_path / "labels.pb", "\ncat\ndog")
    assert discovery.scan(tmp_path).importable == [graph]
    other = write(tmp_path / "net.keras", "")
    layout = discovery.scan(tmp_path)
    assert layout.importable == [other] and "skipped 'Graph.PB'" in layout.warnings[0]


def test_a_frozen_graph_renamed_to_pass_for_a_saved_model(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    source = freeze(tmp_path / "m/1/saved_model.pb", plus_one)
    assert "is a frozen graph" in last_line(run_command("serve", tmp_path / "m").stderr)
    assert saved_model.read(import_model(source, tmp_path / "out", None, Options())).signatures


def test_a_frozen_graph_beside_a_saved_model_is_passed_over(tmp_path):
    freeze(copy_model("affine", tmp_path / "m/affine").with_name("graph.pb"), plus_one)
    written = import_model(tmp_path / "m", tmp_path / "out", None, Options())
    assert (written / "variables/variables.index").exists()
