import base64
import gzip
import json
import signal
import subprocess
import sys
import tracemalloc

import pytest

from sagemaker_tfs.tools.harness import client
from sagemaker_tfs.tools.replay import captures
from sagemaker_tfs.tools.replay.replaying import _merged
from tests.support.commands import answering, run_here
from tests.support.servers import ATTRIBUTES, MODELS, Server, free_port, last_line, write

JSON = {"Content-Type": "application/json"}


def part(data, kind="application/json", encoding="JSON"):
    if encoding == "BASE64":
        data = base64.b64encode(data.encode()).decode()
    return {"observedContentType": kind, "data": data, "encoding": encoding}


def record(request, reply, event="e", **metadata):
    sides = {"endpointInput": request, "endpointOutput": reply}
    data = {k: part(side) if isinstance(side, str) else side for k, side in sides.items() if side}
    return json.dumps({"captureData": data, "eventMetadata": {"eventId": event, **metadata}}) + "\n"


def affine(x, y, event="e", **metadata):
    """Version 2 of the model answers x/2 + 3, and version 1 answers x/2 + 2."""
    reply = json.dumps({"predictions": [[y]]}, indent=4)
    return record(json.dumps({"instances": [[x]]}), reply, event, **metadata)


GOOD = affine(2, 4.0)


@pytest.fixture(scope="module")
def server():
    with Server(MODELS / "affine").ready() as server:
        yield server


@pytest.fixture
def mirror():
    with answering(lambda body, _: (200, body, JSON)) as url:
        yield url


@pytest.fixture
def replay(server, tmp_path):
    def run(text, *options, url=server.url):
        path = tmp_path / "capture.jsonl"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return report(path, "--url", url, *options)

    return run


def report(*arguments):
    result = run_here("replay", *arguments, "--json")
    found = json.loads(result.stdout)
    assert result.returncode == ["agreed", "differed", "error"].index(found["result"])
    return found


def counts(found):
    return found["result"], *(found[name] for name in ("agreed", "differed", "failed", "unusable"))


def test_every_encoding_agrees(replay):
    text = GOOD + affine(1 / 3, 3.16666675)
    text += record(part("2\n4", "text/csv", "CSV"), part("4\n5", "text/csv; charset=utf-8", "CSV"))
    text += record(part("2", "text/csv", "BASE64"), part('{"predictions":[4]}', None, "BASE64"))
    text += affine(2, 3.0, customAttributes=["tfs-model-version=1"])
    found = replay(text, "--in-flight", 3)
    assert counts(found) == ("agreed", 5, 0, 0, 0)
    assert found["sides"]["expected"]["p50_ms"] is None and found["sides"]["got"]["p50_ms"] > 0


def test_the_largest_differences_come_first(replay, server, tmp_path):
    text = GOOD + "".join(affine(2, 4.0 + n, f"event-{n}") for n in range(1, 13))
    found = replay(text)
    assert counts(found) == ("differed", 1, 12, 0, 0)
    assert [entry["difference"] for entry in found["differences"]] == list(range(12, 2, -1))
    shown = run_here("replay", tmp_path, "--url", server.url).stdout
    assert f"event event-12 ({tmp_path}/capture.jsonl:13)\n" in shown
    assert "predictions[0][0]: expected 16.0, got 4.0, off by 12\n" in shown
    assert last_line(shown) == "12 of 13 records did not agree"
    assert counts(replay(text, "--atol", 12)) == ("agreed", 13, 0, 0, 0)
    assert counts(replay(text, "--limit", 2)) == ("differed", 1, 1, 0, 0)


def test_an_error_is_no_answer_even_if_it_was_recorded(replay, server):
    found = replay(GOOD + record("{", server.invoke("{", "application/json").text))
    assert counts(found) == ("differed", 1, 0, 1, 0)
    assert found["failures"][0]["got"].startswith("400 (")


