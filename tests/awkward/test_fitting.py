"""The model is sound, and the request is what its user would write."""

import base64
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from tests.support import awkward
from tests.support.samples import image_file, npy, npz
from tests.support.servers import Server, in_parallel, run_command, write

CSV, LINES = "text/csv", "application/jsonlines"
NPY, NPZ = "application/x-npy", "application/x-npz"
PEOPLE = pd.DataFrame({"age": [30, 41], "city": ["Oslo", "Lima"]})
RECORDS = PEOPLE.to_dict("records")


def jpeg(width, height):
    return image_file(Image.new("RGB", (width, height)), "JPEG")


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("fitted")
    awkward.with_fussy_signatures(root)
    return root


@pytest.fixture(scope="module")
def keras_answers(root):
    return awkward.with_named_features(root)


@pytest.fixture(scope="module")
def server(root, keras_answers):
    with Server(root, SAGEMAKER_TFS_MAX_GROUPS=20).ready() as server:
        yield server


def invoke(server, model, body, kind=None, **options):
    return server.invoke(body, kind, f"tfs-model-name={model}", **options)


def predictions(server, model, body, kind=None):
    reply = invoke(server, model, body, kind)
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


NAMED = {
    "instances": ({"instances": RECORDS}, None),
    "declared shapes": ({"instances": [{k: [v] for k, v in r.items()} for r in RECORDS]}, None),
    "an extra key": ([record | {"id": 7} for record in RECORDS], None),
    "keys that vary": ([RECORDS[0] | {"id": 7}, {"City": "Lima", "Age": 41}], None),
    "a list for each column": (PEOPLE.to_dict("list"), None),
    "lines": (PEOPLE.to_json(orient="records", lines=True), LINES),
    "csv": (PEOPLE.to_csv(), CSV),
    "npz": (npz(age=np.array([30, 41]), city=np.array(["Oslo", "Lima"])), NPZ),
    **{
        f"pandas {orient}": (PEOPLE.to_json(orient=orient), "application/json")
        for orient in ("records", "split", "columns", "index", "table")
    },
    "pandas, split with no index": (PEOPLE.to_json(orient="split", index=False), None),
    "pandas, index not sorted": (PEOPLE.set_axis([10, 2]).to_json(), None),
}


@pytest.mark.parametrize("form", NAMED)
def test_plain_values_for_named_features(server, keras_answers, form):
    expected = keras_answers([30, 41], ["Oslo", "Lima"])
    np.testing.assert_allclose(predictions(server, "named", *NAMED[form]), expected, rtol=1e-5)


def test_one_record(server, keras_answers):
    got = predictions(server, "named", RECORDS[1])
    np.testing.assert_allclose(got, keras_answers([41], ["Lima"]), rtol=1e-5)


def scalars(x, scale, training=False):
    return {"x": x, "scale": scale, "training": training}


TRIPS = [{"miles": 2, "riders": 1, "firm": "ab"}, {"miles": 0.5, "riders": 2}]
SCALED = {"instances": [{"x": [1, 1], "scale": 10}, {"x": [1, 1], "scale": 100}]}
SERIES = "1,2\n3,4\n5,6\n7,8"


