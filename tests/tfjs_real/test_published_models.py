"""Two published TF.js models, from npm by name, against TF.js itself under Node."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.servers import run_command

pytestmark = pytest.mark.timeout(1200)
PACKAGES = (
    "@spotify/basic-pitch@1.0.1",
    "@vscode/vscode-languagedetection@1.0.23",
    "@tensorflow/tfjs@3.21.0",  # the last of the line that both models were made for
)
# With a noise floor, as real audio has: the model takes logarithms of the spectrum, which in a
# pure tone's silent bands would magnify mere rounding.
NOISE = np.random.default_rng(0).normal(0, 0.05, (1, 43844, 1))
TONE = NOISE + np.sin(np.arange(43844) * 2 * np.pi * 440 / 22050).reshape(1, -1, 1) / 2
PROGRAMS = [
    "def main():\n    import os\n    print(os.name)\n" * 5,
    "#include <stdio.h>\nint main(void) { return 0; }\n" * 5,
]


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    options = "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder
    subprocess.run(["npm", "install", *options, *PACKAGES], check=True, timeout=900)
    return folder / "node_modules"


@pytest.mark.parametrize(
    ("package", "dtype", "inputs"),
    [
        ("@spotify/basic-pitch", "float32", TONE.tolist()),
        ("@vscode/vscode-languagedetection", "string", PROGRAMS),
    ],
    ids=["basic-pitch", "language-detection"],
)
def test_it_matches_tfjs(serve, modules, tmp_path, package, dtype, inputs):
    source = modules / package / "model"
    imported = run_command("import", source, tmp_path / "model")
    assert imported.returncode == 0, imported.stderr
    got = serve(tmp_path / "model").invoke({"inputs": inputs}).json()["outputs"]
    command = ["node", Path(__file__).with_name("predict.js"), source, dtype]
    environment = os.environ | {"NODE_PATH": str(modules)}
    expected = json.loads(
        subprocess.check_output(
            command, input=json.dumps(inputs).encode(), env=environment, timeout=600
        )
    )
    assert got.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "U":
            assert got[name] == values
        else:
            print(name, "differs by at most", np.abs(np.subtract(got[name], values)).max())
            np.testing.assert_allclose(got[name], values, atol=1e-4, rtol=0)
