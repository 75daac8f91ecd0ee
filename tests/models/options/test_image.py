import pytest

from sagemaker_tfs.errors import SetupError
from tests.support.options import model, read_options
from tests.support.samples import signature

RGB = model((-1, 8, 8, 3))
FREE = model((-1, -1, -1, 3))


@pytest.mark.parametrize(
    ("text", "described", "message"),
    [
        ("crop = true", RGB, "takes the keys .* got 'crop'"),
        ("mean = 100", model((-1,), dtype="string"), r"pixels as numbers, got x string \[-1\]"),
        ("mean = 100", model((-1, 8, 8, 3), dtype="uint8"), "mean: expected a float input"),
        ('scale = "unit"', model((-1, 8, 8, 3), dtype="uint8"), "scale: expected a float input"),
        ("size = 8", signature(a=("float32", None), b=("float32", None)), "fills one input"),
        ("scale = 255", RGB, "scale: expected one of 'none', 'symmetric', 'unit', got 255"),
        ("mean = [1, 2]", RGB, "mean: expected a number for each of the 3 channels .* got 2"),
        ("std = [1, 2, 3]", model((-1, 28, 28)), "std: .* each of the 1 channels"),
        ('layout = "NCHW"\nmean = [9]\nstd = [1, 2, 3]', model(None), "std: .* the 1 channels"),
        ("mean = []", RGB, "mean: expected a number"),
        ("mean = [1, nan, 1]", RGB, "mean: expected a number"),
        ("mean = true", RGB, "mean: expected a number"),
        ("std = [1, 0, 1]", RGB, "std: expected numbers above 0"),
        ("std = 1e-60", RGB, "std: expected numbers above 0"),
        ("mean = [0.485, 0.456, 0.406]", RGB, 'expected scale = "unit"'),
        ('scale = "unit"\nmean = [124, 116, 104]', RGB, "gives pixels from 0 to 1"),
        ("size = [8, 9]", RGB, r"fixes it at \[8, 8\], got \[8, 9\]"),
        ("size = [8, 8, 3]", RGB, r"size: expected \[height, width\]"),
        ("size = 0", FREE, "size: expected"),
        ("size = [8.0, 8.0]", FREE, "size: expected"),
        ('fit = "pad"', RGB, "fit: expected one of 'crop', 'stretch'"),
        ('fit = "crop"', FREE, "a crop needs `size`"),
        ("resize = 10", RGB, 'needs fit = "crop"'),
        ('fit = "crop"\nresize = [10, 7]', RGB, "at least the crop's size"),
        ('channel_order = "bgr"', model((-1, 8, 8, 1)), "bgr needs 3 channels"),
        ("size = 8", model((-1, -1, -1, -1)), "layout: .* does not show"),
        ("size = 8", model((-1, -1, -1)), "layout: .* does not show"),
        ('scale = "unit"', model((-1, 4, -1, -1)), "layout: .* does not show"),
        ("size = 8", model(None), "layout: .* does not show"),
        ('layout = "NCHW"', RGB, "expected NCHW with 1, 3 or 4 channels"),
        ('layout = "HWC"', RGB, "expected HWC"),
    ],
)
def test_a_value_that_does_not_fit_stops_the_start(text, described, message):
    with pytest.raises(SetupError, match=message):
        read_options(f"[image]\n{text}", described)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("", (-1, 8, 9, -1), ("NHWC", 8, 9, 3)),
        ("size = [8, 9]", (1, 3, -1, 9), ("NCHW", 8, 9, 3)),
        ('layout = "NCHW"', (-1, -1, 8, 9), ("NCHW", 8, 9, 3)),
        ('layout = "NCHW"', (-1, 4, -1, -1), ("NCHW", -1, -1, 4)),
        ('layout = "NHW"\nsize = 5', (-1, -1, -1), ("NHW", 5, 5, 1)),
    ],
)
def test_geometry(text, shape, expected):
    assert read_options(f"[image]\n{text}", model(shape)).image.geometry == expected