@pytest.mark.parametrize(
    ("model", "body", "kind", "expected"),
    [
        ("one_signature", "1,2,3", CSV, [[2, 4, 6]]),
        ("one_signature", {"instances": [[1, 2, 3]]}, None, [[2, 4, 6]]),
        ("one_signature", npy(np.ones((1, 3))), NPY, [[2, 2, 2]]),
        ("parses_examples", {"instances": TRIPS}, None, [7, 7]),
        ("parses_examples", {"miles": [2, 1], "riders": [1, 1]}, None, [9, 7]),
        ("parses_examples", pd.DataFrame(TRIPS).to_json(orient="split"), None, [7, 7]),
        ("parses_examples", [TRIPS[0] | {"id": 1}], None, [7]),
        ("parses_examples", "miles,riders,firm\n2,1,007", CSV, [8]),
        ("parses_examples", pd.DataFrame(TRIPS).to_csv(), CSV, [7, 7]),
        ("parses_examples", "Riders;Miles\n1;2,5", CSV, [10]),
        (
            "basket",
            [{"size": [1, 2], "prices": [3, 4]}, {"size": [0, 0], "tip": 1}],
            None,
            [119, 1],
        ),
        ("basket", "size_0,size_1,prices_0,prices_1,tip\n1,2,3,4,\n0,0,5,,1", CSV, [119, 6]),
        ("batch_of_one", "1,2,3\n4,5,6", CSV, [[2, 4, 6], [8, 10, 12]]),
        ("batch_of_one", {"instances": [[1, 2, 3], [4, 5, 6]]}, None, [[2, 4, 6], [8, 10, 12]]),
        ("batch_of_one", npy(np.eye(3)), NPY, (np.eye(3) * 2).tolist()),
        ("batch_of_two", np.eye(4, 3).tolist(), None, (np.eye(4, 3) * 2).tolist()),
        ("no_batch", "1,2,3\n4,5,6", CSV, [6, 15]),
        ("no_batch", {"instances": [[1, 2, 3], [4, 5, 6]]}, None, [6, 15]),
        (
            "scalars",
            {"instances": [scalars([1, 2], 2), scalars([3, 4], 3)]},
            None,
            [[2, 4], [9, 12]],
        ),
        (
            "scalars",
            [scalars([1, 2], 2), scalars([3, 4], 2, True), scalars([5, 6], 2)],
            None,
            [[2, 4], [0, 0], [10, 12]],
        ),
        ("scalars", "x_0,x_1,scale,training\n1,2,2,false\n3,4,3,false", CSV, [[2, 4], [9, 12]]),
        # A vector of two scales would broadcast across the columns.
        ("scaled", [{"x": [1, 2], "scale": 2}, {"x": [3, 4], "scale": 3}], None, [[2, 4], [9, 12]]),
        ("any_length", {"instances": [[1, 2, 3], [4], [5, 6, 7]]}, None, [2, 4, 6]),
        ("any_length", "[1, 2, 3]\n[4]", LINES, [2, 4]),
        ("running_total", [[1, 2, 3], [4], [5, 6, 7]], None, [[1, 3, 6], [4], [5, 11, 18]]),
        ("mixes_rows", {"instances": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]}, None, [[3], [7]]),
        ("weighted", {"instances": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]}, None, [[201], [403]]),
        ("pooled", {"a": [1, 2], "b": [3, 4]}, None, [4, 6]),
        ("scaled_by_one", SCALED, None, [[10, 10], [100, 100]]),
        ("normalized", [[1, 2], [1, 4]], None, [[0.5, 1], [0.25, 1]]),
        ("normalized_alone", [1, 2], None, [[0.5, 1]]),
        ("count_to", {"instances": [1]}, None, [[0]]),
        ("count_to", {"instances": [2]}, None, [[0, 1]]),
        ("count_to", {"instances": [1, 1]}, None, [[0], [0]]),
        ("count_to", {"instances": [1, 2]}, None, [[0], [0, 1]]),
        ("any_length", {"x": [[1, 3], [3]]}, None, [2, 3]),
        ("row_sum", {"columns": ["x", "y", "z"], "data": [[1, 2, 3]]}, None, [6]),
        ("row_sum", [{"x": [1, 2, 3], "y": 9}], None, [6]),
        ("optional", [{"a": 5}, {}, {"b": [1, 2]}, {"a": 7}], None, [5, 1, 4, 7]),
        ("optional", pd.DataFrame({"a": [5]}).to_json(orient="table"), None, [5]),
        ("series", SERIES, CSV, [[4, 5]]),
        ("series", f"high,low\n{SERIES}\n", CSV, [[4, 5]]),
        ("series", "1,2,3,4,5,6,7,8\n1,1,1,1,1,1,1,1", CSV, [[4, 5], [1, 1]]),
        ("one_jpeg", jpeg(8, 6), "image/jpeg", [[6, 8, 3]]),
        ("one_jpeg", {"instances": [b64(jpeg(8, 6))]}, None, [[6, 8, 3]]),
        (
            "one_jpeg",
            {"instances": [b64(jpeg(8, 6)), b64(jpeg(2, 4))]},
            None,
            [[6, 8, 3], [4, 2, 3]],
        ),
        ("first_row_only", [[1, 1], [5, 5]], None, [[2], [10]]),
        ("first_row_only", "1,1\n5,5", CSV, [[2], [10]]),
        ("first_row_only", npy(np.float32([[1, 1], [5, 5]])), NPY, [[2], [10]]),
        ("first_row_bare", [[1, 2], [5, 6]], None, [[1, 2], [5, 6]]),
        ("first_row_bare", [[1, 2]], None, [[1, 2]]),
        ("first_row_any_size", [[1, 2], [5, 6]], None, [[1, 2], [5, 6]]),
        ("pools_rows", [[1, 2], [5, 6]], None, [[1, 2], [5, 6]]),
        ("squeezed", "1,2", CSV, [3]),
        ("squeezed", "1,2\n3,4", CSV, [3, 7]),
        ("with_names", [[1, 2]] * 2, None, [{"names": ["a", "b"], "p": [2, 4]}] * 2),
        ("with_version", "1\n2", CSV, [{"version": "v1", "y": y} for y in (2, 4)]),
        ("branches", {"instances": [1, -1]}, None, [2, 10]),
        ("query", npz(x=np.float32([[1, 2], [3, 4]]), q=np.float32([1, 10])), NPZ, [21, 43]),
        ("shapeless_sum", [{"a": n, "b": 1} for n in range(21)], None, list(range(1, 22))),
        ("transposed", [{"x": [1, 2], "t": 2}] * 21, None, [[2, 4]] * 21),
        ("dot_of_embeddings", [{"a": 0, "b": 0}, {"a": 1, "b": 0}], None, [3, 7]),
        *[
            (name, SCALED, None, [[10, 10], [100, 100]])
            for name in ("scale_in_branch", "scale_reshaped", "scale_averaged", "shapeless_x")
        ],
        (
            "shapeless_scale",
            npz(x=np.ones((2, 2)), scale=np.float32([10, 100])),
            NPZ,
            [[10, 10], [100, 100]],
        ),
        ("loses_batch", "1,2", CSV, [[2, 4]]),
        ("loses_batch", "1,2\n3,4", CSV, [[2, 4], [6, 8]]),
        ("whole_image", {"instances": [[[1, 2], [3, 4]]]}, None, [[10]]),
        ("whole_image", npy(np.float32([[1, 2], [3, 4]])), NPY, [[10]]),
        ("shapeless_scale", SCALED, None, [[10, 10], [100, 100]]),
        ("shapeless_scale", "x_0,x_1,scale\n1,1,10\n1,1,100", CSV, [[10, 10], [100, 100]]),
        ("shapeless_scale_v1", SCALED, None, [[10, 10], [100, 100]]),
        ("vector_scale", SCALED, None, [[10, 10], [100, 100]]),
        ("counted_scale", [{"x": [1, 2], "scale": 10}] * 2, None, [[10, 20]] * 2),
        (
            "shapeless_switch",
            [{"x": [1, 2], "training": False}, {"x": [3, 4], "training": True}],
            None,
            [[1, 2], [0, 0]],
        ),
        # Here the input of no declared shape is a batch, and 21 scalars would be too many calls.
        (
            "shapeless_lengths",
            [{"x": [1, 2], "length": n} for n in range(21)],
            None,
            [0, 1] + [3] * 19,
        ),
        ("any_batch", {"instances": [1] * 21}, None, [2] * 21),
        ("clipped", {"instances": [1, 2, 3]}, None, [1, 2, 3]),
        ("clipped", {"instances": [8, 9, 70]}, None, [8, 9, 10]),
        ("dense_of_one", {"instances": [1, 2]}, None, [[2], [4]]),
        ("dense_of_one", [1, 2], None, [[2], [4]]),
        # TF Serving answers these as they are, so their replies keep its shapes.
        ("elementwise", [1, 2], None, [[2, 3]]),
        ("flat", [[1], [2]], None, [[2], [3]]),
        ("embedded", {"instances": [0, 1]}, None, [[1, 0], [0, 1]]),
        ("elementwise", {"instances": [1, 2]}, None, [2, 3]),
        ("elementwise", "1\n2", CSV, [2, 3]),
        ("row_sum", {"instances": [[1, 2]]}, None, [3]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_fitted(server, model, body, kind, expected):
    assert predictions(server, model, body, kind) == expected


@pytest.mark.parametrize(
    ("model", "body", "kind", "status", "cause"),
    [
        ("named", [{"age": 30, "town": "Oslo"}], None, 400, "lacks 'city'"),
        ("named", {"age": [30, 41], "city": ["Oslo"]}, None, 400, "'age' expects shape"),
        ("named", [{"age": None, "city": "Oslo"}], None, 400, "null"),
        ("named", PEOPLE.to_json(orient="values"), None, 400, "'age', 'city'"),
        ("parses_examples", [{"miles": 2, "riders": 1, "frim": "ab"}], None, 400, "misspelt"),
        ("parses_examples", "miles,riders,frim\n2,1,ab", CSV, 400, "misspelt"),
        ("parses_examples", [{"miles": 2}], None, 400, "lacks 'riders'"),
        ("parses_examples", [{"miles": 2, "riders": 1.5}], None, 400, "expected int64"),
        ("parses_examples", "miles,riders\n2,", CSV, 400, "line 2, column 2"),
        ("parses_examples", "2,1,ab", CSV, 400, "header row"),
        ("basket", [{"size": [1]}], None, 400, "expected the shape [2]"),
        ("batch_of_two", np.eye(3).tolist(), None, 400, "never padded"),
        ("batch_of_one", "1,2,3\n" * 21, CSV, 413, "SAGEMAKER_TFS_MAX_GROUPS"),
        ("any_length", "1,2,3\n4", CSV, 400, "expected 3 columns"),
        ("row_sum", {"instances": [[1, 2, 3], [4]]}, None, 400, "'x'"),
        ("elementwise", {"instances": [[1, 2], [3]]}, None, 400, "'x'"),
        ("two_series", [[1, 2], [3]], None, 400, "never padded"),
        ("row_sum", [{"x": 1, "y": 2, "z": 3}], None, 400, "takes its values in order"),
        ("optional", {"b": [1, 2]}, None, 400, "one record or 2"),
        ("optional", [{"a2": 1}], None, 400, "misspelt"),
        ("counted_scale", SCALED, None, 400, "never split"),
        ("column_scales", SCALED, None, 400, "2 values in each record"),
        ("two_matrices", SCALED, None, 400, "'scale' expects shape"),
        ("drops_rows", [[1, 1], [5, 5]], None, 400, "each of the 2 records"),
        ("drops_rows", "1,1\n5,5", CSV, 400, "each of the 2 records"),
        ("drops_rows", npy(np.ones((2, 2))), NPY, 400, "each of the 2 records"),
        ("pools_rows", npy(np.ones((2, 2))), NPY, 400, '"inputs"'),
        ("whole_image", {"instances": [[1, 2], [3, 4]]}, None, 400, '"inputs"'),
        ("waveform", {"instances": [1, 2, 3]}, None, 400, '"inputs"'),
        ("series", f"{SERIES}\n9,10", CSV, 400, "got 5 rows of 2"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_refused(server, model, body, kind, status, cause):
    reply = invoke(server, model, body, kind)
    assert reply.status_code == status and cause in reply.json()["error"], reply.text


def test_no_request_changes_the_answer_to_a_later_one(server):
    by_column = {"inputs": {"x": [[1, 1]] * 3, "scale": [10, 100]}}
    assert invoke(server, "scaled", by_column).json() == {"outputs": [[10, 100]] * 3}
    assert predictions(server, "scaled", SCALED) == [[10, 10], [100, 100]]
    for pairs in ([(9, 5), (6, 1)], [(5, 9), (1, 0)]):  # mixed up, the first gives the same labels
        body = {"instances": [{"a": a, "b": b} for a, b in pairs]}
        assert predictions(server, "larger", body) == [[int(a > b)] for a, b in pairs]
    for pairs in ([(1, 2), (2, 3)], [(1, 5), (2, 7)]):
        body = {"instances": [{"a": a, "b": b} for a, b in pairs]}
        assert predictions(server, "weighted", body) == [[a + 100 * b] for a, b in pairs]
    assert predictions(server, "normalized", [[1, 4], [2, 4]]) == [[0.25, 1], [0.5, 1]]
    assert predictions(server, "normalized", {"instances": [[1, 2], [1, 4]]})[0] == [0.5, 1]
    assert invoke(server, "last_axis", npz(x=np.ones(3)), NPZ).json() == {"outputs": 3}
    assert predictions(server, "last_axis", "1\n2\n3", CSV) == [1, 2, 3]


def test_batching_does_not_mix_up_plain_values(serve, root):
    server = serve(root / "weighted", SAGEMAKER_TFS_ENABLE_BATCHING="true")
    for path in ("/invocations", "/v1/models/weighted:predict"):
        ask = partial(server.predict, path=path)
        answers = in_parallel(ask, [[{"a": n, "b": n + 1}] for n in range(100)], threads=16)
        assert answers == [[[101 * n + 100]] for n in range(100)]


def test_a_signature_with_state_is_never_split(server):
    (before,) = invoke(server, "counts_runs", "0", CSV).json()["predictions"]
    reply = invoke(server, "counts_runs", "0\n0\n0", CSV)
    assert reply.status_code == 400 and "never split" in reply.text
    (after,) = invoke(server, "counts_runs", "0", CSV).json()["predictions"]
    assert after - before == 1


def test_serialized_examples_still_work(server):
    example = tf.train.Example()
    example.features.feature["miles"].float_list.value.append(2)
    example.features.feature["riders"].int64_list.value.append(1)
    data = example.SerializeToString()
    assert predictions(server, "parses_examples", {"instances": [b64(data)]}) == [9]
    assert predictions(server, "parses_examples", data, "application/x-tfexample") == [9]
    assert predictions(server, "encoded_examples", base64.urlsafe_b64encode(data), CSV) == [9]


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("one_signature", {"instances": [[1, 2, 3]]}),
        ("named", {"instances": RECORDS}),
        ("parses_examples", {"instances": TRIPS}),
        ("batch_of_one", {"instances": [[1, 2, 3], [4, 5, 6]]}),
        ("any_length", {"instances": [[1, 2], [3]]}),
    ],
)
def test_tf_servings_route_keeps_its_rules(server, model, body):
    assert server.post(f"/v1/models/{model}:predict", json=body).status_code == 400


def test_inspect_shows_features(root):
    text = run_command("inspect", root / "parses_examples").stdout
    assert "feature miles: float32 [], required" in text
    assert 'feature firm: string [], default "none"' in text


HANDLERS = """
import json

def input_handler(data, context):
    return json.dumps({"instances": json.load(data)})

def output_handler(response, context):
    return response.content, "application/json"
"""
PREDICT = """
import json
import numpy as np

def handler(data, context):
    (output,) = context.predict(json.load(data)).values()
    rows = [np.asarray(row).tolist() for row in output]
    return json.dumps({"predictions": rows}), "application/json"
"""


@pytest.mark.parametrize(
    "script",
    [HANDLERS, PREDICT],
    ids=["input_handler", "context.predict"],
)
def test_scripts_are_fitted_too(serve, root, keras_answers, tmp_path, script):
    for name in (
        "named",
        "parses_examples",
        "batch_of_one",
        "running_total",
        "one_signature",
        "first_row",
        "first_row_only",
        "shapeless_scale",
    ):
        (tmp_path / name).symlink_to(root / name)
    write(tmp_path / "code/inference.py", script)
    server = serve(tmp_path)
    expected = keras_answers([30, 41], ["Oslo", "Lima"])
    np.testing.assert_allclose(predictions(server, "named", RECORDS), expected, rtol=1e-5)
    assert predictions(server, "parses_examples", TRIPS) == [7, 7]
    assert predictions(server, "batch_of_one", [[1, 2, 3], [0, 0, 1]]) == [[2, 4, 6], [0, 0, 2]]
    assert predictions(server, "running_total", [[1, 2], [3]]) == [[1, 3], [3]]
    assert predictions(server, "first_row", [[1, 2], [10, 20]]) == [3, 30]
    assert predictions(server, "one_signature", [[1, 2, 3]]) == [[2, 4, 6]]
    assert predictions(server, "first_row_only", [[1, 1], [5, 5]]) == [[2], [10]]
    if script is PREDICT:
        arrays = {"x": [[1, 1], [1, 1]], "scale": [10, 100]}
        assert predictions(server, "shapeless_scale", arrays) == [[10, 10], [100, 100]]


FRAMES = """
import io
import pandas as pd

def input_handler(data, context):
    frame = pd.read_csv(io.BytesIO(data.read()))
    if context.request_content_type == "text/x-dated":
        return frame.assign(seen=pd.Timestamp(0), note=pd.NA)
    return frame
"""


def test_a_data_frame_keeps_its_column_names(serve, root, keras_answers, tmp_path):
    for name in ("named", "parses_examples", "one_signature"):
        (tmp_path / name).symlink_to(root / name)
    write(
        tmp_path / "ordered/serving.toml",
        'table = {columns = ["id", "a", "b", "c"], keep = ["id"]}',
    )
    (tmp_path / "ordered/1").symlink_to(root / "one_signature/1")
    write(tmp_path / "code/inference.py", FRAMES)
    server = serve(tmp_path)
    for kind in (CSV, "text/x-dated"):
        got = predictions(server, "named", PEOPLE.to_csv(index=False), kind)
        np.testing.assert_allclose(got, keras_answers([30, 41], ["Oslo", "Lima"]), rtol=1e-5)
    assert predictions(server, "parses_examples", "riders,miles\n1,2", CSV) == [9]
    assert predictions(server, "one_signature", "c,b,a\n3,2,1", CSV) == [[6, 4, 2]]
    got = predictions(server, "ordered", "c,b,a,id\n3,2,1,7", CSV)
    assert got == [{"id": 7, "y": [2, 4, 6]}]
