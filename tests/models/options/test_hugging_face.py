import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.options import NO_OPTIONS
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import hugging_face
from tests.support.options import read_options
from tests.support.samples import image_file, signature
from tests.support.servers import write

LABELS = {"id2label": {"1": "b", "0": "a"}}
VIT = json.dumps({"image_processor_type": "ViTImageProcessor", "size": 8})
PREPARED, RAW = ((1, 3, 8, 8), -0.6), ((1, 3, 4, 6), 51)
HALVES = {"scale": "unit", "mean": 0.5, "std": 0.5}


def exported(shape=(-1, 3, -1, -1), gives=(-1, -1)):
    outputs = signature(logits=("float32", gives)).inputs
    return replace(signature(inputs=("float32", shape)), outputs=outputs)


def answer(version, root, described=None, text=None, scale=None):
    """Return the pixels that the model in `version` gets for a 6 x 4 image of the grey 51."""
    described = described or exported()
    model = Model("m", version.parent, {1: version}, root=root)
    found = hugging_face.preprocessing(model, version, text, {"serving_default": described})
    options = hugging_face.with_preprocessor(read_options(text, described), found) or NO_OPTIONS
    body = Body(image_file(Image.new("L", (6, 4), 51)), image_scale=scale, options=options)
    (pixels,) = images.decode(body, described).arrays.values()
    return pixels.shape, pytest.approx(np.unique(pixels).item())


def drafted(root, preprocessor=None, config=LABELS, described=None):
    described = described or exported()
    for name, content in (("preprocessor_config.json", preprocessor), ("config.json", config)):
        if content is not None:
            write(root / name, content if isinstance(content, str) else json.dumps(content))
    text, warnings = hugging_face.draft(root / "saved_model", root, described)
    read_options(text, described)
    return tomllib.loads(text or ""), " ".join(warnings)


@pytest.mark.parametrize(
    ("preprocessor", "expected"),
    [
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "resample": 3},
            {"size": [224, 224], "fit": "crop", "resize": 256, "resample": "bicubic", **HALVES},
        ),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}},
            {"size": [384, 384], "fit": "stretch", "resample": "bilinear", **HALVES},
        ),
        (
            {"size": {"height": 8, "width": 9}, "do_normalize": False, "do_rescale": False},
            {"size": [8, 9], "fit": "stretch", "resample": "bilinear", "scale": "none"},
        ),
        (
            {"image_processor_type": "DeiTImageProcessorFast", "resample": 0},
            {"size": [224, 224], "fit": "crop", "resize": [256, 256], "resample": "nearest"}
            | HALVES,
        ),
        (
            {"image_processor_type": "MobileViTImageProcessor", "size": 288},
            {"size": [256, 256], "fit": "crop", "resize": 288, "resample": "bilinear"}
            | {"channel_order": "bgr", "scale": "unit"},
        ),
        (
            {"image_processor_type": "BitImageProcessor", "size": 256, "image_mean": 0.5},
            {"size": [224, 224], "fit": "crop", "resize": 256, "resample": "bicubic"}
            | {**HALVES, "std": [0.26862954, 0.26130258, 0.27577711]},
        ),
    ],
)
def test_preprocessors(tmp_path, preprocessor, expected):
    sections, warnings = drafted(tmp_path, preprocessor, {"model_type": "swin"})
    assert (sections, warnings) == ({"image": expected}, "")


def test_the_layout_is_stated_where_the_signature_hides_it(tmp_path):
    preprocessor = {"image_processor_type": "ViTImageProcessor"}
    sections, _ = drafted(tmp_path, preprocessor, described=exported((-1, -1, -1, -1)))
    assert sections["image"]["layout"] == "NCHW"
    assert sections["classes"] == {
        "output": "logits",
        "softmax": True,
        "top_k": 2,
        "names": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("preprocessor", "message"),
    [
        (None, "has no preprocessor_config.json"),
        ("{", "cannot read preprocessor_config.json"),
        ("[]", "expected an object"),
        (
            {"image_processor_type": "EfficientNetImageProcessor"},
            "got 'EfficientNetImageProcessor'",
        ),
        ({"image_processor_type": "ViTImageProcessorFast", "do_center_crop": True}, "to be false"),
        ({"rescale_factor": 1 / 127.5}, "to be 1/255"),
        ({"resample": "cubic"}, "one of Pillow's filters"),
        ({"size": {"shortest_edge": 224, "longest_edge": 400}}, "expected size"),
        ({"size": 384}, r"fixes it at \[224, 224\]"),
        ({"image_std": [1, 0, 1]}, "above 0"),
    ],
)
def test_what_cannot_be_matched_refuses_image_files(tmp_path, preprocessor, message):
    config, described = {"model_type": "vit", **LABELS}, exported((-1, 3, 224, 224))
    assert list(drafted(tmp_path, preprocessor, config, described)[0]) == ["classes"]
    version = tmp_path / "saved_model/1"
    for text, scale in (None, None), (None, "unit"), ("image.layout = 'NCHW'", None):
        with pytest.raises(InvalidInput, match=f"{message}.*section of serving.toml"):
            answer(version, tmp_path, described, text, scale)
    assert answer(version, tmp_path, described, "image.scale = 'unit'") == ((1, 3, 224, 224), 0.2)


