"""Exports that run in Python, and that TF Serving does not load or cannot call."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2

from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.session import Session
from sagemaker_tfs.errors import ServingError, SetupError
from sagemaker_tfs.models import discovery, samples, saved_model
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options
from tests.support.servers import Server, free_port, run_command

v1 = tf.compat.v1
ROWS = np.array([[1, 2, 3], [4, 0, 6]], np.float32)
SPEC = tf.TensorSpec([None, 3])
WEIGHTS = [1.0, 2.0, 3.0]
SCALED = (ROWS * WEIGHTS).tolist()


def edit(folder, change):
    path = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    change(saved.meta_graphs[0])
    path.write_bytes(saved.SerializeToString())


def export_v1(folder, *graphs):
    """Each graph is its tags, and a function that returns its input, output and save options."""
    builder = v1.saved_model.Builder(str(folder / "1"))
    for index, (tags, build) in enumerate(graphs):
        with tf.Graph().as_default(), v1.Session() as session:
            x, y, options = build()
            session.run(v1.global_variables_initializer())
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
            options["signature_def_map"] = {"default": signature, "other": signature}
            if index:
                builder.add_meta_graph(tags, **options)
            else:
                builder.add_meta_graph_and_variables(session, tags, **options)
    builder.save()
    return folder / "1"


def scaling(then=tf.identity, use_resource=True):
    def build():
        x = v1.placeholder(tf.float32, [None, 3])
        return x, then(x * v1.Variable(WEIGHTS, name="w", use_resource=use_resource)), {}

    return build


def dropout(x):
    return tf.nn.dropout(x, 0.5)


def lookup(vocabulary=None, has_main_op=False, has_collection=True):
    def build():
        x, options = v1.placeholder(tf.string, [None]), {}
        source = tf.lookup.KeyValueTensorInitializer(["ant", "bee"], tf.constant([0, 1], tf.int64))
        if vocabulary:
            source = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        y = tf.lookup.StaticHashTable(source, -1).lookup(x)
        options["assets_collection"] = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        if has_main_op:
            zero = v1.Variable(tf.constant(0, tf.int64), collections=[], trainable=False)
            y, options["main_op"] = y + zero, tf.group(zero.initializer)
        if not has_collection:
            v1.get_default_graph().clear_collection(v1.GraphKeys.TABLE_INITIALIZERS)
        return x, y, options

    return build


def sparse_v1():
    x = v1.sparse_placeholder(tf.float32, [None, 3])
    return x, tf.sparse.to_dense(x) * WEIGHTS, {}


def module(**attributes):
    made = tf.Module()
    # These have the same name, so only their place in the object tells them apart.
    made.zero, made.w = tf.Variable([0.0] * 3), {"a/b.c": tf.Variable(WEIGHTS)}
    made.scale = lambda x: x * made.w["a/b.c"] + made.zero
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def traced(folder, build, *calls, **attributes):
    """Save a function with no signature, traced for each call's arguments."""
    made = module(**attributes)
    made.run = tf.function(build(made), autograph=False)
    for call in calls:
        made.run.get_concrete_function(*call)
    tf.saved_model.save(made, str(folder / "1"), signatures={})
    return folder / "1"


def signed(folder, build, *specs, is_kept=True, **options):
    made = module()
    function = tf.function(build(made), input_signature=specs, autograph=False, **options)
    if is_kept:  # Only then does the export describe its arguments.
        made.run = function
    tf.saved_model.save(made, str(folder / "1"), function)
    return folder / "1"


def with_switch(made):
    return lambda x, training=False: dropout(x) if training else made.scale(x)


def pin(device):
    def change(graph):
        functions = graph.graph_def.library.function
        for nodes in (graph.graph_def.node, *(function.node_def for function in functions)):
            for node in nodes:
                node.device = device

    return change


def dense(library):
    kernel = library.initializers.RandomNormal(seed=1)
    layers = [library.layers.Dense(2, kernel_initializer=kernel), library.layers.Dropout(0.5)]
    model = library.Sequential([library.Input((3,)), *layers])
    model.set_weights([weight + 1 for weight in model.get_weights()])
    return model


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("loading")


