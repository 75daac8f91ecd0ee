"""16-bit PNGs, written here byte by byte since Pillow writes only grey ones."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.options import NO_OPTIONS
from sagemaker_tfs.settings import Limits
from tests.support.greedy import Recorder
from tests.support.options import model, read_options
from tests.support.samples import image_file

COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]
NOISE = np.random.default_rng(0).integers(0, 65536, (9, 11, 4), np.uint16)


def png(samples, is_interlaced=False, **chunks):
    """Each row has the Sub filter, which a decoder undoes rightly only with the true pixel size."""
    height, width, channels = samples.shape
    lines = []
    for top, left, down, across in ADAM7 if is_interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across].astype(">u2", order="C").view(np.uint8):
            lines.append(b"\1" + np.diff(row, axis=0, prepend=np.uint8(0)).tobytes())
    header = struct.pack(">IIBBBBB", width, height, 16, COLOR_TYPES[channels], 0, 0, is_interlaced)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(lines)), "IEND": b""}
    parts = [name.encode() + data for name, data in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )


def flat(value, channels=3):
    return png(np.full((4, 4, channels), value, np.uint16))


def read(*files, dtype="uint16", shape=(-1, -1, -1, 3), scale=None, section=None):
    described = model(shape, dtype=dtype)
    options = read_options(f"[image]\n{section}", described) if section else NO_OPTIONS
    return images.to_pixels(list(files), described.inputs["x"], scale, Limits(), options.image)


@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize("wanted", [1, 3, 4])
@pytest.mark.parametrize("stored", [1, 2, 3, 4])
def test_every_color_type_keeps_its_values(stored, wanted, is_interlaced):
    samples = NOISE[..., :stored]
    (found,) = read(png(samples, is_interlaced), shape=(-1, -1, -1, wanted))
    colors = samples[..., [0, 1, 2] if stored > 2 else [0, 0, 0]]
    if wanted == 1:
        np.testing.assert_allclose(found[..., 0], colors @ [0.299, 0.587, 0.114], atol=0.51)
    else:
        np.testing.assert_array_equal(found[..., :3], colors)
    if wanted == 4:
        np.testing.assert_array_equal(found[..., 3], 65535 if stored % 2 else samples[..., -1])


@pytest.mark.parametrize(
    ("dtype", "scale", "section", "expected"),
    [
        ("uint16", None, None, 15420),
        ("int16", None, None, 15420),
        ("int32", None, None, 15420),
        ("float32", None, None, 15420),
        ("float32", "unit", None, 15420 / 65535),
        ("float16", "unit", None, np.float16(15420 / 65535)),
        ("float32", "symmetric", None, 2 * 15420 / 65535 - 1),
        ("float32", None, 'scale = "unit"\nmean = 0.1\nstd = 0.5', (15420 / 65535 - 0.1) / 0.5),
        ("float32", None, "std = 1000", 15.42),
        ("float32", None, "mean = 100", 60 - 100),
        ("uint8", None, None, 60),
    ],
)
def test_types_and_scales(dtype, scale, section, expected):
    found = read(flat(15420), dtype=dtype, shape=(-1, 3, 7, 3), scale=scale, section=section)
    assert (found.dtype, found.shape) == (dtype, (1, 3, 7, 3))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        (flat(40000), "int16", "cannot hold the uint16 value 40000"),
        (flat(15420), "int8", "cannot hold"),
        (flat(15420), "float16", "cannot hold"),
        (flat(4095), "uint8", "largest value is 4095"),
        (png(NOISE)[:300], "uint16", "a damaged one"),
        (image_file(Image.new("F", (4, 4), 0.5), "TIFF"), "float32", "got 32-bit samples"),
    ],
    ids=["int16", "int8", "float16", "twelve-bit", "cut", "float-tiff"],
)
def test_what_would_lose_its_values_is_refused(data, dtype, message):
    with pytest.raises(InvalidInput, match=message):
        read(data, dtype=dtype)


def test_each_image_of_a_batch_is_scaled_by_its_own_depth():
    shallow = image_file(Image.new("L", (4, 4), 60))
    found = read(flat(15420), shallow, dtype="float32", scale="unit")
    np.testing.assert_allclose(found, 60 / 255, rtol=1e-6)


def test_resizing_keeps_the_low_bits_and_does_not_wrap():
    blocks = NOISE[:8, :10, :3]
    (found,) = read(png(blocks), shape=(-1, 4, 5, 3), section='resample = "box"')
    np.testing.assert_allclose(found, blocks.reshape(4, 2, 5, 2, 3).mean((1, 3)), atol=0.5)
    (found,) = read(png(blocks), shape=(-1, 8, 8, 3), section='fit = "crop"')
    np.testing.assert_array_equal(found, blocks[:, 1:9])
    edge = np.repeat(np.array([0, 65535], np.uint16), 4).reshape(1, 8, 1)
    line = read(png(edge), shape=(-1, 1, 32, 1), section='layout = "NHWC"\nresample = "bicubic"')
    assert line.ravel().tolist() == sorted(line.ravel().tolist())
    assert (line.min(), line.max()) == (0, 65535)


@pytest.mark.parametrize("stored", [1, 2, 3, 4])
def test_orientation(stored):
    exif = Image.Exif()
    exif[0x0112] = 6
    (found,) = read(png(NOISE[..., :stored], eXIf=exif.tobytes()[6:]))
    np.testing.assert_array_equal(found[..., 0], np.rot90(NOISE[..., 0], -1))


@pytest.mark.parametrize("stored", [1, 3])
def test_a_transparent_color(stored):
    data = png(NOISE[..., :stored], tRNS=NOISE[2, 5, :stored].astype(">u2").tobytes())
    (found,) = read(data, shape=(-1, -1, -1, 4))
    assert np.argwhere(found[..., 3] != 65535).tolist() == [[2, 5]]


@pytest.mark.parametrize(("stored", "wanted"), [(1, 3), (3, 1), (4, 4)])
def test_the_memory_budget_covers_the_arrays(stored, wanted):
    data, meter = png(np.zeros((600, 600, stored), np.uint16)), Recorder()
    spec = model((-1, -1, -1, wanted)).inputs["x"]
    tracemalloc.start()
    try:
        images.to_pixels([data], spec, "symmetric", Limits(), NO_OPTIONS.image, meter)
        assert tracemalloc.get_traced_memory()[1] < meter.most
    finally:
        tracemalloc.stop()
