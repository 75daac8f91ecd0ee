"""The images, on Docker's API. container/with-podman.sh's variables adapt the builds."""

import os
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import docker
import numpy as np
import pytest
import requests

from tests.support.samples import write_wheel
from tests.support.servers import ROOT, copy_model, eventually, free_port, write
from tests.support.source_package import write_source_package

pytestmark = pytest.mark.timeout(2400)
EMBEDDED = "localhost/sagemaker-tfs-test:embedded"
IRIS = ROOT / "examples/iris/model"


def build(tag, *options, context=ROOT):
    command = shlex.split(os.environ.get("IMAGE_BUILDER", "docker build"))
    for name in sorted({"BASE_IMAGE", "MICROMAMBA_IMAGE"} & os.environ.keys()):
        command += ["--build-arg", f"{name}={os.environ[name]}"]
    result = subprocess.run(
        [*command, "-t", tag, *options, str(context)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return tag


@pytest.fixture(scope="module")
def client():
    return docker.from_env(timeout=300)


@pytest.fixture(scope="module")
def embedded():
    return build(EMBEDDED, "--target", "embedded")


@pytest.fixture(scope="module")
def stand_in(embedded, tmp_path_factory):
    """NOT TF Serving: an image whose tensorflow_model_server only says so, and exits."""
    folder = tmp_path_factory.mktemp("stand-in")
    write(folder / "server", '#!/bin/sh\necho "stand-in for TF Serving, given $1"\nexit 3\n').chmod(
        0o755
    )
    lines = f"FROM {embedded}\nLABEL stand-in=true\nCOPY server /usr/bin/tensorflow_model_server\n"
    write(folder / "Dockerfile", lines)
    return build("localhost/sagemaker-tfs-test:tfs-stand-in", context=folder)


@pytest.fixture
def run(client, embedded):
    containers = []

    def start(folder, mount="/opt/ml/model", image=embedded, port=None, wait=True, **options):
        port = port or free_port()
        # The host's network, so on loopback only.
        environment = {"SAGEMAKER_BIND_TO_PORT": str(port), "SAGEMAKER_TFS_HOST": "127.0.0.1"}
        container = client.containers.run(
            image,
            detach=True,
            network_mode="host",
            volumes={str(folder): {"bind": mount, "mode": "ro"}},
            environment=environment | options.pop("environment", {}),
            **options,
        )
        containers.append(container)
        url = f"http://127.0.0.1:{port}"

        def is_ready():
            container.reload()
            assert container.status != "exited", container.logs().decode()
            return requests.get(f"{url}/ping", timeout=5).ok

        if wait:
            eventually(is_ready, 180)
        return container, url

    yield start
    for container in containers:
        container.remove(force=True)


def species(url, path="/invocations"):
    reply = requests.post(url + path, data=(IRIS.parent / "request.json").read_bytes(), timeout=30)
    return [row["species"] for row in reply.json()["predictions"]]


def test_the_contract(client, embedded):
    config = client.images.get(embedded).attrs["Config"]
    assert (config["Entrypoint"], config["Cmd"]) == (["sagemaker-tfs"], ["serve"])
    assert "SAGEMAKER_TFS_HOST=0.0.0.0" in config["Env"]
    for name in ("accept-bind-to-port", "multi-models"):
        assert config["Labels"][f"com.amazonaws.sagemaker.capabilities.{name}"] == "true"


@pytest.mark.parametrize("command", ["serve", None])
def test_a_mounted_model_on_a_changed_port(run, command):
    container, url = run(IRIS, command=command)
    assert species(url) == ["setosa", "virginica"]
    assert container.exec_run(["python", "-I", "-S", "/opt/setup/healthcheck.py"]).exit_code == 0
    assert b"without a C compiler" not in container.logs()


def test_a_script_with_requirements_on_a_read_only_root_as_any_user(run, tmp_path):
    root = copy_model("affine", tmp_path / "model")
    wheel = write_wheel(root / "code", "greeting", "WORD = 'hello'")
    source = write_source_package(root / "code")
    write(root / "code/requirements.txt", f"./{wheel.name}\n./{source.name}\nnumpy\n")
    script = """
import os, subprocess, compiled, greeting
import aiohttp, cloudpickle, packaging, pandas, sklearn, yaml  # as on AWS's image
def output_handler(response, context):
    subprocess.run("sleep 0.1 &", shell=True)  # leaves an orphan for PID 1
    words = greeting.WORD, compiled.answer(), os.getuid(), response.json()["predictions"]
    return " ".join(map(str, words)), "text/plain"
"""
    write(root / "code/inference.py", script)
    container, url = run(root, read_only=True, user="4321:4321", tmpfs={"/tmp": "exec,mode=1777"})
    assert requests.post(f"{url}/invocations", data="2", timeout=30).text == "hello 42 4321 [4.0]"
    time.sleep(1)
    states = container.exec_run(["sh", "-c", "grep -h State /proc/[0-9]*/status"]).output
    assert b"sleeping" in states and b"zombie" not in states


@pytest.mark.skipif(
    "MICROMAMBA_IMAGE" in os.environ and not shutil.which("micromamba"),
    reason="with no image registry, this needs micromamba on PATH",
)
def test_the_python_of_the_gpu_and_neuron_images(run, embedded, tmp_path):
    """Their first steps, on a base that is already built and with one package, to be quick."""
    python = build("localhost/sagemaker-tfs-test:python", "--target", "python")
    lines = f"FROM {embedded}\nCOPY --from={python} /opt/python /opt/python\n"
    write(tmp_path / "Dockerfile", lines)
    image = build("localhost/sagemaker-tfs-test:with-python", context=tmp_path)
    write(tmp_path / "one.txt", f"./{write_source_package(tmp_path).name}\n")
    write(tmp_path / "bin/apt-get", "#!/bin/sh\n").chmod(0o755)  # the base has the tools
    check = "import compiled, ssl, sys; print(sys.base_prefix, sys.version[:4], compiled.answer())"
    script = f"""cd /opt/ml/model
        PATH=$PWD/bin:$PATH sh /opt/setup/install-dependencies.sh one.txt
        python -c '{check}'"""
    container, _ = run(
        tmp_path, image=image, wait=False, entrypoint=["sh", "-ec", script], command=[]
    )
    assert container.wait()["StatusCode"] == 0, container.logs().decode()
    assert container.logs().decode().splitlines()[-1] == "/opt/python 3.12 42"


def test_the_extras_work_in_the_embedded_image(run, tmp_path):
    import tf_keras

    model = tf_keras.Sequential([tf_keras.Input((3, 1)), tf_keras.layers.LSTM(2)])
    model.save(tmp_path / "net.h5")
    container, url = run(tmp_path)
    found = requests.post(f"{url}/invocations", json=[[[1], [2], [3]]], timeout=30).json()
    expected = model(np.float32([[[1], [2], [3]]]))
    np.testing.assert_allclose(found["predictions"], expected, rtol=1e-4, atol=1e-5)
    result = container.exec_run(["python", "-c", "import tensorflow_text, ydf_tf"])
    assert result.exit_code == 0, result.output


def test_a_multi_model_load(run):
    _, url = run(IRIS, "/opt/ml/models/abc/model", environment={"SAGEMAKER_MULTI_MODEL": "true"})
    body = {"model_name": "abc", "url": "/opt/ml/models/abc/model"}
    assert requests.post(f"{url}/models", json=body, timeout=120).status_code == 200
    assert species(url, "/models/abc/invoke") == ["setosa", "virginica"]


def test_docker_stop_finishes_the_request(run, tmp_path):
    container, url = run(copy_model("slow", tmp_path / "model"))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(requests.post, f"{url}/invocations", data="3", timeout=60)
        eventually(lambda: "in_flight 1.0" in requests.get(f"{url}/metrics", timeout=5).text)
        container.stop(timeout=30)
        assert reply.result().json() == {"predictions": [True]}
    assert container.wait()["StatusCode"] == 0


def test_the_default_target_with_a_stand_in_for_tf_serving(client, run, stand_in):
    image = build("localhost/sagemaker-tfs-test:default", "--build-arg", f"TFS_IMAGE={stand_in}")
    container, _ = run(IRIS, image=image, wait=False)
    assert container.wait()["StatusCode"] == 1
    log = container.logs().decode()
    assert "engine: TF Serving (/usr/bin/tensorflow_model_server)" in log
    assert "stand-in for TF Serving, given --port=" in log.splitlines()[-1]
    check = "import importlib.util as u, sys; sys.exit(bool(u.find_spec('tensorflow')))"
    container, _ = run(
        IRIS, image=image, wait=False, entrypoint=["python", "-c", check], command=[]
    )
    assert container.wait()["StatusCode"] == 0
