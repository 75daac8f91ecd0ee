"""Generated TF.js graph models, against NumPy's answers."""

import base64
import json

import numpy as np
import pytest
import tensorflow as tf

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.protos.tensorflow import DataType
from sagemaker_tfs.tools.convert.importer import import_model
from sagemaker_tfs.tools.convert.options import Options

RANDOM = np.random.default_rng(0)
FLOAT = {"type": "DT_FLOAT"}


def text(value):
    return base64.b64encode(value.encode()).decode()


def node(name, op, *inputs, **attr):
    return {"name": name, "op": op, "input": list(inputs), "attr": attr, "device": "/device:CPU:0"}


def const(name, dtype="DT_FLOAT"):
    return node(
        name, "Const", dtype={"type": dtype}, value={"tensor": {"dtype": dtype, "tensorShape": {}}}
    )


def placeholder(name, *shape, dtype="DT_FLOAT"):
    return node(
        name,
        "Placeholder",
        dtype={"type": dtype},
        shape={"shape": {"dim": [{"size": str(s)} for s in shape]}},
    )


def weight(name, array, **more):
    array = np.asarray(array)
    return {
        "name": name,
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        **more,
    }, array.tobytes()


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32) * 3


def write_model(folder, nodes, weights=(), library=None, **more):
    """Shards of seven bytes, so that every tensor straddles some."""
    folder.mkdir(parents=True, exist_ok=True)
    data = b"".join(content for _, content in weights)
    shards = {f"shard{start}.bin": data[start : start + 7] for start in range(0, len(data), 7)}
    for name, content in shards.items():
        (folder / name).write_bytes(content)
    manifest = [{"paths": list(shards), "weights": [entry for entry, _ in weights]}]
    topology = {"node": nodes, "library": library or {}, "versions": {"producer": 716}}
    model = {
        "format": "graph-model",
        "modelTopology": topology,
        "weightsManifest": manifest,
        **more,
    }
    (folder / "model.json").write_text(json.dumps(model))
    return folder


@pytest.fixture
def convert(tmp_path):
    def convert(*arguments, options=None, **more):
        source = write_model(tmp_path / "source", *arguments, **more)
        return import_model(source, tmp_path / "out", None, options or Options())

    return convert