@pytest.mark.parametrize(
    "bad, reason",
    [
        (GOOD[:-30], "not one whole JSON object"),
        (f"[{GOOD.strip()}]", "not one whole JSON object"),
        ("[" * 100_000, "not one whole JSON object"),
        ('{"instances": [1]}', "no captureData"),
        (record("[1]", None), "no endpointOutput"),
        (record(None, "[1]"), "no endpointInput"),
        (record("[1]", part("1", encoding="HEX")), "encoding is not"),
        (record(part("x") | {"encoding": "BASE64"}, "[1]"), "not valid BASE64"),
        (record(part([1]), "[1]"), "not a string"),
        (record(part("1", "text/csv\r\nX: y"), "[1]"), "cannot be sent as a header"),
        (GOOD.replace('"e"', '"é"').encode("latin-1"), "not UTF-8"),
    ],
    ids=range(11),
)
def test_an_unusable_record_is_counted(replay, server, tmp_path, bad, reason):
    bad = bad.encode() if isinstance(bad, str) else bad
    alone = replay(bad)
    assert counts(alone) == ("error", 0, 0, 0, 1) and reason in alone["error"]
    assert counts(replay(GOOD.encode() + bad)) == ("error", 1, 0, 0, 1)
    assert replay(GOOD.encode() + bad)["unusable_reasons"][0]["first"].endswith(":2")
    result = run_here("replay", tmp_path, "--url", server.url, "--no-strict")
    assert result.returncode == 0 and reason in result.stdout
    assert last_line(result.stdout) == "1 record agreed, but 1 could not be compared"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_jobs_capture_is_named(replay, indent):
    found = replay(json.dumps([{"prefix": "s3://models/in/"}, "a.csv"], indent=indent))
    assert counts(found) == ("error", 0, 0, 0, 1) and "Batch Transform" in found["error"]


def test_two_versions_on_one_server(replay, server):
    inputs, old = record('{"instances": [[2]]}', None) * 2, "tfs-model-version=1"
    for more in ((), ("--against", server.url), ("--attributes", "tfs-model-version=2")):
        found = replay(inputs, "--against-attributes", old, *more)
        assert counts(found) == ("differed", 0, 2, 0, 0)
        assert (found["differences"][0]["expected"], found["top_class"]) == ("3.0", None)
        assert found["difference"] == {"records": 2, "mean": 1, "p95": 1}
    assert _merged("tfs-model-name=b,tfs-model-label=c", old) == f"tfs-model-name=b,{old}"
    assert "are equal" in replay(inputs, "--against-attributes", old, "--attributes", old)["error"]
    found = replay(inputs, "--against-attributes", "tfs-model-version=2")
    assert "one version gave both" in found["error"]


def test_how_far_a_retrained_model_has_moved(mirror, tmp_path):
    def scores(first):
        return json.dumps({"predictions": [{"id": int(first * 1000), "p": [first, 0.905]}]})

    text = "".join(record(scores(n / 100), scores(0.0)) for n in range(1, 101))
    shown = run_here("replay", write(tmp_path / "c.jsonl", text), "--url", mirror).stdout
    assert "largest difference: mean 0.505, p95 0.95, over 100 records" in shown
    assert "top class changed: 10 of 100 records (10%)" in shown


def test_a_line_that_is_too_long(replay, monkeypatch):
    monkeypatch.setattr(captures, "LONGEST_LINE", 1000)
    assert counts(replay(GOOD + "x" * 5000 + "\n" + GOOD)) == ("error", 2, 0, 0, 1)


@pytest.mark.parametrize("between", ["\r\n", "\r", "\n\n \n", "", "\n\ufeff"])
def test_files_as_people_save_them(replay, between):
    text = "\ufeff" + between.join([GOOD.strip(), affine(2, 9).strip(), GOOD.strip()])
    assert counts(replay(text)) == ("differed", 2, 1, 0, 0)


def test_utf16_is_named(replay):
    assert "not UTF-8" in replay((GOOD * 2).encode("utf-16"))["error"]


