import io
import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image

from sagemaker_tfs import RequestError
from sagemaker_tfs.testing import make_context, serve

CODE = Path(__file__).parent / "code"
MODELS = Path(__file__).parents[2] / "tests/data/models"
input_handler = runpy.run_path(str(CODE / "inference.py"))["input_handler"]


def red_between_blue_edges():
    photo = Image.new("RGB", (90, 10), "blue")
    photo.paste("red", (20, 0, 70, 10))
    photo.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_centre_is_cropped_and_scaled():
    pixels = input_handler(io.BytesIO(red_between_blue_edges()), make_context())
    assert pixels.shape == (1, 224, 224, 3)
    assert (pixels == [1, 0, 0]).all()


def test_another_body_is_refused():
    with pytest.raises(RequestError, match="got text/csv"):
        input_handler(io.BytesIO(b"1,2"), make_context(request_content_type="text/csv"))


def test_on_a_real_server(tmp_path):
    shutil.copytree(MODELS / "image", tmp_path / "image")  # the mean of each colour, on 8x8 pixels
    shutil.copytree(CODE, tmp_path / "code")
    with serve(tmp_path, env={"IMAGE_SIDE": 8}) as server:
        reply = server.invoke(red_between_blue_edges(), "image/png", accept="text/csv")
        assert reply.text == "1.0,0.0,0.0\n"
        assert server.invoke("text", "image/png").status_code == 400
