import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.servers import (
    ENGINE,
    MODELS,
    ROOT,
    copy_model,
    eventually,
    flags_of,
    in_parallel,
    is_running,
    last_line,
    run_command,
    write,
    write_program,
)

# Flags that TF Serving 2.10 is known to have.
FLAGS_OF_2_10 = {
    "port",
    "rest_api_port",
    "model_config_file",
    "max_num_load_retries",
    "allow_version_labels_for_unavailable_models",
    "grpc_socket_path",
    "grpc_max_threads",
    "num_load_threads",
    "xla_cpu_compilation_enabled",
    "tensorflow_intra_op_parallelism",
    "tensorflow_inter_op_parallelism",
}


def test_the_example(serve):
    folder = ROOT / "examples/iris"
    server = serve(folder / "model")
    result = run_command("invoke", "--url", server.url, folder / "request.csv")
    species = [row["species"] for row in json.loads(result.stdout)["predictions"]]
    assert species == ["setosa", "versicolor", "virginica"]
    failed = run_command(
        "invoke", "--url", server.url, folder / "request.csv", "--content-type", "a/b"
    )
    assert failed.returncode == 1 and "415" in failed.stderr


def test_an_archive_with_no_version_folder(serve, tmp_path):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(MODELS / "customers/1", "classifier")
    server = serve(tmp_path / "model.tar.gz", TMPDIR=(scratch := tmp_path / "t"))
    row = {"age": 2, "city": "007", "id": 1}
    assert (
        server.predict([row], "tfs-model-name=classifier,tfs-model-version=1")[0]["city_index"] == 2
    )
    folder = Path(flags_of(server.engines()[0])["model_config_file"]).parents[1]
    assert server.stop() == 0
    assert not folder.exists() and not scratch.exists()


def test_engines_open_no_port_and_nothing_is_written_beside_the_model(launch, tmp_path):
    root = copy_model("affine/1", tmp_path / "classifier")
    before = sorted(root.rglob("*"))
    variables = {
        "SAGEMAKER_SAFE_PORT_RANGE": "19100-19100",
        "SAGEMAKER_TFS_EXTRA_ARGS": "--num_load_threads=2",
        "SAGEMAKER_TFS_INTRA_OP_PARALLELISM": 3,
        "TMPDIR": write(tmp_path / "a 100%41/-", "").parent,
    }
    servers = [launch(root, SAGEMAKER_TFS_INSTANCE_COUNT=count, **variables) for count in (1, 2)]
    assert [server.ready().predict([2]) for server in servers] == [[3.0], [3.0]]
    engines = [engine for server in servers for engine in server.engines()]
    flags = list(map(flags_of, engines))
    assert len(engines) == 3 and not any(engine.net_connections("inet") for engine in engines)
    assert {(f["port"], f["rest_api_port"]) for f in flags} == {("0", "0")}
    assert {Path(f["grpc_socket_path"]).parent.stat().st_mode & 0o777 for f in flags} == {0o700}
    names = "num_load_threads", "tensorflow_intra_op_parallelism"
    assert [flags[0][name] for name in names] == ["2", "3"]
    assert engines[0].environ()["OMP_NUM_THREADS"] == os.environ.get("OMP_NUM_THREADS", "1")
    assert sorted(root.rglob("*")) == before


def test_ping_waits_for_a_slow_engine(launch, tmp_path):
    gate = tmp_path / "go"
    source = f"import os, sys, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
    binary = write_program(tmp_path / "slow", source + f"os.execv({ENGINE!r}, sys.argv)")
    server = launch(MODELS, SAGEMAKER_TFS_BINARY=binary, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="tabular")
    assert eventually(server.ping) == 503
    assert server.invoke([[1]]).status_code == 503
    gate.touch()
    assert server.ready().predict([[1, 2, 3, 4]]) == [[30, -2]]
    assert server.predict([2], "tfs-model-name=affine,tfs-model-version=1") == [3]


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def use_unknown_op(path):
    path.write_bytes(path.read_bytes().replace(b"RealDiv", b"NoSuchX"))


@pytest.mark.parametrize(
    ("damage", "name", "cause"),
    [
        (truncate, "saved_model.pb", "truncated or corrupt"),
        (use_unknown_op, "saved_model.pb", "NoSuchX"),
        (truncate, "variables/variables.data-00000-of-00001", "affine"),
    ],
)
def test_a_broken_model(launch, tmp_path, damage, name, cause):
    damage(copy_model("affine", tmp_path / "affine") / "1" / name)
    assert cause in launch(tmp_path).failure()


