"""Draft the serving.toml that the files of a Hugging Face export imply."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats.options import ModelOptions
from sagemaker_tfs.models.options import classes, image
from sagemaker_tfs.models.options.section import Section, is_number
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_PIXELS, _LOGITS = "pixel_values", "logits"
_TOP_K = 5  # as in transformers' pipeline for images

_Values = dict[str, Any]
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_COMMON = {
    "do_resize": True,
    "size": 224,
    "resample": 2,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
# The preprocessors of transformers' TensorFlow classifiers, with what each assumes of a key that
# its file leaves out. Others have steps of their own, which no key shows.
_DEFAULTS: dict[str, _Values] = {
    "beit": {**_CROPS, "size": 256, "resample": 3},
    "convnext": {"size": 384, "crop_pct": 0.875},
    "deit": {**_CROPS, "size": 256, "resample": 3},
    "efficientformer": {**_CROPS, **_IMAGENET, "resample": 3},
    "mobilevit": {**_CROPS, "crop_size": 256, "do_flip_channel_order": True},
    "segformer": {**_IMAGENET, "size": 512},
    "vit": {},
}
_BY_MODEL_TYPE = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("swiftformer", "swin"), "vit"),
    "data2vec-vision": "beit",
}


class Draft(NamedTuple):
    text: str | None  # None if the model is no such export, or its files imply nothing
    warnings: list[str]


def draft(folder: Path, root: Path, signature: Signature) -> Draft:
    """Look in a model's folder, then above it as far as `root`."""
    pixels = _pixel_input(signature)
    places = [place for place in (folder, *folder.parents) if place.is_relative_to(root)]

    def load(name: str) -> _Values | None:
        path = next((place / name for place in places if os.path.isfile(place / name)), None)
        return _load(path) if path else None

    def image_values() -> _Values | None:
        if pixels is None:
            return None
        preprocessor, config = load(PREPROCESSOR), load(CONFIG) or {}
        if preprocessor is None and "model_type" in config:
            raise InvalidInput(f"found no {PREPROCESSOR}; save the image processor there too")
        return preprocessor and _image(preprocessor, config, pixels)

    def class_values() -> _Values | None:
        config = load(CONFIG) if _LOGITS in signature.outputs else None
        return _classes(config) if config and "id2label" in config else None

    sections, warnings = {}, []
    steps: tuple[tuple[str, Callable[[], _Values | None], Any], ...] = (
        ("image", image_values, image.read),
        ("classes", class_values, classes.read),
    )
    for name, find, check in steps:
        try:
            if values := find():
                check(Section(name, values, folder), signature)
                sections[name] = values
        except InvalidInput as error:
            warnings.append(f"cannot tell [{name}] from its Hugging Face files: {error}")
    return Draft(tomli_w.dumps(sections) or None, warnings)


def unused_preprocessor(
    folder: Path, signature: Signature, options: ModelOptions | None
) -> Path | None:
    """Return the export's preprocessor, if no [image] section does its work."""
    if _pixel_input(signature) is None or (options and options.image.geometry):
        return None
    return next(filter(os.path.isfile, (folder / PREPROCESSOR, folder.parent / PREPROCESSOR)), None)


def _pixel_input(signature: Signature) -> TensorSpec | None:
    """Not every export keeps the input's name: ResNet's calls it `inputs`."""
    match list(signature.inputs.values()):
        case [spec] if spec.dtype.kind == "float":
            is_channels_first = len(shape := spec.shape or ()) == 4 and shape[1] in (-1, 1, 3)
            return spec if spec.name == _PIXELS or is_channels_first else None
    return None


def _load(path: Path) -> _Values:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot read {path.name}: {error}") from None
    if not isinstance(found, dict):
        raise InvalidInput(f"expected an object in {path.name}, got {quoted(found)}")
    return {key: value for key, value in found.items() if value is not None}


