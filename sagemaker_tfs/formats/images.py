"""Image files to pixel tensors, shaped by the signature and by [image] of serving.toml."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageFile, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from sagemaker_tfs.budget import COPIES, UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, TooLarge, quoted
from sagemaker_tfs.formats import blobs, deep_png
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.options import Geometry, ImageOptions
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.casting import cast
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

Image.MAX_IMAGE_PIXELS = None  # SAGEMAKER_TFS_MAX_IMAGE_PIXELS applies instead.
IMAGE_SCALES = ("none", "unit", "symmetric")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
HUGGING_FACE_INPUT = "pixel_values"
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)
# Decoding takes this many bytes for each pixel: Pillow holds a pixel in four, and makes copies.
_USUAL_DECODING_BYTES, _DECODING_BYTES = 10, {"WEBP": 20}
# Each row or column also takes pointers, and the weights that resize it.
_LINE_BYTES = 64
_LARGEST_12_BIT = 4095


def decode(body: Body, signature: Signature) -> Inputs:
    spec, options = signature.only_input("an image"), body.options.image
    if spec.dtype.kind == "string":
        inputs = blobs.as_strings([body.data], signature, "an image")
    else:
        pixels = to_pixels([body.data], spec, body.image_scale, body.limits, options, body.meter)
        inputs = Inputs({spec.name: pixels}, is_one_record=lacks_batch(spec, options))
    if inputs.is_one_record:
        inputs.form = "rows"
    return inputs


def takes_pixels(spec: TensorSpec, options: ImageOptions) -> bool:
    return bool(options.geometry or usual_geometry(spec))


def is_image_input(spec: TensorSpec, options: ImageOptions) -> bool:
    """Any tensor of three dimensions could hold an image, but most such are sequences."""
    shape = spec.shape or ()
    is_likely = len(shape) == 4 or (len(shape) == 3 and shape[0] > 1)
    return bool(options.geometry or (is_likely and usual_geometry(spec)))


def lacks_batch(spec: TensorSpec, options: ImageOptions) -> bool:
    geometry = options.geometry or usual_geometry(spec)
    return bool(geometry and geometry.axes == "HWC")


def refusal(spec: TensorSpec, options: ImageOptions, scale: str | None = None) -> str | None:
    """Say why image files cannot be prepared for this input, if they cannot."""
    cause = options.refusal
    is_from_hugging_face = spec.name == HUGGING_FACE_INPUT and spec.dtype.kind == "float"
    if is_from_hugging_face and not (cause or options.geometry or scale):
        cause = (
            f"no preprocessor_config.json applies to its input {spec.name!r}. That file belongs "
            "in the model's folder, and describes a default signature with one input"
        )
    if not cause:
        return None
    return (
        f"image files are refused, because this Hugging Face model's preprocessing is not known: "
        f"{cause}. Describe it in an [image] section of serving.toml that sets `scale`, or send "
        "prepared pixels as numbers"
    )


def to_pixels(
    files: list[bytes],
    spec: TensorSpec,
    scale: str | None,
    limits: Limits,
    options: ImageOptions,
    meter: Meter = UNMETERED,
) -> Array:
    """Decode image files as one batch. `scale` is the request's choice, if it made one."""
    if reason := refusal(spec, options, scale):
        raise InvalidInput(reason)
    geometry = options.geometry or usual_geometry(spec)
    if geometry is None:
        raise InvalidInput(
            "an image needs a string input, or numbers shaped [batch, height, width, channels] "
            f"with 1, 3 or 4 channels; the model takes {spec}"
        )
    if not files or (len(files) > 1 and "N" not in geometry.axes):
        raise InvalidInput(f"input {spec} expects one image, got {len(files)}")
    scale = _checked_scale(scale, spec, options)
    pixels: list[Array] = []
    peak = _Peak(meter)
    for data in files:
        peak.begin_image()
        pixels.append(_pixels(data, spec, geometry, scale, options, limits, peak))
        if pixels[-1].shape != pixels[0].shape:
            raise InvalidInput(
                f"expected every image to have the first one's shape {list(pixels[0].shape)}, "
                f"got {list(pixels[-1].shape)}"
            )
        shape = (len(files), *pixels[0].shape)
        dtypes.element_count(f"input {spec.name!r}", shape, limits.tensor_elements)
        each = COPIES * max(pixels[-1].itemsize, spec.dtype.numpy.itemsize)
        meter.charge(pixels[-1].size * each, f"input {spec.name!r}")
    batch = np.stack(pixels)
    if options.is_bgr:
        batch = batch[..., ::-1]
    batch = _scaled(batch, [np.iinfo(image.dtype).max for image in pixels], scale, options)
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


