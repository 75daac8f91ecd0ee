"""A model that loads and cannot answer is the server's fault, and never the client's."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from sagemaker_tfs import errors
from sagemaker_tfs.models import faults
from tests.support.samples import export, npy
from tests.support.servers import Server, copy_model, eventually, write

v1 = tf.compat.v1
REMEDIES = {
    "op": "this engine does not have the op 'Unheard1'",
    "variable": "it reads the variable 'weight', which its export gives no value",
    "embedding": "it reads the variable 'rows', which its export gives no value",
    "unfed": "it needs the placeholder 'phase', which its signature does not list",
    "table": "it reads a lookup table that its export never fills",
}
SCRIPT = """
import numpy as np

def input_handler(data, context):
    way = data.read()
    if way == b"predict":
        context.predict(np.ones(1))
    return np.ones(1) if way == b"arrays" else '{"instances": [1]}'
"""


def export_unknown_op(path, **others):
    """The op is inside a function, where TF Serving looks only when a call needs it."""
    softsign = (lambda x: tf.nn.softsign(x, "s"), "float32", [None])
    graph = export(path, {"serving_default": softsign, **others}) / "saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(b"Softsign", b"Unheard1"))
    (path / "fingerprint.pb").unlink()


def export_graph(path, function):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        v1.saved_model.simple_save(session, str(path), {"x": x}, {"y": function(x)})


def unsaved_variable(x):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="weight")
    return x * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


def unsaved_embedding(x):
    handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="rows")
    return tf.raw_ops.ResourceGather(resource=handle, indices=tf.cast(x, "int32"), dtype="float32")


def unfilled_table(x):
    """The graph holds no initializer for this table, so staging cannot mend it."""
    table = tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.int32)
    keys = tf.cast(x, tf.int32)
    return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=0)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = copy_model("affine", tmp_path_factory.mktemp("faulty") / "affine").parent
    export_unknown_op(root / "op/1")
    export_unknown_op(root / "partly/1", double=(lambda x: x * 2, "float32", [None]))
    export_graph(root / "variable/1", unsaved_variable)
    export_graph(root / "embedding/1", unsaved_embedding)
    export_graph(root / "table/1", unfilled_table)
    export_graph(root / "unfed/1", lambda x: x * v1.placeholder(tf.float32, [], "phase"))
    export_graph(root / "numbers/1", lambda x: tf.gather([1.0], tf.cast(x, tf.int32)))
    return root


@pytest.fixture(scope="module")
def server(models):
    with Server(models).ready() as server:
        yield server


def assert_our_fault(reply, kind):
    assert reply.status_code == 500, reply.text
    assert reply.json()["error"].startswith(f"the model cannot answer: {REMEDIES[kind]}")


@pytest.mark.parametrize("kind", REMEDIES)
@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        pytest.param('{"instances": [1]}', "application/json", id="short"),
        pytest.param(f'{{"instances": {[1] * 20_000}}}', "application/json", id="long"),
        pytest.param("1\n2", "text/csv", id="csv"),
        pytest.param(npy(np.ones((2, 2), "float32")), "application/x-npy", id="wrong shape"),
    ],
)
def test_invocations_get_a_500_with_the_remedy(server, kind, body, content_type):
    assert_our_fault(server.invoke(body, content_type, f"tfs-model-name={kind}"), kind)


def test_warm_up_logs_an_error_for_each(server):
    logged = [line for line in server.log.splitlines() if "error" in line.lower()]
    for name, remedy in REMEDIES.items():
        assert any(f"model {name!r} cannot run: {remedy}" in line for line in logged)


def test_what_can_run_still_does(server):
    assert server.predict([2], "tfs-model-name=affine") == [4]
    body = {"signature_name": "double", "instances": [2]}
    assert server.invoke(body, None, "tfs-model-name=partly").json() == {"predictions": [4]}
    assert server.invoke("5", "text/csv", "tfs-model-name=numbers").status_code == 400


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("op", 404, "Op type not registered 'Unheard1'"),
        ("variable", 400, "Could not find variable"),
    ],
)
def test_tf_servings_routes_keep_its_answer(server, name, status, words):
    reply = server.post(f"/v1/models/{name}:predict", json={"instances": [1]})
    assert reply.status_code == status and words in reply.json()["error"]


def test_through_a_script_and_a_batch(serve, models, tmp_path):
    write(shutil.copytree(models, tmp_path / "m") / "code/inference.py", SCRIPT)
    server = serve(tmp_path / "m", SAGEMAKER_TFS_ENABLE_BATCHING="true")
    for way in ("json", "arrays", "predict"):
        assert server.invoke(way, "text/plain", "tfs-model-name=affine").status_code == 200
        for kind in REMEDIES:
            assert_our_fault(server.invoke(way, "text/plain", f"tfs-model-name={kind}"), kind)


def test_the_start_fails_if_nothing_can_run(launch, models, tmp_path):
    for name in REMEDIES:
        (tmp_path / name).symlink_to(models / name)
    cause = launch(tmp_path).failure()
    assert (
        f"no signature of version 1 of model 'embedding' can run: {REMEDIES['embedding']}" in cause
    )


def test_one_signature_that_runs_is_enough(serve, models):
    assert_our_fault(serve(models / "partly").invoke({"instances": [1]}), "op")


def test_a_multi_model_load_fails_and_leaves_the_others(serve, models):
    server = serve(models, SAGEMAKER_MULTI_MODEL="true")
    assert server.load("partly", models / "partly").status_code == 200
    for name, remedy in REMEDIES.items():
        reply = server.load(name, models / name)
        assert reply.status_code == 500 and remedy in reply.json()["error"]
    assert [model["modelName"] for model in server.get("/models").json()["models"]] == ["partly"]
    assert_our_fault(server.invoke({"instances": [1]}, path="/models/partly/invoke"), "op")


def test_a_watched_version_that_cannot_run_gets_no_requests(serve, models, tmp_path):
    server = serve(root := copy_model("affine", tmp_path / "affine"), "--watch")
    shutil.copytree(models / "variable/1", tmp_path / "draft").rename(root / "3")
    eventually(lambda: "until it changes: no signature of version 3" in server.log)
    assert server.predict([2]) == [4]


UNREGISTERED = "Op type not registered 'TFText>RoundRobinTrim' in binary running on host. Make sure"
NO_VARIABLE = "Could not find variable dense/bias. This could mean that the variable has been"


@pytest.mark.parametrize(
    ("code", "message", "remedy"),
    [
        ("NOT_FOUND", UNREGISTERED, "part of TF Text"),
        ("NOT_FOUND", f"[_Derived_]{{{{function_node f_1}}}} {UNREGISTERED}", "part of TF Text"),
        ("NOT_FOUND", f"Words of a later release: {UNREGISTERED}", "part of TF Text"),
        ("NOT_FOUND", "Op type not registered 'EagerPyFunc' in binary", "move that code"),
        ("INVALID_ARGUMENT", "No OpKernel was registered to support Op 'CudnnRNN'", "'CudnnRNN'"),
        ("FAILED_PRECONDITION", NO_VARIABLE, "'dense/bias'"),
        (
            "FAILED_PRECONDITION",
            f"2 root error(s) found.\n  (0) FAILED_PRECONDITION: {NO_VARIABLE}",
            "'dense/bias'",
        ),
        ("FAILED_PRECONDITION", "Error while reading resource variable w from Container", "'w'"),
        ("FAILED_PRECONDITION", "Read variable failure a/w. It could mean the variable", "'a/w'"),
        ("FAILED_PRECONDITION", "Attempting to use uninitialized value w\n\t [[{{node", "'w'"),
    ],
)
def test_tf_servings_words_are_recognised(code, message, remedy):
    error = errors.from_code(code, message)
    fault = faults.recognise(error)
    assert remedy in fault.remedy
    assert (fault.code, fault.status, str(fault)) == (code, error.status, message)


@pytest.mark.parametrize("quoted", [UNREGISTERED, NO_VARIABLE])
def test_a_request_that_quotes_them_stays_the_clients_fault(quoted):
    error = errors.InvalidInput(f"StringToNumberOp could not correctly convert string: {quoted}")
    assert faults.recognise(error) is error


def test_a_path_that_quotes_them_stays_the_clients_fault():
    with pytest.raises(tf.errors.NotFoundError) as raised:
        tf.io.read_file(UNREGISTERED)
    error = errors.NotFound(raised.value.message)
    assert faults.recognise(error) is error
