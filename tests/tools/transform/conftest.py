import signal
import sys
from subprocess import CompletedProcess
from unittest.mock import Mock

import pytest

from sagemaker_tfs import logs
from sagemaker_tfs.cli.main import main
from sagemaker_tfs.tools.harness.client import Client
from sagemaker_tfs.tools.transform import scoring
from sagemaker_tfs.tools.transform.files import draft
from sagemaker_tfs.tools.transform.pieces import Splitting
from tests.support.samples import export
from tests.support.servers import ATTRIBUTES, MODELS, ROOT, Server, write

WITH_OPTIONS = {
    "listed": ("customers", 'columns = ["name", "id", "city", "age"]\nkeep = ["name"]'),
    "gappy": ("tabular", "missing = 0"),
}


@pytest.fixture(scope="session")
def own_models(tmp_path_factory):
    import tensorflow as tf

    root, total = tmp_path_factory.mktemp("own"), tf.Variable(0.0)

    def running_total(x):
        after = total.assign_add(tf.reduce_sum(x))
        with tf.control_dependencies([after, tf.debugging.assert_non_negative(x)]):
            return {"total": after - tf.reduce_sum(x) + tf.cumsum(x)}

    def twelve(x):
        return {f"output_{n}": x[:, n % 3] * n for n in range(12)}

    export(root / "total/1", {"serving_default": (running_total, "float32", [None])}, total=total)
    export(root / "twelve/1", {"serving_default": (twelve, "float32", [None, 3])})
    return root


@pytest.fixture(scope="session")
def batch_server(tmp_path_factory, own_models):
    """Runs as in a job. Most tests share it through --url, since an engine is slow to start."""
    root = tmp_path_factory.mktemp("models")
    for name in ("affine", "customers", "echo", "encoded", "image", "slow", "tabular"):
        (root / name).symlink_to(MODELS / name)
    for model in own_models.iterdir():
        (root / model.name).symlink_to(model)
    (root / "colors").symlink_to(ROOT / "examples/colors/model/colors")
    for name, (model, table) in WITH_OPTIONS.items():
        write(root / name / "serving.toml", f"[table]\n{table}")
        (root / name / "1").symlink_to(MODELS / model / "1")
    variables = {
        "SAGEMAKER_BATCH": "true",
        "SAGEMAKER_TFS_DEFAULT_MODEL_NAME": "affine",
        "SAGEMAKER_TFS_JSONLINES_PER_RECORD": "true",
    }
    with Server(root, **variables).ready() as server:
        yield server


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, caplog):
    """Run the command in the test's folder, and in this process, which saves its imports."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        caplog.clear()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["sagemaker-tfs", "transform", *map(str, arguments)])
            patch.setattr(signal, "signal", Mock())  # these two would outlast the test
            patch.setattr(logs, "configure", Mock())
            main()
        out, errors = capsys.readouterr()
        return CompletedProcess(arguments, ended.value.code, out, caplog.text + errors)

    return run


@pytest.fixture
def transform(batch_server, command):
    """Use the shared server, and pieces of about 100 bytes."""

    def run(model, *arguments):
        options = ("--url", batch_server.url, "--attributes", f"tfs-model-name={model}")
        return command(*options, "--piece-mb", 0.0001, *arguments)

    return run


@pytest.fixture(scope="session")
def score(batch_server, tmp_path_factory):
    """Do the command's work in this process, for tests of many files. Return the output."""
    folder = tmp_path_factory.mktemp("scored")

    def run(model, data, name="in.csv", output="out.jsonl", kind=None, piece_bytes=100, **options):
        (source := folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        task = scoring.plan(source, str(folder / output), kind, None, [])
        headers = {ATTRIBUTES: f"tfs-model-name={model}"}
        client = Client(f"{batch_server.url}/invocations", headers, 3, is_ours=True)
        with draft(task.output, is_folder=False) as path:
            scoring.Scorer(task, client, Splitting(piece_bytes, **options), 3).run(path)
        return task.output.read_bytes()

    return run
