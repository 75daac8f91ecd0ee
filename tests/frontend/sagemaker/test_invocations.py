import gzip
import io
import json
import re
import socket
import subprocess

import numpy as np
import pytest
import requests

from tests.support.replay import replay
from tests.support.samples import export, npy, npz
from tests.support.servers import DATA, MODELS, Server, copy_model, eventually, write


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = copy_model(".", tmp_path_factory.mktemp("models") / "all")
    write(root / "affine/labels.json", '{"stable": 1}')
    write(root / "affine/serving.toml", "[traffic]\n2 = 1")
    write(root / "code/predict.py", "")
    export(
        root / "matrix/1", {"serving_default": (lambda x: {"y": x @ [[2.0]]}, "float32", [None, 1])}
    )
    with Server(root, SAGEMAKER_TFS_MAX_BODY_MB=40).ready() as server:
        yield server


@pytest.fixture(scope="module")
def batch_server():
    variables = {"SAGEMAKER_TFS_JSONLINES_PER_RECORD": "true"}
    with Server(
        MODELS, SAGEMAKER_TFS_ACCESS_LOG="emf", SAGEMAKER_BATCH="true", **variables
    ).ready() as server:
        yield server


def test_corpus(serve):
    assert replay(DATA / "sagemaker.jsonl", serve(MODELS).url) == (57, 57)


@pytest.mark.parametrize(
    ("attributes", "body", "expected"),
    [
        ("tfs-model-label=stable", "[[2]]", {"predictions": [[3.0]]}),
        ("tfs-model-name=echo,tfs-signature-name=int32", '{"inputs": 7}', {"outputs": 7}),
        (
            "tfs-model-name=echo,tfs-signature-name=string",
            json.dumps('"instances": ] ['),
            {"predictions": ['"instances": ] [']},
        ),
        (
            "tfs-model-name=echo,tfs-signature-name=pair",
            '[{"a": 1, "b": 2}]',
            {"predictions": [{"c": 2.0, "d": 4.0}]},
        ),
        (
            "tfs-method=regress,tfs-signature-name=regress",
            '{"x": 2.0}\n{"x": 4.0}',
            {"results": [4.0, 5.0]},
        ),
        (None, b'\xef\xbb\xbf{"instances": [2]}', {"predictions": [4.0]}),
    ],
)
def test_bodies_with_no_content_type(server, attributes, body, expected):
    assert server.invoke(body, attributes=attributes).json() == expected


def test_a_second_document_is_not_silently_lost(server):
    assert server.invoke('{"instances": [1]}\n{"instances": [2]}').status_code == 400


@pytest.mark.parametrize(
    "name", ["../affine", "affine:predict?", "affine%2fversions%2f1", "affine#", "a b"]
)
def test_a_name_reaches_no_other_path(server, name):
    assert server.invoke([[1]], attributes=f"tfs-model-name={name}").status_code in (400, 404)


def test_chunked_gzip_and_large_bodies(server):
    rows = np.arange(40_000).reshape(-1, 4) % 7
    expected = (rows @ [[1, 0.5], [2, 0.25], [3, -1], [4, 0]]).tolist()
    body = json.dumps({"instances": rows.tolist()}).encode()
    for data, headers in (
        (iter([body[:9], body[9:]]), {}),
        (gzip.compress(body), {"Content-Encoding": "gzip"}),
        ("\n".join(map(json.dumps, rows.tolist())), {}),
    ):
        reply = server.invoke(data, attributes="tfs-model-name=tabular", headers=headers)
        assert reply.json() == {"predictions": expected}


def test_bodies_over_the_limit(server):
    megabyte = bytes(1 << 20)
    for data, headers in (
        (megabyte * 41, {}),
        (iter([megabyte] * 41), {}),
        (gzip.compress(megabyte * 41), {"Content-Encoding": "gzip"}),
    ):
        reply = server.invoke(data, headers=headers)
        assert (reply.status_code, "MAX_BODY_MB" in reply.json()["error"]) == (413, True)
    spaces = [b" " * (1 << 20)] * 35
    assert server.invoke(iter([b"[[2]", *spaces, b"]"])).json() == {"predictions": [[4.0]]}


def test_reply_formats(server, batch_server):
    body, model = "id,city,age\n1,Oslo,30\n\n2,Rome,41\n", "tfs-model-name=customers"
    assert server.invoke(body, "text/csv", model, "text/csv").text == "0,1,15.0\n-1,2,20.5\n"
    whole = server.invoke(body, "text/csv", model, "application/jsonlines")
    assert whole.headers["Content-Type"] == "application/jsonlines"
    assert "\n" not in whole.text and len(whole.json()["predictions"]) == 2
    assert batch_server.invoke([[2], [4]], accept="application/jsonlines").text == "[4.0]\n[5.0]\n"
    assert server.invoke([[2]], accept="text/html, text/csv;q=0.9, */*;q=0.1").text == "4.0\n"
    arrays = np.load(
        io.BytesIO(server.invoke(body, "text/csv", model, "application/x-npz").content)
    )
    assert arrays["key"].tolist() == [1, 2]
    assert server.invoke(body, "text/csv", model, "application/x-npy").status_code == 406