def _image(given: _Values, config: _Values, pixels: TensorSpec) -> _Values:
    kind = _kind(given, config)
    found = _COMMON | _DEFAULTS[kind] | given
    values: _Values = {} if image.evident_layout(pixels) else {"layout": "NCHW"}
    values |= _sizes(kind, found)
    if found["do_resize"]:
        if found["resample"] not in range(len(image.FILTERS)):
            raise _unexpected("resample", "one of Pillow's filters", found)
        values["resample"] = image.FILTERS[int(found["resample"])]
    if kind == "mobilevit" and found["do_flip_channel_order"]:
        values["channel_order"] = "bgr"
    factor = found["rescale_factor"]
    if found["do_rescale"] and not (is_number(factor) and math.isclose(factor, 1 / 255)):
        raise _unexpected("rescale_factor", "1/255", found)
    values["scale"] = "unit" if found["do_rescale"] else "none"
    if found["do_normalize"] and kind != "mobilevit":
        values |= {"mean": found["image_mean"], "std": found["image_std"]}
    return values


def _kind(given: _Values, config: _Values) -> str:
    name = str(
        given.get("image_processor_type")
        or given.get("feature_extractor_type")
        or config.get("model_type")
    )
    kind = name.removesuffix("Fast").removesuffix("ImageProcessor")
    kind = kind.removesuffix("FeatureExtractor").lower()
    if (kind := _BY_MODEL_TYPE.get(kind, kind)) not in _DEFAULTS:
        raise InvalidInput(f"expected the preprocessor of {listed(_DEFAULTS)}, got {quoted(name)}")
    return kind


def _sizes(kind: str, found: _Values) -> _Values:
    crops = "crop_size" in _DEFAULTS[kind] and found["do_center_crop"]
    if not found["do_resize"]:
        if crops:
            raise _unexpected("do_resize", "true before a crop", found)
        return {}
    size = _size("size", found, is_square=kind not in ("convnext", "mobilevit"))
    if kind == "convnext":
        fraction = found["crop_pct"]
        if isinstance(size, list):
            raise _unexpected("size", "a shortest_edge", found)
        if size >= 384:  # from here on, it does not crop
            return {"size": [size, size], "fit": "stretch"}
        if not (is_number(fraction) and 0.01 <= fraction <= 1):
            raise _unexpected("crop_pct", "a fraction", found)
        return {"size": [size, size], "fit": "crop", "resize": int(size / fraction)}
    if crops:
        return {"size": _size("crop_size", found, is_square=True), "fit": "crop", "resize": size}
    if not isinstance(size, list):
        raise _unexpected("size", "a height and width, since no crop follows", found)
    return {"size": size, "fit": "stretch"}


def _size(key: str, found: _Values, is_square: bool) -> list[int] | int:
    """Return a height and width, or the length of the shorter side."""
    match found[key]:
        case int(side):
            return [side, side] if is_square else side
        case {"height": int(height), "width": int(width)}:
            return [height, width]
        case {"shortest_edge": int(side), **others} if not any(others.values()):
            return side
    raise _unexpected(key, "a height and width, or a shortest_edge", found)


def _unexpected(key: str, wanted: str, found: _Values) -> InvalidInput:
    return InvalidInput(
        f"expected {key} in {PREPROCESSOR} to be {wanted}, got {quoted(found[key])}"
    )


def _classes(config: _Values) -> _Values | None:
    labels, problem = config["id2label"], config.get("problem_type")
    if not isinstance(labels, dict) or labels.keys() != set(map(str, range(len(labels)))):
        raise InvalidInput(f"expected id2label to count up from 0, got {quoted(labels)}")
    if problem == "regression" or len(labels) == 1:
        return None
    # JSON can spell half of a surrogate pair, and TOML cannot.
    names = [str(labels[str(i)]).encode(errors="replace").decode() for i in range(len(labels))]
    return {
        "output": _LOGITS,
        "softmax": problem != "multi_label_classification",
        "top_k": min(_TOP_K, len(names)),
        "names": names,
    }
