"""Models that each add their own number to the input, which they read from their weights."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT

MEGABYTES = 8


def name(number: int) -> str:
    return f"m{number}"


def build(root: Path, count: int) -> None:
    """In a child, to keep TensorFlow out of this process."""
    subprocess.run([sys.executable, "-m", __name__, root, str(count)], check=True, cwd=ROOT)


def _export(root: Path, count: int) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.weights = weights = tf.Variable(tf.zeros([MEGABYTES << 18]))
    add = tf.function(
        lambda x: {"y": x + tf.gather(weights, tf.cast(x, tf.int32))},
        input_signature=[tf.TensorSpec([None], tf.float32, "x")],
    )
    tf.saved_model.save(module, str(first := root / name(0) / "1"), {"serving_default": add})
    for number in range(1, count):  # the same graph with other weights, which is quicker to write
        weights.assign(tf.fill(weights.shape, float(number)))
        folder = root / name(number) / "1"
        tf.train.Checkpoint(module).write(str(folder / "variables/variables"))
        shutil.copy(first / "saved_model.pb", folder)


if __name__ == "__main__":
    _export(Path(sys.argv[1]), int(sys.argv[2]))