@pytest.fixture(scope="module")
def answers(root, tmp_path_factory):
    signed(root / "xla", lambda m: m.scale, SPEC, jit_compile=True)
    signed(root / "xla_inside", lambda m: tf.function(m.scale, jit_compile=True).__call__, SPEC)
    edit(signed(root / "on_gpu", lambda m: m.scale, SPEC), pin("/device:GPU:1"))
    edit(export_v1(root / "on_cluster", (["serve"], scaling())), pin("/job:ps/task:1/cpu:0"))
    export_v1(root / "tagged_train", (["train"], scaling()))
    export_v1(root / "untagged", (["train"], scaling(dropout)), ([], scaling()))
    export_v1(
        root / "gpu_or_tpu", (["serve", "tpu"], scaling(dropout)), (["serve", "gpu"], scaling())
    )
    for name, is_resource in ("hub", True), ("hub_of_references", False):
        folder = export_v1(root / name, ([], scaling(use_resource=is_resource)))
        edit(
            folder,
            lambda graph: (graph.ClearField("saver_def"), graph.ClearField("collection_def")),
        )

    vocabulary = tmp_path_factory.mktemp("words") / "words.txt"
    vocabulary.write_text("ant\nbee\n")
    export_v1(root / "table_from_file", (["serve"], lookup(vocabulary)))
    export_v1(root / "table_and_main_op", (["serve"], lookup(has_main_op=True)))
    export_v1(root / "table_unlisted", (["serve"], lookup(has_collection=False)))
    source = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
    table, words = tf.lookup.StaticHashTable(source, -1), tf.TensorSpec([None], tf.string)
    traced(root / "table_traced", lambda m: lambda x: m.table.lookup(x), [words], table=table)
    vocabulary.unlink()

    traced(root / "both_modes", with_switch, [SPEC, True], [SPEC, False], [ROWS, False])
    traced(
        root / "mode_as_tensor",
        lambda m: lambda x, training: tf.cond(training, lambda: dropout(x), lambda: m.scale(x)),
        [SPEC, tf.TensorSpec([], tf.bool)],
    )
    constant = tf.constant(np.tile(np.float32(WEIGHTS), (100, 1)))
    traced(root / "captures", lambda _: lambda x: x * constant[0], [SPEC])
    traced(
        root / "traced_dict",
        lambda m: lambda row: {"z": m.scale(row["b"]), "y": row["a"]},
        [{"b": SPEC, "a": SPEC}],
    )
    found = {}
    for name, library, weights in ("2", tf_keras, "weights.h5"), ("3", keras, "net.weights.h5"):
        model, folder = dense(library), tmp_path_factory.mktemp("json")
        found[f"json_{name}"] = found[f"traced_keras_{name}"] = model(ROWS).numpy()
        (folder / "net.json").write_text(model.to_json())
        model.save_weights(str(folder / weights))
        assert not discovery.scan(folder).warnings
        import_model(folder, root / f"json_{name}", None, Options())
        traced(root / f"traced_keras_{name}", lambda m: lambda x: m.net(x), [SPEC], net=model)

    inputs = {name: keras.Input((1,), name=name) for name in ("width", "age")}
    model = keras.Model(inputs, inputs["width"] * 10 + inputs["age"])
    tf.saved_model.save(model, str(root / "dict/1"))

    sparse = tf.SparseTensorSpec([None, 3])
    signed(root / "sparse", lambda m: lambda x: m.scale(tf.sparse.to_dense(x)), sparse)
    signed(
        root / "sparse_alone",
        lambda m: lambda x: m.scale(tf.sparse.to_dense(x)),
        sparse,
        is_kept=False,
    )
    export_v1(root / "sparse_v1", (["serve"], sparse_v1))
    signed(
        root / "sparse_words",
        lambda _: (
            lambda row: (
                tf.sparse.reduce_sum(
                    row["words"].with_values(tf.strings.length(row["words"].values) + 10), 1
                )
                + row["bonus"]
            )
        ),
        {
            "words": tf.SparseTensorSpec([None, None], tf.string),
            "bonus": tf.TensorSpec([None], tf.int32),
        },
    )
    for name in "bert", "gpt":
        export_v1(root / name / "saved_model", (["serve"], scaling()))
    return found


@pytest.fixture(scope="module")
def server(root, answers):
    with Server(root).ready() as server:
        yield server


def predict(server, model, body, kind=None):
    reply = server.invoke(body, kind, f"tfs-model-name={model}")
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


@pytest.mark.parametrize(
    "model",
    [
        *("xla", "xla_inside", "on_gpu", "on_cluster", "tagged_train", "untagged", "gpu_or_tpu"),
        *("hub", "hub_of_references", "both_modes", "mode_as_tensor", "captures"),
        *("traced_keras_2", "traced_keras_3", "json_2", "json_3", "sparse", "sparse_v1"),
        *("sparse_alone", "bert", "gpt"),
    ],
)
def test_it_answers_as_in_python(server, answers, model):
    for body, kind in ({"instances": ROWS.tolist()}, None), ("1,2,3\n4,0,6", "text/csv"):
        got = predict(server, model, body, kind)
        np.testing.assert_allclose(got, answers.get(model, SCALED), rtol=1e-5)


@pytest.mark.parametrize("model", ["from_file", "and_main_op", "unlisted", "traced"])
def test_tables_are_filled(server, model):
    assert predict(server, f"table_{model}", {"instances": ["bee", "cow", "ant"]}) == [1, -1, 0]