def test_other_tasks(tmp_path):
    several = {**LABELS, "problem_type": "multi_label_classification"}
    assert drafted(tmp_path, config=several)[0]["classes"]["softmax"] is False
    assert drafted(tmp_path, config={"id2label": {"0": "age"}}) == ({}, "")
    assert "count up from 0" in drafted(tmp_path, config={"id2label": {"0": "a", "2": "c"}})[1]
    assert "[rows, classes]" in drafted(tmp_path, described=exported(gives=(-1, -1, 2)))[1]


@pytest.mark.parametrize(
    ("place", "version", "root", "expected"),
    [
        ("a/saved_model/1", "a/saved_model/1", "a", PREPARED),
        ("a/saved_model", "a/saved_model/1", "a", PREPARED),
        ("a", "a/saved_model/1", "a/saved_model/1", PREPARED),
        ("a", "a/export/Servo/1", "a/export/Servo", PREPARED),
        ("a", "a/renamed/1", "a/renamed", PREPARED),
        ("a", "a/b/c/d/1", "a", PREPARED),
        ("a", "a/b/c/1", "a/b", RAW),
        ("a/other", "a/saved_model/1", "a", RAW),
    ],
)
def test_where_the_file_is_found(tmp_path, place, version, root, expected):
    write(tmp_path / place / "preprocessor_config.json", VIT)
    assert answer(tmp_path / version, tmp_path / root) == expected


def test_the_nearest_file_wins(tmp_path):
    write(tmp_path / "preprocessor_config.json", "{}")
    write(tmp_path / "m/2/preprocessor_config.json", VIT)
    assert answer(tmp_path / "m/2", tmp_path) == PREPARED


@pytest.mark.parametrize(
    ("text", "scale", "expected"),
    [
        ("image.scale = 'none'", None, RAW),
        ("image.mean = 50", None, ((1, 3, 4, 6), 1)),
        ("image.size = 5", None, ((1, 3, 5, 5), -0.6)),
        ("image.resample = 'box'", None, PREPARED),
        ("classes.top_k = 1", None, PREPARED),
        (None, "symmetric", PREPARED),
    ],
)
def test_overrides(tmp_path, text, scale, expected):
    write(tmp_path / "preprocessor_config.json", VIT)
    assert answer(tmp_path / "saved_model/1", tmp_path, text=text, scale=scale) == expected


@pytest.mark.parametrize("shape", [None, (-1, -1, -1, -1), (-1, 3, 8, 8), (-1, 8, 8, 3)])
def test_pixel_values_need_the_file_or_a_scale(tmp_path, shape):
    described, version = signature(pixel_values=("float32", shape)), tmp_path / "saved_model/1"
    with pytest.raises(InvalidInput, match=r"no preprocessor_config\.json applies"):
        answer(version, tmp_path, described)
    assert answer(version, tmp_path, described, scale="unit")[1] == 0.2
    write(tmp_path / "preprocessor_config.json", VIT)
    expected = (1, 8, 8, 3) if shape == (-1, 8, 8, 3) else (1, 3, 8, 8)
    assert answer(version, tmp_path, described) == (expected, -0.6)


def test_inputs_that_transformers_does_not_export(tmp_path):
    write(tmp_path / "preprocessor_config.json", VIT)
    floats, octets = (signature(x=(dtype, (-1, -1, -1, 3))) for dtype in ("float32", "uint8"))
    assert answer(tmp_path / "neighbor/1", tmp_path, floats) == ((1, 4, 6, 3), 51)
    assert answer(tmp_path / "saved_model/1", tmp_path, octets) == ((1, 4, 6, 3), 51)
    with pytest.raises(InvalidInput, match="the graph may already do"):
        answer(tmp_path / "saved_model/1", tmp_path, floats)


@pytest.mark.parametrize("text", ["{", '{"threshold": 1}'])
def test_the_config_of_another_program_changes_nothing(tmp_path, text):
    write(tmp_path / "config.json", text)
    assert answer(tmp_path / "saved_model/1", tmp_path) == RAW


@given(names=st.lists(st.text() | st.text("\"\\'\n\r\0\x7f\u2028#]"), min_size=2, max_size=12))
def test_any_label_survives(tmp_path, names):
    config = {"id2label": dict(enumerate([*names, "half \ud800"]))}
    assert drafted(tmp_path, config=config)[0]["classes"]["names"] == [*names, "half ?"]