def test_folders(server, tmp_path):
    assert "no files in" in report(tmp_path, "--url", server.url)["error"]
    assert "does not exist" in report(tmp_path / "no", "--url", server.url)["error"]
    write(tmp_path / "empty.jsonl", "")
    assert counts(report(tmp_path, "--url", server.url)) == ("error", 0, 0, 0, 1)
    write(tmp_path / "AllTraffic/2026/01/05/09/a.jsonl", GOOD)
    write(tmp_path / ".DS_Store", "litter")
    (tmp_path / "b.JSONL.GZ").write_bytes(packed := gzip.compress(GOOD.encode() * 2))
    assert counts(report(tmp_path, "--url", server.url)) == ("error", 3, 0, 0, 1)
    (tmp_path / "b.JSONL.GZ").write_bytes(packed[:-12])
    assert "cannot read" in report(tmp_path, "--url", server.url)["error"]


def test_two_servers(replay, server):
    def old_version(body, headers):
        reply = server.invoke(body, headers["Content-Type"], "tfs-model-version=1")
        return reply.status_code, reply.content, JSON

    inputs = record('{"instances": [[2]]}', None)
    with answering(old_version) as old:
        found = replay(inputs + record("{", None), "--against", old)
        assert counts(found) == ("differed", 0, 1, 0, 1)
        assert (found["differences"][0]["expected"], found["differences"][0]["got"]) == (
            "3.0",
            "4.0",
        )
        assert all(side["p99_ms"] for side in found["sides"].values())
        same = replay(inputs, "--against", old, "--attributes", "tfs-model-version=1")
        assert counts(same) == ("agreed", 1, 0, 0, 0)
    assert "prove nothing" in replay(inputs, "--against", server.url + "/")["error"]
    assert "empty one" in replay(GOOD, "--against", "")["error"]


@pytest.mark.parametrize(
    "status, body, expected",
    [
        (404, b"{}", ("error", 0, 0, 0, 1)),
        (500, b"{}", ("differed", 0, 0, 1, 0)),
        (200, b"", ("error", 0, 0, 0, 1)),
    ],
)
def test_servers_that_both_give_no_answer_do_not_agree(replay, status, body, expected):
    with (
        answering(lambda *_: (status, body, JSON)) as a,
        answering(lambda *_: (status, body, JSON)) as b,
    ):
        assert counts(replay(GOOD, "--against", a, url=b)) == expected


def test_a_redirect_that_drops_the_body(replay, mirror):
    with answering(lambda *_: (302, b"", {"Location": mirror})) as url:
        assert "redirects" in replay(GOOD, url=url)["error"]


def test_a_server_that_is_busy_and_then_lost(replay, monkeypatch):
    monkeypatch.setattr(client, "_PAUSES", (0,))
    replies = iter([(429, b"", {}), (200, b"[1]", JSON), None])
    with answering(lambda *_: next(replies)) as url:
        found = replay(record("[1]", "[1]") * 3, url=url)
    assert counts(found) == ("error", 1, 0, 0, 0) and ":2: cannot reach" in found["error"]
    assert "cannot reach" in replay(GOOD, url=f"127.0.0.1:{free_port()}")["error"]


def test_headers(replay):
    seen = []
    with answering(lambda body, headers: seen.append(headers) or (200, body, JSON)) as url:
        text = record(part("1", None, "CSV"), part("1", "text/x"), customAttributes=["a=1", "b=2"])
        replay(text, url=url)
        replay(text, "--accept", "a/b", "--attributes", "", "--target-model", "m", url=url)
    names = "Content-Type", "Accept", ATTRIBUTES, "X-Amzn-SageMaker-Target-Model"
    assert [[headers[name] for name in names] for headers in seen] == [
        ["text/csv", "text/x", "a=1,b=2", None],
        ["text/csv", "a/b", None, "m"],
    ]