def test_a_traced_function_keeps_the_keys_of_its_dicts(server):
    rows = [{"a": [7, 8, 9], "b": [1, 1, 1]}]
    assert predict(server, "traced_dict", {"instances": rows}) == [{"y": [7, 8, 9], "z": WEIGHTS}]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"instances": [{"width": [1], "age": [2]}, {"width": [3], "age": [4]}]}, None),
        ({"instances": [{"inputs_1": [1], "inputs": [2]}, {"inputs_1": [3], "inputs": [4]}]}, None),
        ([{"width": 1, "age": 2}, {"width": 3, "age": 4}], None),
        ([{"inputs_1": 1, "inputs": 2}, {"inputs_1": 3, "inputs": 4}], None),
        ('{"inputs_1": 1, "inputs": 2}\n{"inputs_1": 3, "inputs": 4}', "application/jsonlines"),
        ("width,age\n1,2\n3,4", "text/csv"),
        ("inputs_1,inputs\n1,2\n3,4", "text/csv"),
    ],
)
def test_a_dict_of_inputs_goes_by_both_names(server, body, kind):
    assert np.ravel(predict(server, "dict", body, kind)).tolist() == [12, 34]


def test_dense_rows_fill_a_sparse_input(server, root):
    rows = [{"words": ["ab", "", "c"], "bonus": 100}, {"words": [""], "bonus": 200}]
    assert predict(server, "sparse_words", {"instances": rows}) == [123, 200]
    reply = server.invoke({"instances": [[1, 2]]}, None, "tfs-model-name=sparse")
    assert reply.status_code == 400 and "[-1, 3]" in reply.text
    signature = saved_model.read(root / "sparse/1").signatures["serving_default"]
    parts = {name: array.tolist() for name, array in samples.arrays(signature).items()}
    reply = server.invoke({"inputs": parts}, None, "tfs-model-name=sparse")
    assert reply.json() == {"outputs": [[0, 0, 0]]}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("xla", "XLA compilation disabled"),
        ("xla_inside", "XLA compilation disabled"),
        ("on_gpu", "GPU:1"),
        ("on_cluster", "job:ps"),
        ("gpu_or_tpu", "tags"),
    ],
)
def test_the_engine_alone_is_as_strict_as_tf_serving(root, answers, model, cause):
    with pytest.raises(ServingError, match=cause):
        session = Session(root / model / "1", Flags())
        signature = session.definitions.signature_def["serving_default"]
        feeds = {info.name: ROWS for info in signature.inputs.values()}
        session.run(feeds, [info.name for info in signature.outputs.values()], 60)


def two_functions(folder):
    other = tf.function(lambda x: -x, input_signature=[SPEC], autograph=False)
    return traced(folder, lambda m: m.scale, [SPEC], other=other)


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (lambda f: export_v1(f, (["a"], scaling()), (["b"], scaling())), "--saved_model_tags"),
        (lambda f: export_v1(f, (["train"], scaling(dropout))), "runs in training mode"),
        (lambda f: traced(f, with_switch), "no traced function"),
        (lambda f: traced(f, with_switch, [SPEC, True]), "only for training"),
        (lambda f: traced(f, lambda m: lambda x: m.zero.assign(x[0]), [SPEC]), "its variables"),
        (lambda f: traced(f, lambda _: lambda x, n: x * n, [SPEC, 2.0], [SPEC, 3.0]), "several"),
        (two_functions, "which of the functions"),
    ],
)
def test_a_doubtful_choice_is_refused(tmp_path, export, cause):
    with pytest.raises(SetupError, match=cause):
        saved_model.read(export(tmp_path))


def test_inspect_and_serve_refuse_a_model_with_nothing_to_call(tmp_path):
    traced(tmp_path, with_switch)
    for command in ["inspect"], ["serve", "--port", str(free_port())]:
        result = run_command(*command, tmp_path)
        assert result.returncode and "no traced function" in result.stdout + result.stderr


def test_the_engines_flag_chooses_among_graphs(tmp_path, monkeypatch):
    folder = export_v1(tmp_path, (["a"], scaling()), (["b", "c"], scaling(tf.reduce_sum)))
    monkeypatch.setenv("SAGEMAKER_TFS_EXTRA_ARGS", "--saved_model_tags=c,b")
    contents = saved_model.read(folder)
    assert not contents.mends and contents.signatures["default"].outputs["y"].shape == ()


def test_an_import_keeps_the_mends(root, answers, tmp_path):
    for name in "untagged", "both_modes":
        folder = import_model(root / name, tmp_path / name, None, Options())
        assert not saved_model.read(folder).mends


def test_weights_are_never_guessed(tmp_path):
    model = dense(keras)
    (tmp_path / "model.json").write_text(model.to_json())
    for name in "best", "last":
        model.save_weights(tmp_path / f"{name}.weights.h5")
    with pytest.raises(SetupError, match="expected one file of weights"):
        import_model(tmp_path, tmp_path / "out", None, Options())


def test_json_that_would_run_code_is_refused(tmp_path):
    for library in keras, tf_keras:
        model = library.Sequential([library.Input((3,)), library.layers.Lambda(lambda x: x)])
        (tmp_path / "model.json").write_text(model.to_json())
        model.save_weights(str(tmp_path / "model.weights.h5"))
        with pytest.raises(SetupError, match="safe mode"):
            import_model(tmp_path, tmp_path / "out", None, Options())
