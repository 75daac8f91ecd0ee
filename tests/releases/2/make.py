"""Write this folder's stored files with the installed release. See ../README.md."""

import json
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pyarrow as pa
import tensorflow as tf
from pyarrow import feather, parquet

HERE = Path(__file__).resolve().parent
MODELS = HERE.parents[1] / "data/models"
TABLE = """\
[table]
columns = ["id", "a", "b"]
keep = ["id"]
missing = 10
"""
NAMED_TABLE = """\
[table]
columns = ["row", "id", "city", "age"]
keep = ["row"]
missing = "nan"
"""
# Red becomes (-1, -1, 1), since the channels are reversed.
IMAGE = """\
[image]
size = [8, 8]
fit = "crop"
resize = 12
resample = "bicubic"
scale = "unit"
mean = [0.5, 0.5, 0.5]
std = 0.5
channel_order = "bgr"
layout = "NHWC"

[classes]
names = "classes.txt"
top_k = 1
output = "mean"
"""
# Black becomes (-1, -1, -1), so each class has a third.
SOFTMAX = """\
image = { size = 8, fit = "stretch", scale = "symmetric" }
classes = { names = ["red", "green", "blue"], softmax = true }
"""


def run(*arguments):
    subprocess.run([Path(sysconfig.get_path("scripts"), "sagemaker-tfs"), *arguments], check=True)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def frozen_graph(path):
    """total = 1 a + 2 b"""
    with tf.Graph().as_default() as graph:
        pair = tf.compat.v1.placeholder(tf.float32, [None, 2], "pair")
        tf.matmul(pair, [[1.0], [2.0]], name="total")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def request_files(folder):
    folder.mkdir(exist_ok=True)
    table = pa.table({"x": [2.0]})
    parquet.write_table(table, folder / "x.parquet")
    feather.write_feather(table, folder / "x.arrow")
    with pa.ipc.new_stream(folder / "x.arrows", table.schema) as stream:
        stream.write_table(table)
    for name, color in (("red", [255, 0, 0]), ("black", [0, 0, 0])):
        pixels = tf.constant([[color] * 16] * 10, tf.uint8)
        (folder / f"{name}.png").write_bytes(tf.io.encode_png(pixels).numpy())
    write(folder / "x.csv", "2\n4\n")
    request = {"observedContentType": "text/csv", "data": "2", "encoding": "CSV"}
    reply = {"observedContentType": "application/json", "encoding": "JSON"}
    capture = {"endpointInput": request, "endpointOutput": reply | {"data": '{"predictions":[3]}'}}
    record = {"captureData": capture, "eventMetadata": {"eventId": "first"}}
    write(folder / "capture.jsonl", json.dumps(record) + "\n")


def main(scratch):
    source, imported = scratch / "archive", HERE / "imported"
    for name in ("affine", "customers", "image"):
        shutil.copytree(MODELS / name, source / name)
    write(source / "affine/labels.json", '{"stable": 1, "canary": 2}\n')
    write(source / "affine/serving.toml", "[traffic]\nstable = 60\ncanary = 40\n")
    write(source / "customers/serving.toml", NAMED_TABLE)
    write(source / "image/serving.toml", SOFTMAX)
    run("package", source, "-o", HERE / "model.tar.gz")

    frozen_graph(HERE / "sum.pb")
    run("import", HERE / "sum.pb", imported / "sum")
    write(imported / "sum/serving.toml", TABLE)
    run("import", MODELS / "image", imported / "image")
    write(imported / "image/serving.toml", IMAGE)
    write(imported / "image/classes.txt", "blue\ngreen\nred\n")
    for version in "12":
        run("import", MODELS / "affine" / version, imported / "affine")
    write(imported / "affine/serving.toml", "[traffic]\n1 = 100\n2 = 0\n")
    request_files(HERE / "requests")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
