"""Read all 16 bits of a PNG's samples, or of a grey TIFF's.

Pillow has no mode for 16-bit color, so it keeps only each sample's high byte. Decoding the file
again as if it were little-endian gives the low bytes.
"""

import io

import numpy as np
from PIL import Image, ImageFile, ImageOps

from sagemaker_tfs.tensors.dtypes import Array

WHITE = 65535
DECODING_BYTES = 32  # for each pixel
_LUMA = (0.299, 0.587, 0.114)  # Pillow converts 8-bit color to grey with these weights.


def is_deep(image: ImageFile.ImageFile) -> bool:
    """The image must not be loaded yet, since loading forgets how its samples were stored."""
    if image.format == "TIFF":
        return image.mode in ("I;16", "I;16B")
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def planes(data: bytes, image: ImageFile.ImageFile, channels: int) -> list[Array]:
    """Return the upright image as grey, RGB or RGBA, with one uint16 array for each channel."""
    if image.format == "TIFF":
        samples = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.uint16))
    else:
        samples = _samples(data, str(image.tile[0].args))
    found = list(samples.transpose(2, 0, 1))
    alpha = found.pop() if len(found) in (2, 4) else None
    if channels == 1:
        return found if len(found) == 1 else [_grey(found)]
    colors = found if len(found) == 3 else found * 3
    if channels == 3:
        return colors
    if alpha is None:
        alpha = np.full(samples.shape[:2], WHITE, np.uint16)
        if "transparency" in image.info:  # The file names one color as transparent.
            alpha[(samples == image.info["transparency"]).all(axis=2)] = 0
    return [*colors, alpha]


def rounded(plane: Array) -> Array:
    """Clip too, because a bicubic or Lanczos filter overshoots at an edge."""
    return np.rint(plane).clip(0, WHITE).astype(np.uint16)


def _samples(data: bytes, raw_mode: str) -> Array:
    if raw_mode == "I;16B":
        return np.atleast_3d(_decoded(data, raw_mode)).astype(np.uint16)
    if raw_mode == "LA;16B":  # The four bytes of a pixel fit Pillow's four channels.
        return _decoded(data, "RGBA").view(">u2").astype(np.uint16)
    samples = _decoded(data, raw_mode).astype(np.uint16)
    samples <<= 8
    samples |= _decoded(data, raw_mode.replace(";16B", ";16L"))
    return samples


def _decoded(data: bytes, raw_mode: str) -> Array:
    image = Image.open(io.BytesIO(data), formats=["PNG"])
    image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _grey(colors: list[Array]) -> Array:
    total = np.zeros(colors[0].shape, np.float32)
    for weight, plane in zip(_LUMA, colors, strict=True):
        total += np.float32(weight) * plane
    return rounded(total)
