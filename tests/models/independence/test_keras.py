import keras
import pytest
import tensorflow as tf
import tf_keras

from sagemaker_tfs.models.graphs import Graph
from sagemaker_tfs.models.independence import obstacle
from sagemaker_tfs.protos import tensorflow as protos

VERSIONS = {"keras 2": tf_keras, "keras 3": keras}
SAVERS = {
    "export": lambda model, folder: model.export(folder),
    "saved_model": tf.saved_model.save,
    "save": lambda model, folder: model.save(folder),
}


def joined(library, *branches):
    """Make one model of many branches, since saving is slow."""
    inputs, outputs = [], []
    for shape, dtype, *layers in branches:
        inputs.append(x := library.Input(shape, dtype=dtype))
        for layer in layers:
            x = layer(x)
        outputs.append(library.layers.Flatten()(x))
    return library.Model(inputs, library.layers.Concatenate()(outputs))


def common_layers(library):
    layers = library.layers
    table = [
        layers.Normalization(mean=1.0, variance=2.0),
        layers.Dense(4, "gelu"),
        layers.BatchNormalization(),
        layers.LayerNormalization(),
        layers.Dropout(0.5),
        layers.Reshape((2, 2)),
        layers.Dense(2, "softmax"),
        layers.Conv1D(2, 2, padding="causal", dilation_rate=2),
    ]
    image = [
        layers.Rescaling(0.5),
        layers.ZeroPadding2D(),
        layers.Conv2D(2, 3, strides=2),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.DepthwiseConv2D(2, padding="same"),
        layers.MaxPooling2D(2),
    ]
    any_image = [layers.Conv2DTranspose(2, 2), layers.GlobalAveragePooling2D()]
    return joined(
        library,
        ((3,), "float32", *table),
        ((8, 8, 3), "float32", *image),
        ((None, None, 3), "float32", *any_image),
        ((2,), "string", layers.StringLookup(vocabulary=["a"]), layers.Embedding(2, 2)),
        ((1,), "int64", layers.IntegerLookup(vocabulary=[7]), layers.CategoryEncoding(2)),
        ((1,), "string", layers.Hashing(3), layers.CategoryEncoding(3, output_mode="one_hot")),
    )


def verdict(folder):
    (saved,) = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    return obstacle(Graph(saved.graph_def), saved.signature_def["serving_default"])


@pytest.mark.parametrize(
    ("version", "saver"),
    [("keras 2", "export"), ("keras 2", "save"), ("keras 3", "export"), ("keras 3", "saved_model")],
)
def test_common_layers_are_proved(version, saver, tmp_path):
    SAVERS[saver](common_layers(VERSIONS[version]), str(tmp_path))
    assert verdict(tmp_path) is None


@pytest.mark.parametrize("library", VERSIONS.values(), ids=VERSIONS)
def test_attention_and_recurrence_are_proved(library, tmp_path):
    tokens = library.Input((None,), dtype="int32")
    x = library.layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = library.layers.MultiHeadAttention(2, 2)(x, x)
    outputs = [library.layers.GRU(2)(x), library.layers.GlobalAveragePooling1D()(x)]
    library.Model(tokens, outputs).export(str(tmp_path))
    assert verdict(tmp_path) is None


@pytest.mark.parametrize("library", VERSIONS.values(), ids=VERSIONS)
def test_normalization_in_training_mode_is_not_proved(library, tmp_path):
    x = library.Input((3,))
    library.Model(x, library.layers.BatchNormalization()(x, training=True)).export(str(tmp_path))
    assert "Mean" in verdict(tmp_path)