def _checked_scale(requested: str | None, spec: TensorSpec, options: ImageOptions) -> str:
    scale = requested or options.scale
    is_symmetric = options.scale == "unit" and set(options.mean) == set(options.std) == {0.5}
    if scale == "symmetric" and is_symmetric:  # The statistics already give that range.
        return options.scale
    if scale != options.scale and (options.mean or options.std):
        raise InvalidInput(
            f"the model's mean and std are for the image scale {options.scale}, so "
            f"expected that scale or no choice of one, got {scale}"
        )
    if scale != "none" and spec.dtype.kind != "float":
        raise InvalidInput(f"image scale {scale} needs a float input; the model takes {spec}")
    return scale


class _Peak:
    """Images are decoded one at a time, so only the one that takes the most is charged for."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._size, self._most = meter, 0, 0

    def begin_image(self) -> None:
        self._meter.check()
        self._size = 0

    def charge(self, size: int, what: str) -> None:
        self._size += size
        if self._size > self._most:
            self._meter.charge(self._size - self._most, what)
            self._most = self._size


def _pixels(
    data: bytes,
    spec: TensorSpec,
    geometry: Geometry,
    scale: str,
    options: ImageOptions,
    limits: Limits,
    peak: _Peak,
) -> Array:
    """Return one image as [height, width, channels] of uint8, or of uint16 if it keeps 16 bits."""
    image = _open(data, limits, peak)
    if not deep_png.is_deep(image):
        converted = _converted(image, data, MODES[geometry.channels])
        image.close()
        return np.atleast_3d(np.asarray(_fitted(converted, geometry, options, limits, peak)))
    with _reading(data):
        planes = deep_png.planes(data, image, geometry.channels)
    fitted = []
    for plane in planes:  # Pillow resizes more than 8 bits only as one channel of floats.
        floats = Image.fromarray(plane.astype(np.float32))
        floats = _fitted(floats, geometry, options, limits, peak)
        peak.charge(8 * floats.width * floats.height, "rounding a 16-bit image")
        fitted.append(deep_png.rounded(np.asarray(floats)))
    pixels: Array = np.stack(fitted, axis=2)
    if not _takes_8_bits(spec, scale, options):
        return pixels
    # Scanners and depth cameras store 12 bits or fewer in such a file, which would turn black.
    if 0 < (brightest := max(int(plane.max()) for plane in planes[:3])) <= _LARGEST_12_BIT:
        raise InvalidInput(
            f"input {spec} takes pixels from 0 to 255, so expected an 8-bit image or one that "
            f"uses all 16 bits, got a 16-bit {image.format} whose largest value is {brightest}; "
            "convert it to 8 bits as the model's training images were"
        )
    return (pixels >> 8).astype(np.uint8)


def _takes_8_bits(spec: TensorSpec, scale: str, options: ImageOptions) -> bool:
    """Say whether the input's type, or the statistics of unscaled pixels, show a range of 255."""
    statistics = (*options.mean, *options.std)
    if scale == "none" and statistics:
        return max(statistics) <= 255
    return spec.dtype.name == "uint8"