def test_batch_transform_joins_line_for_line(batch_server):
    expected = {"MaxConcurrentTransforms": 1, "MaxPayloadInMB": 6}
    assert batch_server.get("/execution-parameters").json() == expected
    body = "id,city,age\n1,Oslo,30\n\n2,Rome,41\n"
    reply = batch_server.invoke(body, "text/csv", "tfs-model-name=customers", "text/csv")
    assert reply.text == "city_index,key,score\n0,1,15.0\n\n-1,2,20.5\n"
    image = json.dumps(np.ones((8, 8, 3)).tolist())
    kind = "application/jsonlines"
    assert batch_server.invoke(image, kind, "tfs-model-name=image", kind).text == "[1.0,1.0,1.0]\n"


def test_one_csv_column_reaches_a_model_that_needs_a_matrix(server):
    assert server.invoke("1\n2", "text/csv", "tfs-model-name=matrix").json() == {
        "predictions": [[2], [4]]
    }


def test_errors_lead_with_the_cause(server):
    model = "tfs-model-name=tabular"
    for reply in (
        server.invoke({"instances": [[1, 2, 3]]}, attributes=model),
        server.invoke(npy(np.ones((1, 3))), "application/x-npy", model),
        server.invoke(npz(np.ones((1, 3))), "application/x-npz", model),
    ):
        assert reply.json()["error"].startswith(
            "input 'features' expects shape [-1, 4], got [1, 3]"
        )
    error = server.invoke("x", "application/pdf").json()["error"]
    assert "text/csv" in error and "image/jpeg" in error and "code/predict.py" in error
    assert "code/predict.py" in server.log
    assert (server.get("/invocations").status_code, server.get("/nope").status_code) == (
        405,
        404,
    )
    assert server.post("/ping").status_code == 200


def exchange(server, *pieces):
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        replies = b""
        for piece in pieces[:-1]:
            connection.sendall(piece)
            replies += connection.recv(65536)
        connection.sendall(pieces[-1])
        return replies + connection.makefile("rb").read()


def test_http_as_clients_speak_it(server):
    head, close = (
        b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n",
        b"Connection: close\r\n",
    )
    pipelined = exchange(server, head + b"\r\n2" + head + close + b"\r\n4")
    assert re.findall(rb"\[(\d)\.0", pipelined) == [b"4", b"5"]
    waited = exchange(server, head + close + b"Expect: 100-continue\r\n\r\n", b"2")
    assert waited.startswith(b"HTTP/1.1 100") and b"[4.0" in waited
    upgrade = b"Connection: Upgrade, close\r\nUpgrade: h2c\r\n\r\n2"
    assert b"[4.0" in exchange(server, head + upgrade)
    assert b"[4.0" in exchange(server, head.replace(b"1.1", b"1.0") + b"\r\n2")
    assert exchange(server, b"HEAD /ping HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n")
    for request, status in (
        (b"not http\r\n\r\n", b"400"),
        (head + b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n", b"400"),
        (b"PURGE /ping HTTP/1.0\r\n\r\n", b"400"),
        (head + b"X: " + b"x" * 100_000, b"431"),
        (head.replace(b": 1\r", b": 99999999999\r") + b"\r\n", b"413"),
    ):
        reply = exchange(server, request)
        assert reply.split()[1] == status and b'{"error":' in reply


def test_no_front_end_process_imports_tensorflow(server):
    server.predict([1])
    others = set(server.family()) - set(server.engines())
    assert set(server.workers()) <= others
    for pid in (server.process.pid, *(process.pid for process in others)):
        with open(f"/proc/{pid}/maps") as maps:
            assert "libtensorflow" not in maps.read()


def test_the_summary_has_a_curl_line_that_works(server):
    assert "model: affine, versions 1, 2, stable=1 (the default model)" in server.log
    (line,) = re.findall(r"try: (.*)", server.log)
    assert json.loads(subprocess.check_output(line, shell=True, timeout=30)) == {"outputs": [[3.0]]}


def test_logs_and_timing(server, batch_server):
    headers = {"X-Amzn-SageMaker-Inference-Id": 'id" status=1'}
    reply = server.invoke('["a-secret"]', headers=headers)
    assert re.findall(r"(\w+);dur=", reply.headers["Server-Timing"]) == [
        "queue",
        "decode",
        "model",
        "encode",
    ]
    eventually(lambda: r'id="id\" status=1" POST /invocations status=400' in server.log)
    assert "a-secret" not in server.log
    batch_server.invoke([[1]], headers={"X-Amzn-SageMaker-Inference-Id": "abc-1"})
    (line,) = eventually(
        lambda: [line for line in batch_server.log.splitlines() if "abc-1" in line]
    )
    record = json.loads(line)
    (directive,) = record["_aws"]["CloudWatchMetrics"]
    assert {metric["Name"] for metric in directive["Metrics"]} | set(
        *directive["Dimensions"]
    ) <= record.keys()
    assert (record["model"], record["version"], record["status"]) == ("affine", "2", 200)


def test_clients_cannot_create_label_values(server):
    server.invoke([[1]], attributes="tfs-model-name=invented")
    server.invoke([[1]], attributes="tfs-model-version=987654")
    requests.get(f"{server.url}/v1/models/invented", timeout=10)
    server.get("/invented")
    text = server.get("/metrics").text
    assert "invented" not in text and 'version="987654"' not in text
    assert server.metric("requests_total", model="", status="404") >= 3