def run(folder, **inputs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        nodes = [
            *graph.graph_def.node,
            *(n for f in graph.graph_def.library.function for n in f.node_def),
        ]
        assert not [n.name for n in nodes if n.device or "Fused" in n.op or n.op == "Prelu"]
        signature = graph.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


@pytest.mark.parametrize(
    ("stored", "dtype", "graph_type", "expected"),
    [
        (np.array([0, 3, 255], np.uint8), "float32", "DT_FLOAT", [-1, 0.2, 101]),
        (np.array([0, 3, 60000], np.uint16), "float32", "DT_DOUBLE", [-1, 0.2, 23999]),
        (np.array([0, 4, 255], np.uint8), "int32", "DT_INT64", [-1, 1, 101]),
        (np.array([0.5, -2, 3], np.float16), "float32", "DT_FLOAT", [0.5, -2, 3]),
    ],
)
def test_quantisation(convert, stored, dtype, graph_type, expected):
    quantised = weight(
        "q", stored, dtype=dtype, quantization={"dtype": stored.dtype.name, "scale": 0.4, "min": -1}
    )
    nodes = [
        const("q", graph_type),
        const("after"),
        node("y", "Identity", "q", T={"type": graph_type}),
        node("z", "Identity", "after", T=FLOAT),
    ]
    outputs = run(convert(nodes, [quantised, weight("after", np.float32(7))]))
    np.testing.assert_allclose(outputs["y"], expected, rtol=1e-6)
    assert outputs["z"] == 7
    assert tf.as_dtype(outputs["y"].dtype).as_datatype_enum == DataType.Value(graph_type)


ACTIVATIONS = {
    None: lambda x, alpha: x,
    "Relu": lambda x, alpha: np.maximum(x, 0),
    "Relu6": lambda x, alpha: np.clip(x, 0, 6),
    "Elu": lambda x, alpha: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "Sigmoid": lambda x, alpha: (1 + np.tanh(x / 2)) / 2,
    "LeakyRelu": lambda x, alpha: np.where(x > 0, x, 0.3 * x),
    "Prelu": lambda x, alpha: np.where(x > 0, x, alpha * x),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("first", ["BiasAdd", "NoOp"])
@pytest.mark.parametrize("op", ["_FusedMatMul", "_FusedConv2D", "FusedDepthwiseConv2dNative"])
def test_fused_ops(convert, op, first, activation):
    bias, alpha = floats(2), floats(2)
    if op == "_FusedMatMul":
        x, kernel, attr = floats(3, 4), floats(2, 4), {"transpose_b": {"b": True}}
        linear = x @ kernel.T
    else:
        x, kernel = floats(1, 5, 5, 2), floats(2, 2, 2, 2 if op == "_FusedConv2D" else 1)
        # As old files write them: bytes as numbers, and dilations as [h, w, 1, 1].
        attr = {
            "padding": {"s": list(b"VALID")},
            "strides": {"list": {"i": ["1"] * 4}},
            "dilations": {"list": {"i": ["2", "2", "1", "1"]}},
        }
        formula = "nhwc,co->nhwo" if op == "_FusedConv2D" else "nhwc,co->nhwc"
        linear = sum(
            np.einsum(formula, x[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3], kernel[i, j])
            for i in (0, 1)
            for j in (0, 1)
        )
    extras = ["bias"] * (first == "BiasAdd") + ["alpha"] * (activation == "Prelu")
    steps = {"list": {"s": [text(step) for step in (first, activation) if step]}}
    fused = node(
        "y",
        op,
        "x",
        "kernel",
        *extras,
        T=FLOAT,
        fused_ops=steps,
        num_args={"i": str(len(extras))},
        leakyrelu_alpha={"f": 0.3},
        **attr,
    )
    nodes = [placeholder("x", *x.shape), *map(const, ("kernel", "bias", "alpha")), fused]
    folder = convert(
        nodes, [weight("kernel", kernel), weight("bias", bias), weight("alpha", alpha)]
    )
    expected = ACTIVATIONS[activation](linear + bias * (first == "BiasAdd"), alpha)
    np.testing.assert_allclose(run(folder, x=x)["y"], expected, atol=1e-4)


def test_constants_and_prelu_inside_a_function(convert):
    function = {
        "signature": {
            "name": "body",
            "inputArg": [{"name": "a", **FLOAT}],
            "outputArg": [{"name": "b", **FLOAT}],
        },
        "nodeDef": [
            const("alpha"),
            node("p", "Prelu", "a", "alpha:output:0"),
            node("n", "Neg", "p:output:0", T=FLOAT),
        ],
        "ret": {"b": "n:y:0"},
    }
    types = {"list": {"type": ["DT_FLOAT"]}}
    nodes = [
        placeholder("x", -1),
        node("y", "PartitionedCall", "x", f={"func": {"name": "body"}}, Tin=types, Tout=types),
    ]
    folder = convert(nodes, [weight("body/alpha", np.float32(0.5))], {"function": [function]})
    assert run(folder, x=[-2, 3])["y"].tolist() == [1, -3]


@pytest.mark.parametrize("style", ["shared name", "resource id"])
def test_initializers(convert, style):
    string, whole = {"type": "DT_STRING"}, {"type": "DT_INT64"}
    table = node(
        "table",
        "HashTableV2",
        key_dtype=string,
        value_dtype=whole,
        use_node_name_sharing={"b": True},
    )
    fill = node("fill", "LookupTableImportV2", "table", "keys", "values", Tin=string, Tout=whole)
    initializer, more = [table, const("keys", "DT_STRING"), const("values", "DT_INT64"), fill], {}
    if style == "resource id":
        initializer.append(node("out", "Identity", "table", "^fill", T={"type": "DT_RESOURCE"}))
        table = placeholder("handle", dtype="DT_RESOURCE")
        more = {
            "signature": {"inputs": {"handle:0": {"name": "handle:0", "resourceId": 5}}},
            "initializerSignature": {"outputs": {"out:0": {"name": "out:0", "resourceId": 5}}},
        }
    find = node("y", "LookupTableFindV2", table["name"], "x", "missing", Tin=string, Tout=whole)
    keys = {"name": "keys", "shape": [2], "dtype": "string"}, b"\1\0\0\0a\2\0\0\0bc"
    weights = [keys, weight("values", np.int32([4, 5])), weight("missing", np.int32(-1))]
    nodes = [placeholder("x", -1, dtype="DT_STRING"), table, const("missing", "DT_INT64"), find]
    folder = convert(nodes, weights, modelInitializer={"node": initializer}, **more)
    assert run(folder, x=["bc", "z"])["y"].tolist() == [5, -1]
    assert not saved_model.read(folder).stateful


GRAPH = [
    placeholder("x", -1),
    node("pair", "Unique", "x", T=FLOAT),
    node("index", "Identity", "pair:1", T={"type": "DT_INT32"}),
    node("before", "Neg", "x", T=FLOAT),
    node("square", "Square", "x", "^before", T=FLOAT),
]
DECLARED = {
    "inputs": {"in:0": {"name": "x:0"}},
    "outputs": {"out": {"name": "square:0"}, "pair:1": {"name": "pair:1"}},
}


@pytest.mark.parametrize(
    ("metadata", "options", "inputs", "outputs"),
    [
        ({}, Options(), "x", {"index": [0], "square": [9]}),
        ({"signature": DECLARED}, Options(), "in", {"out": [9], "pair:1": [0]}),
        (
            {
                "signature": {"outputs": {"before": {}}},
                "userDefinedMetadata": {"signature": DECLARED},
            },
            Options(),
            "in",
            {"out": [9], "pair:1": [0]},
        ),
        ({"signature": {"outputs": {"before:0": {}}}}, Options(), "x", {"before": [-3]}),
        (
            {"signature": DECLARED, "userDefinedMetadata": {"structuredOutputKeys": ["z", "a"]}},
            Options(),
            "in",
            {"z": [9], "a": [0]},
        ),
        (
            {"signature": DECLARED},
            Options(outputs=["out", "before:0"]),
            "in",
            {"out": [9], "before": [-3]},
        ),
        (
            {"signature": DECLARED},
            Options(renames=["in:a", "pair:1:out", "out:b"]),
            "a",
            {"b": [9], "out": [0]},
        ),
    ],
)
def test_signatures(convert, metadata, options, inputs, outputs):
    folder = convert(GRAPH, options=options, **metadata)
    assert {name: value.tolist() for name, value in run(folder, **{inputs: [3]}).items()} == outputs
    assert saved_model.read(folder).signatures["serving_default"].method == "predict"


def paths(*names):
    return {"weightsManifest": [{"paths": list(names), "weights": []}]}


@pytest.mark.parametrize(
    ("nodes", "more", "message"),
    [
        (GRAPH, {"format": "layers-model"}, "layers model"),
        (GRAPH, paths("gone.bin"), "'gone.bin' is missing"),
        (GRAPH, paths("../other.bin"), "outside"),
        (
            GRAPH,
            {"weightsManifest": [{"paths": [], "weights": [weight("w", floats(2))[0]]}]},
            "truncated",
        ),
        ([*GRAPH, node("odd", "Invented", "x")], {}, "'odd' uses the op 'Invented'"),
        ([*GRAPH, const("w")], {}, "'w' has no weight"),
        (GRAPH, {"options": Options(outputs=["nope"])}, "'nope'"),
        (GRAPH, {"options": Options(renames=["nope:a"])}, "expected one of the inputs 'x'"),
        (GRAPH, {"options": Options(renames=["index:square"])}, "two outputs the name 'square'"),
    ],
)
def test_refusals_write_nothing(convert, tmp_path, nodes, more, message):
    with pytest.raises(SetupError, match=message):
        convert(nodes, **more)
    assert not (tmp_path / "out").exists()


def test_serve_imports_it(serve, tmp_path):
    assert serve(write_model(tmp_path / "net", GRAPH)).predict([3], "tfs-model-name=net") == [
        {"index": 0, "square": 9}
    ]