def _open(data: bytes, limits: Limits, peak: _Peak) -> ImageFile.ImageFile:
    """Read only the header, and charge for decoding the rest."""
    if data.startswith(b"\x89PNG"):
        notes = data.count(b"zTXt") + data.count(b"iTXt")
        size = min(notes * PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
        peak.charge(size, "the image's compressed text")
    with _reading(data):
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > limits.image_pixels:
        raise TooLarge(
            f"the image is {image.width} x {image.height}, over the limit of "
            f"{limits.image_pixels} pixels (SAGEMAKER_TFS_MAX_IMAGE_PIXELS)"
        )
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _check_tiff(image, data)
    each = _DECODING_BYTES.get(image.format or "", _USUAL_DECODING_BYTES)
    if deep_png.is_deep(image):
        each = deep_png.DECODING_BYTES
    size = image.width * image.height * each + max(image.size) * _LINE_BYTES
    peak.charge(size, f"an image of {image.width} x {image.height}")
    return image


def _check_tiff(image: TiffImagePlugin.TiffImageFile, data: bytes) -> None:
    """Pillow would clip deep or signed samples, and drop the pages of a scan or a stack."""
    with _reading(data):
        bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE) or (1,))
        is_unsigned = set(image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) == {1}
    if image.is_animated:
        raise InvalidInput("expected a TIFF of one page, got several; send each on its own")
    if not is_unsigned or (bits > 8 and not deep_png.is_deep(image)):
        raise InvalidInput(
            f"expected a TIFF of 8 bits or of 16-bit grey, got {bits}-bit samples of another "
            "kind; send a 16-bit PNG, or the pixels as a .npy file"
        )


def _converted(image: Image.Image, data: bytes, mode: str) -> Image.Image:
    with _reading(data):
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step.
            image = image.convert("RGBA")
        return image.convert(mode)


@contextmanager
def _reading(data: bytes) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise InvalidInput(
            f"expected a PNG, or an 8-bit JPEG, BMP, GIF, WebP or TIFF image, got {quoted(data)}"
        ) from None
    except _UNREADABLE as error:
        raise InvalidInput(f"expected a whole image, got a damaged one: {error}") from None


def _fitted(
    image: Image.Image, geometry: Geometry, options: ImageOptions, limits: Limits, peak: _Peak
) -> Image.Image:
    resample = Image.Resampling[options.resample.upper()]
    width = geometry.width if geometry.width > 0 else image.width
    height = geometry.height if geometry.height > 0 else image.height
    if options.resize is None:
        return _resized(image, width, height, resample, peak)
    high, wide = options.resize
    if options.keeps_proportions:  # Hugging Face and torchvision round down too.
        high, wide = (
            max(high, wide * image.height // image.width),
            max(wide, high * image.width // image.height),
        )
    if wide * high > limits.image_pixels:  # A thin image grows a great deal.
        raise TooLarge(
            f"the image is {image.width} x {image.height}, and would be {wide} x {high} before its "
            f"crop, over the limit of {limits.image_pixels} pixels (SAGEMAKER_TFS_MAX_IMAGE_PIXELS)"
        )
    left, top = (wide - width) // 2, (high - height) // 2
    return _resized(image, wide, high, resample, peak).crop((left, top, left + width, top + height))


def _resized(
    image: Image.Image, width: int, height: int, resample: Image.Resampling, peak: _Peak
) -> Image.Image:
    # The width changes first, so a tall, thin image grows a great deal on the way.
    between = width * image.height if width != image.width else 0
    peak.charge(4 * (between + 2 * width * height), f"resizing the image to {width} x {height}")
    return image.resize((width, height), resample)


def _scaled(batch: Array, whites: list[int], scale: str, options: ImageOptions) -> Array:
    """`whites` holds the largest value that each image's depth allows."""
    if scale != "none":
        batch = batch / np.array(whites, np.float32).reshape(-1, 1, 1, 1)
    if scale == "symmetric":
        batch = batch * 2 - 1
    if options.mean:
        batch = batch - np.array(options.mean, np.float32)
    if options.std:
        batch = batch / np.array(options.std, np.float32)
    return batch
