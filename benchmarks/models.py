"""The benchmark's models, with seeded random weights, built once under build/."""

import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT

FOLDER = ROOT / "build/benchmark-models"


def path(name: str) -> Path:
    if not (FOLDER / name / "1").exists():  # in a child, to keep TensorFlow out of this process
        subprocess.run([sys.executable, "-m", __name__, name], check=True, cwd=ROOT)
    return FOLDER / name


def _build(name: str) -> None:
    import keras

    keras.utils.set_random_seed(0)
    if name == "dense":
        hidden = [keras.layers.Dense(256, activation="relu") for _ in range(2)]
        model = keras.Sequential([keras.Input((100,), name="x"), *hidden, keras.layers.Dense(1)])
    else:
        model = keras.applications.MobileNetV2(
            input_tensor=keras.Input((224, 224, 3), name="x"), weights=None
        )
    FOLDER.mkdir(parents=True, exist_ok=True)
    model.save(source := FOLDER / f"{name}.keras")
    command = [sys.executable, "-m", "sagemaker_tfs", "import", source, FOLDER / name]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    _build(sys.argv[1])
