"""KServe v1's health routes, through KServe's own client."""

import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.servers import MODELS, ROOT, Server, eventually

# In a process of its own, since it and tritonclient define the same protobuf messages.
CLIENT = """
import asyncio, json, sys
import httpx
from kserve import InferenceRESTClient, RESTConfig

async def main(url):
    async with InferenceRESTClient(RESTConfig(protocol="v1", retries=0)) as v1:
        try:
            missing = await v1.is_model_ready(url, "nope")
        except httpx.HTTPStatusError as error:
            missing = error.response.status_code
        return {
            "live": await v1.is_server_live(url),
            "ready": await v1.is_model_ready(url, "affine"),
            "missing": missing,
            "answer": await v1.infer(url, {"instances": [[2]]}, "affine"),
        }

print(json.dumps([asyncio.run(main(url)) for url in sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def runtime():
    """A server with the variables of the manifest."""
    manifest = next(yaml.safe_load_all((ROOT / "container/kserve.yaml").read_text()))
    variables = {
        entry["name"]: entry["value"] for entry in manifest["spec"]["containers"][0]["env"]
    }
    with Server(MODELS, **variables).ready() as server:
        yield server


def test_kserves_client(server, runtime):
    command = [sys.executable, "-c", CLIENT, runtime.url, server.url]
    opted_in, by_default = json.loads(subprocess.check_output(command, timeout=120))
    common = {"live": True, "missing": 404, "answer": {"predictions": [[4]]}}
    assert opted_in == common | {"ready": True}
    assert by_default == common | {"ready": None}


def test_tf_servings_replies_win_by_default(server):
    assert server.get("/v1/models").status_code == 400
    assert list(server.get("/v1/models/affine").json()) == ["model_version_status"]


def test_the_list_of_models(runtime):
    assert runtime.get("/v1/models").json() == {"models": sorted(p.name for p in MODELS.iterdir())}


def test_tf_servings_status_is_still_there(runtime):
    def versions(reply):
        return sorted(reply["model_version_status"], key=lambda status: status["version"])

    ours, theirs = (runtime.get(f"{root}/v1/models/affine").json() for root in ("", "/tfs"))
    assert (ours["name"], ours["ready"]) == ("affine", True) and "ready" not in theirs
    assert versions(ours) == versions(theirs)
    assert list(runtime.get("/v1/models/affine/versions/1").json()) == ["model_version_status"]
    assert "metadata" in runtime.get("/v1/models/affine/metadata").json()


def test_probes_are_not_counted_but_mistakes_on_their_path_are(runtime):
    before = runtime.metric("requests_total")
    assert all(runtime.get(path).ok for path in ("/", "/v1/models", "/v1/models/affine"))
    assert runtime.metric("requests_total") == before
    assert "/invocations" in runtime.post("/").json()["error"]
    with socket.create_connection(("127.0.0.1", runtime.port), 30) as client:
        client.sendall(b"GET \0 HTTP/1.1\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 400"
    assert runtime.metric("requests_total") == before + 2


def test_a_model_whose_engine_is_down(runtime):
    runtime.engines()[0].kill()
    eventually(lambda: runtime.get("/v1/models/affine").status_code == 503)
    down = {
        "name": "affine",
        "version": "1",
        "state": "UNAVAILABLE",
        "reason": "its engine is down",
    }
    assert runtime.post("/v2/repository/index").json()[0] == down
    assert runtime.post("/v2/repository/index", json={"ready": True}).json() == []
    assert runtime.get("/").json() == {"status": "alive"}
    eventually(lambda: runtime.get("/v1/models/affine").ok)