def test_other_failed_starts(launch, tmp_path):
    assert "no SavedModel" in launch(tmp_path).failure()
    assert "does not exist" in launch(tmp_path / "nope").failure()
    assert "whole .tar.gz" in launch(write(tmp_path / "model.tar.gz", "text")).failure()
    assert "DEFAULT_MODEL_NAME" in launch(MODELS, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="x").failure()
    assert "SAGEMAKER_TFS_BINARY" in launch(MODELS, SAGEMAKER_TFS_BINARY="/no/such").failure()
    assert "--engine must be" in launch(MODELS, "--engine", "torch").failure()
    assert "--port" in launch(MODELS, SAGEMAKER_TFS_EXTRA_ARGS="--port=1").failure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is already in use" in launch(MODELS, "--grpc-port", port).failure()
        assert f"port {port} is already in use" in last_line(
            run_command("serve", MODELS, "--port", port).stderr
        )


def test_a_signal_during_the_start(launch):
    server = launch(MODELS)
    eventually(server.engines)
    family = server.family()
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(30) == 0
    assert not any(map(is_running, family))


@pytest.mark.parametrize(
    "name", ["tensorflow_model_server_neuron", "tensorflow_model_server_neuronx"]
)
def test_neuron_with_another_engine_behind_its_name(serve, tmp_path, name):
    from tests.support.samples import export_counter

    write_program(tmp_path / "bin" / name, f"import os, sys\nos.execv({ENGINE!r}, sys.argv)")
    export_counter(tmp_path / "model/1")
    variables = {
        "NEURON_RT_VISIBLE_CORES": "4-7",
        "NEURON_RT_NUM_CORES": 2,
        "SAGEMAKER_TFS_BINARY": "",
    }
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    server = serve(tmp_path / "model", "--engine", "neuron", PATH=path, **variables)
    engines = server.engines()
    assert sorted(engine.environ()["NEURON_RT_VISIBLE_CORES"] for engine in engines) == [
        "4-5",
        "6-7",
    ]
    assert all(flags_of(e).keys() <= FLAGS_OF_2_10 for e in engines)
    # Each engine counts its own runs.
    assert max(server.predict([0])[0] for _ in range(20)) <= 12


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(serve, tmp_path, source):
    from sagemaker_tfs.scripts.requirements import create_environment

    def run(*command, cwd=tmp_path):
        subprocess.run(
            list(map(str, command)), cwd=cwd, check=True, capture_output=True, timeout=240
        )

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    python = create_environment(tmp_path / "env")  # it borrows the dependencies, to be quick
    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", target)
    assert list((tmp_path / "env").rglob("_numbers*.so"))
    server = serve(MODELS, command=python.with_name("sagemaker-tfs"))
    assert in_parallel(server.predict, [[2], [4]]) == [[4], [5]]
    assert any(
        str(tmp_path / "env") in " ".join(p.cmdline()) for p in server.matching("watchdog.py")
    )


@pytest.mark.skipif(
    "TFS_TESTDATA" not in os.environ, reason="TFS_TESTDATA is not set; see CONTRIBUTING.md"
)
def test_tf_servings_own_test_models(launch, tmp_path):
    source = Path(os.environ["TFS_TESTDATA"]).resolve()
    for name in ("half_plus_two_cpu", "half_plus_two_tf2_cpu", "half_plus_three", "counter"):
        (tmp_path / name).symlink_to(source / f"saved_model_{name}")
    server = launch(tmp_path).ready()
    for name in ("half_plus_two_cpu", "half_plus_two_tf2_cpu"):
        assert server.predict([1, 2, 5], f"tfs-model-name={name}") == [2.5, 3, 4.5]
        body = {"signature_name": "regress_x_to_y2", "examples": [{"x": 2.0}]}
        assert server.post(f"/v1/models/{name}:regress", json=body).json() == {"results": [4]}
    assert server.invoke("2", "text/csv", "tfs-model-name=half_plus_three").json() == {
        "predictions": [4]
    }
    default = server.post("/v2/models/half_plus_two_tf2_cpu/infer", json={"inputs": []})
    assert default.json()["outputs"][0]["data"] == [2]
    body = {"signature_name": "incr_counter_by", "inputs": 3}
    assert [
        server.post("/v1/models/counter:predict", json=body).json()["outputs"] for _ in "ab"
    ] == [3, 6]
    assert "session bundle" in launch(source / "bad_half_plus_two").failure()
