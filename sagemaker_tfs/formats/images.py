"""Image files to pixel tensors, shaped by the signature and by [image] of serving.toml."""

import io
import struct

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from sagemaker_tfs.budget import UNMETERED, Meter, Scratch
from sagemaker_tfs.errors import InvalidInput, TooLarge, quoted
from sagemaker_tfs.formats import blobs
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.options import Geometry, ImageOptions
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Image.MAX_IMAGE_PIXELS = None  # our own limit applies instead
IMAGE_SCALES = ("none", "unit", "symmetric")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP")
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)
# For each pixel. Pillow holds one in four bytes, and converts by copying.
_USUAL_DECODING_BYTES, _DECODING_BYTES = 10, {"WEBP": 20}
_LINE_BYTES = 64  # for each row or column: pointers to it, and the weights that resize it


def decode(body: Body, signature: Signature) -> Inputs:
    spec, options = signature.only_input("an image"), body.options.image
    if spec.dtype.kind == "string":
        inputs = blobs.as_strings([body.data], signature, "an image")
    else:
        pixels = to_pixels([body.data], spec, body.image_scale, body.limits, options, body.meter)
        geometry = options.geometry or usual_geometry(spec)
        inputs = Inputs(
            {spec.name: pixels}, is_one_record=bool(geometry and geometry.axes == "HWC")
        )
    if inputs.is_one_record:
        inputs.form = "rows"
    return inputs


def takes_pixels(spec: TensorSpec, options: ImageOptions) -> bool:
    return bool(options.geometry or usual_geometry(spec))


def to_pixels(
    files: list[bytes],
    spec: TensorSpec,
    scale: str | None,
    limits: Limits,
    options: ImageOptions,
    meter: Meter = UNMETERED,
) -> Array:
    """`scale` is the request's choice, if it made one."""
    geometry = options.geometry or usual_geometry(spec)
    if geometry is None:
        raise InvalidInput(
            "an image needs a string input, or numbers shaped [batch, height, width, channels] "
            f"with 1, 3 or 4 channels; the model takes {spec}"
        )
    if not files or (len(files) > 1 and "N" not in geometry.axes):
        raise InvalidInput(f"input {spec} expects one image, got {len(files)}")
    is_scaled = (scale or options.scale) != "none" or options.mean or options.std
    copies = 2 + 3 * 4 * bool(is_scaled)  # in bytes: each image, their stack, and floats
    pixels: list[Array] = []
    for data in files:
        meter.check()
        pixels.append(_pixels(data, geometry, options, limits, meter))
        if pixels[-1].shape != pixels[0].shape:
            raise InvalidInput(
                f"expected every image to have the first one's shape {list(pixels[0].shape)}, "
                f"got {list(pixels[-1].shape)}"
            )
        shape = (len(files), *pixels[0].shape)
        dtypes.element_count(f"input {spec.name!r}", shape, limits.tensor_elements)
        meter.charge(pixels[-1].size * copies, f"input {spec.name!r}")
    batch = np.stack(pixels)
    if options.is_bgr:
        batch = batch[..., ::-1]
    batch = _scaled(batch, spec, scale or options.scale, options)
    if geometry.axes == "NCHW":
        batch = batch.transpose(0, 3, 1, 2)
    elif geometry.axes != "NHWC":
        batch = batch[..., 0] if geometry.axes == "NHW" else batch[0]
    return cast(batch, spec, meter)


def usual_geometry(spec: TensorSpec) -> Geometry | None:
    """Read the shape by TensorFlow's convention: where it leaves a doubt, RGB comes last."""
    if spec.dtype.kind not in ("float", "int"):
        return None
    match spec.shape:
        case None:
            return Geometry("NHWC", -1, -1, 3)
        case (_, 1 | 3 as channels, height, width) if width not in MODES:
            return Geometry("NCHW", height, width, channels)
        case (_, height, width, -1 | 1 | 3 | 4 as channels):
            return Geometry("NHWC", height, width, channels if channels > 0 else 3)
        case (height, width, 1 | 3 as channels):
            return Geometry("HWC", height, width, channels)
        case (-1 | 1, height, width):
            return Geometry("NHW", height, width, 1)
    return None


