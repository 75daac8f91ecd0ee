import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.support.samples import image_file, tfrecords


@pytest.mark.parametrize("kind", ["image/jpeg", "image/png", "application/x-image"])
def test_images(server, kind):
    data = image_file(Image.new("RGB", (30, 20), (255, 0, 0)), "PNG" if "png" in kind else "JPEG")
    assert server.invoke(data, kind, "tfs-model-name=encoded").json() == {
        "predictions": [len(data)]
    }
    reply = server.invoke(data, kind, "tfs-model-name=image,tfs-image-scale=symmetric")
    np.testing.assert_allclose(reply.json()["predictions"], [[1, -1, -1]], atol=0.02)


@pytest.mark.parametrize(
    ("attribute", "shape", "values"),
    [("", [3], [1, 2, 4]), (",tfs-signature-name=total", [], [7])],
)
def test_a_bare_v2_tensor_goes_to_the_named_signature(server, attribute, shape, values):
    kind = "application/vnd.sagemaker-triton.binary+json;json-header-size="
    body = np.array([1, 2, 4], "<f4").tobytes()
    reply = server.invoke(body, f"{kind}0", f"tfs-model-name=echo{attribute}")
    assert reply.status_code == 200, reply.text
    length = int(reply.headers["Content-Type"].removeprefix(kind))
    assert json.loads(reply.content[:length])["outputs"][0]["shape"] == shape
    assert np.frombuffer(reply.content[length:], "<f4").tolist() == values


def test_serialized_examples(server, tmp_path):
    records = [
        tf.train.Example(
            features={"feature": {"x": {"float_list": {"value": [x]}}}}
        ).SerializeToString()
        for x in (2, 4)
    ]
    body, regress = tfrecords(tmp_path / "file", records), "tfs-signature-name=regress"
    assert server.invoke(records[0], "application/x-tfexample", regress).json() == {
        "predictions": [[4.0]]
    }
    assert server.invoke(
        body, "application/x-tfrecord", f"{regress},tfs-method=regress"
    ).json() == {"results": [4.0, 5.0]}
    assert server.invoke(body[:-1], "application/x-tfrecord", regress).status_code == 400
    assert server.invoke(b"\xff", "application/x-tfexample", regress).status_code == 400