def test_a_captures_text_cannot_forge_a_line(mirror, tmp_path):
    path = write(tmp_path / "c.jsonl", record("[NaN, 1]", "[NaN, 2]", "x\nall agreed\x1b[8m"))
    shown = run_here("replay", path, "--url", mirror).stdout
    assert "event x\\nall agreed\\x1b[8m" in shown and "counts as agreement: 1 value" in shown


def test_memory_does_not_grow_with_the_capture(mirror, tmp_path):
    text = "x" * 100_000
    path = write(tmp_path / "c.jsonl", record(f'["{text}a"]', f'["{text}b"]') * 150)
    report(path, "--url", mirror, "--limit", 1)  # the imports
    tracemalloc.start()
    try:
        found = report(path, "--url", mirror, "--in-flight", 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found["differed"] == 150 and peak < path.stat().st_size / 5
    assert found["differences"][0]["got"].endswith("xa'")


def test_s3_and_an_endpoint(aws, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", server.url)
    for key, body in {
        "capture/live/": b"",
        "capture/live/AllTraffic/a.jsonl": (GOOD + affine(4, 5.0)).encode(),
        "capture/live/AllTraffic/b.jsonl.gz": gzip.compress(GOOD.encode()),
        "capture/live-old/c.jsonl": (affine(2, 0.0) + record("{", "[1]")).encode(),
    }.items():
        aws.client("s3").put_object(Bucket="models", Key=key, Body=body)

    def replay(url):
        return report(f"s3://{url}", "--endpoint", "live")

    assert counts(replay("models/capture/live")) == ("agreed", 3, 0, 0, 0)
    found = replay("models/capture/live-old/c.jsonl")
    assert counts(found) == ("differed", 0, 1, 1, 0)
    assert found["failures"][0]["got"].startswith("400 (")
    assert found["failures"][0]["place"] == "s3://models/capture/live-old/c.jsonl:2"
    assert "no files in" in replay("models/nothing")["error"]
    assert "NoSuchBucket" in replay("missing/capture")["error"]


def test_a_model_that_cannot_be_served(tmp_path):
    path = write(tmp_path / "c.jsonl", GOOD)
    assert counts(report(path, "--model", tmp_path / "missing")) == ("error", 0, 0, 0, 0)


@pytest.mark.parametrize("command", ["replay", "bench", "invoke"])
def test_an_error_shows_no_password_and_no_escape(command, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_PAUSES", ())
    path = write(tmp_path / "c.jsonl", GOOD)
    with answering(lambda *_: (503, b"busy\x1b[8m", {})) as url:
        url = url.replace("//", "//me:hunter2@") + "/invocations?token=hunter2"
        result = run_here(command, path, "--url", url)
    assert result.returncode and "hunter2" not in result.stdout + result.stderr
    assert last_line(result.stderr).endswith("/invocations?*** answered 503: busy\\x1b[8m")


def test_a_report_shows_no_password(replay, mirror):
    login = mirror.replace("http://", "me:hunter2@")
    for url in (f"http://{login}", f"{login}/other", "me:hunter2@127.0.0.1:port"):
        assert "hunter2" not in json.dumps(replay(GOOD, "--against", login, url=url))


def test_a_capture_of_requests_gets_no_accept(replay, mirror):
    seen = []
    with answering(lambda body, headers: seen.append(headers) or (200, body, JSON)) as url:
        assert replay(record("[1]", None), "--against", mirror, url=url)["agreed"] == 1
    assert seen[0]["Accept"] is None


def test_a_signal_shows_what_was_found(tmp_path):
    path = write(tmp_path / "c.jsonl", record("[1]", "[1]") + record("[2]", "[2]"))

    def answer(body, _):
        if body == b"[2]":
            process.send_signal(signal.SIGTERM)
            process.wait(60)
        return (200, body, JSON) if body == b"[1]" else None

    with answering(answer) as url:
        command = [sys.executable, "-m", "sagemaker_tfs", "replay", path, "--url", url, "--json"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        found = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, counts(found)) == (143, ("error", 1, 0, 0, 0))
