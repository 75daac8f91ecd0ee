"""Translate the settings of one of transformers' image processors into the keys of [image]."""

import math
from typing import Any

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.models.options import image
from sagemaker_tfs.models.options.section import is_number

FILE = "preprocessor_config.json"

Values = dict[str, Any]
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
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
# These are the known processors, each with its defaults for the keys that its file leaves out.
# Any other may have steps of its own, which no key shows.
_DEFAULTS: dict[str, Values] = {
    "beit": {**_CROPS, "size": 256, "resample": 3},
    "bit": {**_CROPS, **_CLIP, "resample": 3},
    "clip": {**_CROPS, **_CLIP, "resample": 3},
    "convnext": {"size": 384, "crop_pct": 0.875},
    "deit": {**_CROPS, "size": 256, "resample": 3},
    "efficientformer": {**_CROPS, **_IMAGENET, "resample": 3},
    "mobilevit": {**_CROPS, "crop_size": 256, "do_flip_channel_order": True},
    "segformer": {**_IMAGENET, "size": 512},
    "vit": {},
}
_BY_MODEL_TYPE = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("swiftformer", "swin", "vit_mae"), "vit"),
    "data2vec-vision": "beit",
    "dinov2": "bit",
    "groupvit": "clip",
}
# To these processors, a size of one number is the shorter side. To the others it is a square.
_SIZED_BY_SHORTER_SIDE = ("bit", "clip", "convnext", "mobilevit")


def image_values(given: Values, model_type: object) -> Values:
    """`model_type`, from config.json, tells the processor of an old file that names none."""
    name = str(
        given.get("image_processor_type") or given.get("feature_extractor_type") or model_type
    )
    kind = _kind(name)
    found = _COMMON | _DEFAULTS[kind] | given
    if name.endswith("Fast"):  # Every fast processor obeys these keys, which a slow one may ignore.
        for key in ("do_center_crop", "do_pad"):
            if found.get(key) and key not in _DEFAULTS[kind]:
                raise _unexpected(key, "false", found)
    values = _sizes(kind, found)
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


def _kind(name: str) -> str:
    kind = name.removesuffix("Fast").removesuffix("ImageProcessor")
    kind = kind.removesuffix("FeatureExtractor").lower()
    if (kind := _BY_MODEL_TYPE.get(kind, kind)) not in _DEFAULTS:
        raise InvalidInput(f"expected the preprocessor of {listed(_DEFAULTS)}, got {quoted(name)}")
    return kind


def _sizes(kind: str, found: Values) -> Values:
    crops = "crop_size" in _DEFAULTS[kind] and found["do_center_crop"]
    if not found["do_resize"]:
        if crops:
            raise _unexpected("do_resize", "true before a crop", found)
        return {}
    size = _size("size", found, is_square=kind not in _SIZED_BY_SHORTER_SIDE)
    if kind == "convnext":
        fraction = found["crop_pct"]
        if isinstance(size, list):
            raise _unexpected("size", "a shortest_edge", found)
        if size >= 384:  # ConvNeXt does not crop at this size or above.
            return {"size": [size, size], "fit": "stretch"}
        if not (is_number(fraction) and 0.01 <= fraction <= 1):
            raise _unexpected("crop_pct", "a fraction", found)
        return {"size": [size, size], "fit": "crop", "resize": int(size / fraction)}
    if crops:
        return {"size": _size("crop_size", found, is_square=True), "fit": "crop", "resize": size}
    if not isinstance(size, list):
        raise _unexpected("size", "a height and width, since no crop follows", found)
    return {"size": size, "fit": "stretch"}


def _size(key: str, found: Values, is_square: bool) -> list[int] | int:
    """Return a height and width, or the length of the shorter side."""
    match found[key]:
        case int(side):
            return [side, side] if is_square else side
        case {"height": int(height), "width": int(width)} | [int(height), int(width)]:
            return [height, width]
        case {"shortest_edge": int(side), **others} if not any(others.values()):
            return side
    raise _unexpected(key, "a height and width, or a shortest_edge", found)


def _unexpected(key: str, wanted: str, found: Values) -> InvalidInput:
    return InvalidInput(f"expected {key} in {FILE} to be {wanted}, got {quoted(found[key])}")