def _pixels(
    data: bytes, geometry: Geometry, options: ImageOptions, limits: Limits, meter: Meter
) -> Array:
    with Scratch(meter) as scratch:
        image = _open(data, MODES[geometry.channels], limits, scratch)
        return np.atleast_3d(np.asarray(_fitted(image, geometry, options, limits, scratch)))


def _open(data: bytes, mode: str, limits: Limits, meter: Meter) -> Image.Image:
    if data.startswith(b"\x89PNG"):
        notes = data.count(b"zTXt") + data.count(b"iTXt")
        size = min(notes * PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
        meter.charge(size, "the image's compressed text")
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.image_pixels:
            raise TooLarge(
                f"the image is {image.width} x {image.height}, over the limit of "
                f"{limits.image_pixels} pixels (SAGEMAKER_TFS_MAX_IMAGE_PIXELS)"
            )
        each = _DECODING_BYTES.get(image.format or "", _USUAL_DECODING_BYTES)
        size = image.width * image.height * each + max(image.size) * _LINE_BYTES
        meter.charge(size, f"an image of {image.width} x {image.height}")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow's conversion clips 16-bit grey instead of scaling
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode == "P":
            image = image.convert("RGBA")
        return image.convert(mode)
    except UnidentifiedImageError:
        raise InvalidInput(f"expected a JPEG or PNG image, got {quoted(data)}") from None
    except _UNREADABLE as error:
        raise InvalidInput(f"expected a whole image, got a damaged one: {error}") from None


def _fitted(
    image: Image.Image, geometry: Geometry, options: ImageOptions, limits: Limits, meter: Meter
) -> Image.Image:
    resample = Image.Resampling[options.resample.upper()]
    width = geometry.width if geometry.width > 0 else image.width
    height = geometry.height if geometry.height > 0 else image.height
    if options.resize is None:
        return _resized(image, width, height, resample, meter)
    high, wide = options.resize
    if options.keeps_proportions:  # rounded down, as Hugging Face and torchvision do
        high, wide = (
            max(high, wide * image.height // image.width),
            max(wide, high * image.width // image.height),
        )
    if wide * high > limits.image_pixels:  # a thin image grows a great deal
        raise TooLarge(
            f"the image is {image.width} x {image.height}, and would be {wide} x {high} before its "
            f"crop, over the limit of {limits.image_pixels} pixels (SAGEMAKER_TFS_MAX_IMAGE_PIXELS)"
        )
    left, top = (wide - width) // 2, (high - height) // 2
    return _resized(image, wide, high, resample, meter).crop(
        (left, top, left + width, top + height)
    )


def _resized(
    image: Image.Image, width: int, height: int, resample: Image.Resampling, meter: Meter
) -> Image.Image:
    # The width changes first, so a tall, thin image grows a great deal on the way.
    between = width * image.height if width != image.width else 0
    meter.charge(4 * (between + 2 * width * height), f"resizing the image to {width} x {height}")
    return image.resize((width, height), resample)


def _scaled(batch: Array, spec: TensorSpec, scale: str, options: ImageOptions) -> Array:
    if scale != options.scale and (options.mean or options.std):
        raise InvalidInput(
            f"the mean and std of serving.toml are for the image scale {options.scale}, so "
            f"expected that scale or no choice of one, got {scale}"
        )
    if scale != "none":
        if spec.dtype.kind != "float":
            raise InvalidInput(f"image scale {scale} needs a float input; the model takes {spec}")
        batch = batch / np.float32(255)
    if scale == "symmetric":
        batch = batch * 2 - 1
    if options.mean:
        batch = batch - np.array(options.mean, np.float32)
    if options.std:
        batch = batch / np.array(options.std, np.float32)
    return batch
