import tomllib

import numpy as np
import pytest
from PIL import Image

from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.settings import Limits
from tests.support.options import model, read_options
from tests.support.samples import image_file, signature

LIMITS = Limits()


def pixels(data, shape=(-1, 2, 2, 3), scale=None, dtype="float32", limits=LIMITS):
    return images.decode(Body(data, limits, image_scale=scale), signature(x=(dtype, shape))).arrays[
        "x"
    ]


RED = Image.new("RGB", (6, 4), (255, 0, 0))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (image_file(RED), [255, 0, 0]),
        (image_file(RED.convert("P")), [255, 0, 0]),
        (image_file(RED.convert("RGBA")), [255, 0, 0]),
        (image_file(RED.convert("CMYK"), "JPEG", quality=100), [255, 0, 0]),
        (image_file(Image.new("LA", (3, 3), (7, 128))), [7, 7, 7]),
        (image_file(Image.new("1", (3, 3), 1)), [255, 255, 255]),
    ],
    ids=["rgb", "palette", "alpha", "cmyk", "grey-alpha", "one-bit"],
)
def test_image_modes(data, expected):
    np.testing.assert_allclose(pixels(data), np.broadcast_to(expected, (1, 2, 2, 3)), atol=2)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (None, (1, 4, 6, 3)),
        ((-1, -1, -1, 1), (1, 4, 6, 1)),
        ((-1, 3, 8, 9), (1, 3, 8, 9)),
        ((8, 9, 3), (8, 9, 3)),
        ((-1, 28, 28), (1, 28, 28)),
    ],
)
def test_image_layouts(declared, expected):
    assert pixels(image_file(RED), declared).shape == expected


def test_image_orientation_scale_and_limits():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert pixels(image_file(RED, "JPEG", exif=exif), None).shape == (1, 6, 4, 3)
    assert pixels(image_file(RED), scale="unit")[0, 0, 0].tolist() == [1, 0, 0]
    assert pixels(image_file(RED), scale="symmetric")[0, 0, 0].tolist() == [1, -1, -1]
    with pytest.raises(TooLarge, match="6 x 4"):
        pixels(image_file(RED), limits=Limits(image_pixels=23))
    for data in (b"text", image_file(RED, "JPEG")[:300], image_file(RED)[:45]):
        with pytest.raises(InvalidInput):
            pixels(data)


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (31, 50, 3), np.uint8))
IMAGENET = 'scale = "unit"\nmean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]\n'


def prepared(text, shape, image=NOISE, scale=None, dtype="float32", limits=LIMITS):
    described = model(shape, dtype=dtype)
    options = read_options(f"[image]\n{text}", described)
    body = Body(image_file(image), limits, image_scale=scale, options=options)
    return images.decode(body, described).arrays["x"]


@pytest.mark.parametrize(
    ("shape", "layout", "arrange"),
    [
        ((-1, -1, -1, 3), "", lambda hwc: hwc[None]),
        ((-1, 3, -1, -1), "", lambda hwc: hwc.transpose(2, 0, 1)[None]),
        ((-1, -1, 3), "", lambda hwc: hwc),
        ((-1, -1, -1, -1), 'layout = "NCHW"', lambda hwc: hwc.transpose(2, 0, 1)[None]),
        (None, 'layout = "HWC"', lambda hwc: hwc),
    ],
)
def test_each_channel_is_normalised_in_every_layout(shape, layout, arrange):
    resized = np.asarray(NOISE.resize((9, 8), Image.Resampling.BILINEAR)) / 255
    expected = arrange((resized - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    found = prepared(f"{IMAGENET}size = [8, 9]\n{layout}", shape)
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_grey_and_bgr():
    grey = Image.new("L", (5, 5), 51)
    found = prepared('scale = "unit"\nmean = 0.1\nstd = [0.5]', (-1, 28, 28), grey)
    np.testing.assert_allclose(found, np.full((1, 28, 28), 0.2), atol=1e-6)
    assert prepared('layout = "NCHW"\nmean = [1]', None, grey).shape == (1, 1, 5, 5)
    found = prepared('channel_order = "bgr"\nmean = [100, 110, 120]', (-1, 2, 2, 3), RED)
    assert found[0, 0, 0].tolist() == [-100, -110, 135]


@pytest.mark.parametrize(
    ("text", "image", "resized", "corner"),
    [
        ("size = 10", NOISE, (16, 10), (3, 0)),
        ("size = 10", NOISE.transpose(Image.Transpose.ROTATE_90), (10, 16), (0, 3)),
        ("size = [4, 20]", NOISE, (20, 12), (0, 4)),
        ("size = 10\nresize = 13", NOISE, (20, 13), (5, 1)),
        ("size = 10\nresize = [12, 14]", NOISE, (14, 12), (2, 1)),
        ("size = 62", NOISE, (100, 62), (19, 0)),
    ],
)
def test_crop(text, image, resized, corner):
    text += '\nfit = "crop"\nresample = "bicubic"'
    (found,) = prepared(text, (-1, -1, -1, 3), image, dtype="uint8")
    whole = np.asarray(image.resize(resized, Image.Resampling.BICUBIC))
    (left, top), (height, width, _) = corner, found.shape
    np.testing.assert_array_equal(found, whole[top : top + height, left : left + width])
    assert [height, width] == np.broadcast_to(tomllib.loads(text)["size"], 2).tolist()


def test_a_thin_image_cannot_grow_past_the_limit():
    with pytest.raises(TooLarge, match="would be 4480000 x 224 before its crop"):
        prepared('fit = "crop"', (-1, 224, 224, 3), Image.new("L", (20000, 1)))


def test_the_header_replaces_the_scale_unless_statistics_depend_on_it():
    shape = (-1, 2, 2, 3)
    assert prepared('scale = "unit"', shape, RED)[0, 0, 0].tolist() == [1, 0, 0]
    assert prepared('scale = "unit"', shape, RED, "none")[0, 0, 0].tolist() == [255, 0, 0]
    np.testing.assert_array_equal(
        prepared(IMAGENET, shape, RED, "unit"), prepared(IMAGENET, shape, RED)
    )
    with pytest.raises(InvalidInput, match=r"for the image scale unit.* got symmetric"):
        prepared(IMAGENET, shape, RED, "symmetric")
