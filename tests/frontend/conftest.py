import pytest
import tensorflow as tf

from sagemaker_tfs.tensors import dtypes
from tests.support.samples import export
from tests.support.servers import Server, copy_model, write


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = copy_model(".", tmp_path_factory.mktemp("models") / "all")
    write(root / "affine/labels.json", '{"stable": 1, "canary": 2}')
    # The recorded replies are TF Serving's, where a label never changes the default version.
    write(root / "affine/serving.toml", "[traffic]\n2 = 1")
    echo = {
        d.kserve: (lambda x: {"y": tf.identity(x)}, d.name, [None]) for d in dtypes.ALL if d.kserve
    }
    export(root / "types/1", echo)
    with Server(root, grpc=True, SAGEMAKER_GUNICORN_WORKERS=2).ready() as server:
        yield server
