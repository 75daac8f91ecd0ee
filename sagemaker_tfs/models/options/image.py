"""[image]: how an image file becomes the numbers that the model was trained on."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.options import Geometry, ImageOptions
from sagemaker_tfs.models.options.section import Section, is_number
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
KEYS = ("layout", "size", "fit", "resize", "resample", "channel_order", "scale", "mean", "std")
_LAYOUTS = ("NHWC", "NCHW", "HWC", "NHW")
_RANGES = {"none": (0, 255), "unit": (0, 1), "symmetric": (-1, 1)}
_LONGEST_SIDE = 16384
_SIDES = f"[height, width] or one number for both, each from 1 to {_LONGEST_SIDE}"
_FLOAT32 = np.finfo(np.float32)


def read(section: Section, signature: Signature) -> ImageOptions:
    spec = signature.only_input("[image]")
    if spec.dtype.kind not in ("float", "int"):
        raise InvalidInput(f"[image] needs an input that takes pixels as numbers, got {spec}")
    scale = _choice(section, "scale", images.IMAGE_SCALES, "none")
    mean, std = _by_channel(section, "mean"), _by_channel(section, "std")
    for key, is_set in (("scale", scale != "none"), ("mean", mean), ("std", std)):
        if is_set and spec.dtype.kind != "float":
            raise section.refusal(key, f"expected a float input, but the model takes {spec}")
    _check_statistics(section, scale, mean, std)
    geometry = _geometry(section, spec)
    is_bgr = _choice(section, "channel_order", ("rgb", "bgr"), "rgb") == "bgr"
    if is_bgr and geometry.channels != 3:
        raise section.refusal("channel_order", f"bgr needs 3 channels, got {geometry.channels}")
    return ImageOptions(
        geometry,
        _size_before_crop(section, geometry),
        not isinstance(section.values.get("resize"), list),
        _choice(section, "resample", FILTERS, "bilinear"),
        is_bgr,
        scale,
        mean,
        std,
    )


def evident_layout(spec: TensorSpec) -> str | None:
    """Return the layout, if the declared shape leaves no doubt of it."""
    match spec.shape:
        case None | (_, -1 | 4, _, -1) | (-1, _, -1):
            return None
    geometry = images.usual_geometry(spec)
    return geometry.axes if geometry else None


def _choice(section: Section, key: str, choices: Collection[str], default: Any) -> Any:
    return section.get(key, f"one of {listed(choices)}", lambda v: v in choices, default)


def _by_channel(section: Section, key: str) -> tuple[float, ...]:
    def is_valid(value: Any) -> bool:
        items = value if type(value) is list and value else [value]
        return all(is_number(item) and abs(item) <= float(_FLOAT32.max) for item in items)

    value = section.get(key, "a number for each channel, or one for all", is_valid, [])
    return tuple(map(float, value if isinstance(value, list) else [value]))


def _check_statistics(
    section: Section, scale: str, mean: tuple[float, ...], std: tuple[float, ...]
) -> None:
    """Refuse statistics of another scale, with which the model would silently answer wrongly."""
    if any(value < float(_FLOAT32.tiny) for value in std):
        raise section.refusal("std", f"expected numbers above 0, got {list(std)}")
    low, high = _RANGES[scale]
    if not all(low <= value <= high for value in mean):
        raise section.refusal(
            "mean", f"scale {scale!r} gives pixels from {low} to {high}, got {list(mean)}"
        )
    if "scale" not in section.values and any(0 < value < 1 for value in (*mean, *std)):
        raise section.refusal(
            "scale",
            'mean and std look meant for pixels from 0 to 1, so expected scale = "unit"; '
            'write "none" if they are for 0 to 255',
        )


def _geometry(section: Section, spec: TensorSpec) -> Geometry:
    axes = _choice(section, "layout", _LAYOUTS, evident_layout(spec))
    if axes is None:
        raise section.refusal(
            "layout",
            f"the input {spec} does not show which dimension holds the channels, so expected "
            f"one of {listed(_LAYOUTS)}; Keras uses 'NHWC', and Hugging Face 'NCHW'",
        )
    shape = (-1,) * len(axes) if spec.shape is None else spec.shape
    sizes = dict(zip(axes, shape, strict=False))
    channels = sizes.get("C", 1)
    if len(shape) != len(axes) or channels not in (-1, *images.MODES):
        raise section.refusal(
            "layout", f"expected {axes} with 1, 3 or 4 channels, but the model takes {spec}"
        )
    for key in ("mean", "std"):
        if isinstance(values := section.values.get(key), list):
            if channels == -1 and len(values) in images.MODES:
                channels = len(values)
            if len(values) != channels:
                raise section.refusal(
                    key,
                    f"expected a number for each of the {_or_rgb(channels)} channels of {spec}, "
                    f"got {len(values)}",
                )
    declared = sizes["H"], sizes["W"]
    height, width = size = _sides(section, "size") or declared
    if any(fixed not in (-1, side) for fixed, side in zip(declared, size, strict=True)):
        raise section.refusal(
            "size", f"the input {spec} fixes it at {list(declared)}, got {list(size)}"
        )
    return Geometry(axes, height, width, _or_rgb(channels))


def _or_rgb(channels: int) -> int:
    return 3 if channels == -1 else channels


def _size_before_crop(section: Section, geometry: Geometry) -> tuple[int, int] | None:
    size, resize = (geometry.height, geometry.width), _sides(section, "resize")
    if _choice(section, "fit", ("crop", "stretch"), "stretch") == "stretch":
        if resize:
            raise section.refusal("resize", 'it is the size before a crop, so needs fit = "crop"')
        return None
    if -1 in size:
        raise section.refusal("fit", "a crop needs `size`, since the signature leaves it free")
    if resize and (resize[0] < size[0] or resize[1] < size[1]):
        raise section.refusal(
            "resize", f"expected at least the crop's size {list(size)}, got {list(resize)}"
        )
    return resize or size


def _sides(section: Section, key: str) -> tuple[int, int] | None:
    def pair(value: Any) -> list[Any]:
        return value if type(value) is list else [value, value]

    def is_valid(value: Any) -> bool:
        sides = pair(value)
        return len(sides) == 2 and all(type(s) is int and 0 < s <= _LONGEST_SIDE for s in sides)

    height, width = pair(section.get(key, _SIDES, is_valid, None))
    return None if height is None else (height, width)
