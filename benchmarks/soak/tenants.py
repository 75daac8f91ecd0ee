"""The multi-model endpoint's models. Each adds its own offset to its input."""

from pathlib import Path

from tests.support.samples import KEEPS_ITS_ADDRESS, export, export_offset
from tests.support.servers import write

_LARGE_BYTES = 100 << 20
_HANDLERS = """
from sagemaker_tfs import RequestError
def input_handler(data, context):
    if context.request_content_type != "application/json":
        raise RequestError("expected JSON", 415)
    return data.read()
def output_handler(response, context):
    return response.content, "application/json"
"""
_PREDICTS = """
import json, numpy
def handler(data, context):
    x = numpy.array(json.load(data)["instances"], "float32")
    return json.dumps({"predictions": context.predict({"x": x})["y"].tolist()}), "application/json"
"""
SCRIPTS = {"handlers": _HANDLERS, "predicts": _PREDICTS, "posts": KEEPS_ITS_ADDRESS}
SMALL, LARGE = ("small1", "small2", "small3"), ("large1", "large2")
OFFSETS = {folder: offset for offset, folder in enumerate((*SMALL, *LARGE, *SCRIPTS), 1)}


def build(root: Path) -> None:
    for folder, offset in OFFSETS.items():
        (_export_large if folder in LARGE else export_offset)(root / folder / "1", offset)
        if folder in SCRIPTS:
            write(root / folder / "code/inference.py", SCRIPTS[folder])


def _export_large(path: Path, offset: int) -> None:
    import tensorflow as tf

    weights = tf.Variable(tf.fill([_LARGE_BYTES // 4], float(offset)))
    add = (lambda x: {"y": x + tf.gather(weights, tf.cast(x, tf.int32))}, "float32", [None])
    export(path, {"serving_default": add}, weights=weights)
