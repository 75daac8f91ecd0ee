"""What each release offered still works, and what it stored still opens. See README.md."""

import inspect
import json
import shlex
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path
from string import Template
from typing import NamedTuple

import grpc
import pytest
import requests
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from prometheus_client.parser import text_string_to_metric_families

import sagemaker_tfs
from tests.support.servers import (
    ATTRIBUTES,
    BIN,
    Server,
    environment,
    eventually,
    free_port,
    in_parallel,
    last_line,
    run_command,
    write,
)

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.toml"))


class Break(NamedTuple):
    """A deliberate change to what a release promised. CHANGELOG.md explains each one."""

    release: str
    old: str  # text in its interface.toml
    new: str  # the right answer now
    upgrade: tuple[str, str] | None = None  # a file that keeps the old answers, and its text


BREAKS = [
    # A version labelled `stable` is the default. The archive is served as it was stored, and
    # imported/ after the upgrade step.
    Break(
        "1",
        old="reply = { chosen = 4, stable = 3 }",
        new="reply = { chosen = 3, stable = 3 }",
        upgrade=("imported/affine/serving.toml", "[traffic]\ncanary = 1"),
    ),
    # The relay is gone, and its variable is ignored.
    Break("1", '"SAGEMAKER_TFS_RELAY_MAX_BYTES",', ""),
    # The embedded engine has no REST port.
    Break("1", '"--rest_api_port=0",', ""),
    Break("1", '"--rest_api_num_threads=1",', ""),
    Break("1", '"--rest_api_timeout_in_ms=30000",', ""),
    Break("1", '"--rest_api_enable_cors_support=false",', ""),
]


@pytest.fixture(scope="module", params=RELEASES, ids=attrgetter("name"))
def release(request, tmp_path_factory):
    """A copy of the release's folder, with the deliberate breaks applied."""
    folder = tmp_path_factory.mktemp("release") / request.param.name
    shutil.copytree(request.param, folder)
    text = (folder / "interface.toml").read_text(encoding="utf-8")
    for change in BREAKS:
        if change.release == folder.name:
            assert change.old in text, change
            text = text.replace(change.old, change.new)
            if change.upgrade:
                write(folder / change.upgrade[0], change.upgrade[1])
    (folder / "interface.toml").write_text(text, encoding="utf-8")
    return folder


class Interface(dict):
    """A release lists only what it added, so a test of a group that it lacks is skipped."""

    def __missing__(self, group):
        pytest.skip(f"this release added no {group}")


@pytest.fixture(scope="module")
def interface(release):
    return Interface(tomllib.loads((release / "interface.toml").read_text(encoding="utf-8")))


@pytest.fixture(scope="module")
def servers(release):
    """Started together, since each spends seconds importing TensorFlow."""
    with ExitStack() as stack:
        # With batching, or its metric would have no samples.
        imported = Server(release / "imported", grpc=True, SAGEMAKER_TFS_ENABLE_BATCHING="true")
        stack.enter_context(imported)
        archive = stack.enter_context(Server(release / "model.tar.gz"))
        yield {"imported": imported.ready(), "archive": archive.ready()}


class Echo(BaseHTTPRequestHandler):
    """Answers an invocation with its headers. Stands in for the rest of AWS by refusing."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        names = ("Content-Type", "Accept", "X-Amzn-SageMaker-Target-Model")
        if self.path.endswith("/invocations"):
            status, body = 200, " ".join(self.headers.get(name, "") for name in names)
        else:
            status, body = 400, '{"__type": "AccessDeniedException", "message": "Refused"}'
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST


@pytest.fixture(scope="module")
def echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def holds(actual, expected):
    """Equal, except that a later release may add keys."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and holds(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        is_as_long = isinstance(actual, list) and len(actual) == len(expected)
        return is_as_long and all(map(holds, actual, expected))
    return actual == expected


def check_request(server, release, case):
    method, path = case.get("call", "POST /invocations").split()
    headers = {
        "Content-Type": case.get("type"),
        "Accept": case.get("accept"),
        ATTRIBUTES: case.get("attributes"),
        **case.get("headers", {}),
    }
    if "file" in case:
        body = (release / "requests" / case["file"]).read_bytes()
    else:
        body = Template(case.get("body", "")).substitute(release=release).encode()
    reply = requests.request(method, server.url + path, headers=headers, data=body, timeout=120)
    seen = f"{case} got {reply.status_code} {reply.content[:1000]} {reply.headers}"
    assert reply.status_code == case.get("status", 200), seen
    assert case.get("text", "").encode() in reply.content, seen
    assert "reply" not in case or holds(reply.json(), case["reply"]), seen
    for name, part in case.get("reply_headers", {}).items():
        assert part in reply.headers.get(name, ""), seen


@pytest.mark.parametrize("group", ["routes", "attributes", "request_types", "reply_types"])
def test_http(servers, release, interface, group):
    for case in interface[group]:
        check_request(servers["imported"], release, case)


@pytest.mark.parametrize("stored", ["imported", "archive"])
def test_stored_models_are_served(servers, release, interface, stored):
    for case in interface[stored]:
        check_request(servers[stored], release, case)


def test_scripts(launch, release, interface, tmp_path):
    started = {}
    for name in interface["scripts"]:
        shutil.copytree(release / "imported/affine", tmp_path / name / "affine")
        shutil.copytree(release / "scripts" / name, tmp_path / name / "code")
        started[name] = launch(tmp_path / name)
    for name, cases in interface["scripts"].items():
        server = started[name].ready()
        for case in cases:
            check_request(server, release, case)


def test_multi_model_routes(serve, release, interface):
    cases = interface["multi_model_routes"]
    server = serve(release, SAGEMAKER_MULTI_MODEL="true")
    for case in cases:
        check_request(server, release, case)


def test_on_demand(serve, release, interface):
    group = interface["on_demand"]
    server = serve(release, "--on-demand", **group["env"])
    for case in group["routes"]:
        check_request(server, release, case)
    eventually(lambda: all(text in server.log for text in group["logged"]))


def test_programs(release):
    if not (programs := sorted(release.glob("programs/*.py"))):
        pytest.skip("this release added no programs")
    for program in programs:
        command = [sys.executable, program, release]
        subprocess.run(command, env=environment(), check=True, timeout=180)


def test_grpc(servers, release, interface):
    pool = descriptor_pool.DescriptorPool()
    compiled = (release / "protocols.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    with grpc.insecure_channel(servers["imported"].address) as channel:
        for case in interface["grpc"]:
            method = pool.FindMethodByName(case["call"].replace("/", "."))
            request = message_factory.GetMessageClass(method.input_type)()
            json_format.ParseDict(case["request"], request)
            # On the wire, a unary call is a stream of one message.
            replies = channel.stream_stream(f"/{case['call']}")(
                iter([request.SerializeToString()]), timeout=60
            )
            message = message_factory.GetMessageClass(method.output_type).FromString(next(replies))
            replies.cancel()
            reply = json_format.MessageToDict(
                message, preserving_proto_field_name=True, descriptor_pool=pool
            )
            assert holds(reply, case["reply"]), f"{case} got {reply}"


def test_metrics(servers, release, interface):
    server = servers["imported"]
    check_request(server, release, interface["imported"][0])
    families = text_string_to_metric_families(server.get("/metrics").text)
    found = {sample.name: sample.labels for family in families for sample in family.samples}
    for name, labels in interface["metrics"].items():
        assert found[name].keys() >= set(labels), name


@pytest.mark.parametrize("group", ["commands", "other_variables"])
def test_commands(servers, echo, release, interface, tmp_path, group):
    write(tmp_path / "code/inference.py", "raise RuntimeError('this script was run')")
    places = {"release": release, "tmp": tmp_path, "echo": echo}
    places |= {"url": servers["imported"].url, "archive": servers["archive"].url}

    def check(case):
        def fill(text):
            return Template(text).substitute(places, port=free_port())

        variables = {name: fill(value) for name, value in case.get("env", {}).items()}
        arguments = map(fill, shlex.split(case["run"]))
        result = run_command(*arguments, cwd=tmp_path, **{"AWS_ENDPOINT_URL": echo} | variables)
        seen = f"{case} got {result}"
        # An unknown command or flag exits with 2.
        assert result.returncode == int(case.get("fails", 0)), seen
        output = last_line(result.stderr) if result.returncode else result.stdout
        assert fill(case.get("text", "")) in output, seen
        assert "reply" not in case or holds(json.loads(output), case["reply"]), seen
        if "writes" in case:
            assert case.get("written", "").encode() in (tmp_path / case["writes"]).read_bytes(), (
                seen
            )

    in_parallel(check, interface[group], threads=2)


def test_invoke_knows_file_suffixes(echo, interface, tmp_path):
    def sent_type(suffix):
        result = run_command("invoke", "--url", echo, write(tmp_path / f"body.{suffix}", "1"))
        return suffix, result.stdout.partition(" ")[0]

    assert dict(in_parallel(sent_type, interface["suffixes"])) == interface["suffixes"]


def test_inspect_reads_the_archive(release, interface):
    expected = interface["inspected"]
    report = json.loads(run_command("inspect", release / "model.tar.gz", "--json").stdout)
    assert holds(report, expected), report
    model = report["models"][0]
    version = model["versions"][0]
    signature = version["signatures"][0]
    parts = {"report": report, "model": model, "version": version, "signature": signature}
    parts["tensor"] = signature["inputs"][0]
    for part, keys in interface["inspect_keys"].items():
        assert parts[part].keys() >= set(keys), part


def test_engine_flags(interface):
    """An unknown flag is only reported. With no model named, the engine then stops at once."""
    command = [BIN / "sagemaker-tfs-engine", *interface["engine_flags"]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    output = result.stdout + result.stderr
    assert "unknown argument" not in output and "--model_base_path" in last_line(output)


def test_variables_are_read(interface, tmp_path):
    def is_ignored(name):
        result = run_command(
            "serve", tmp_path, **{"SAGEMAKER_BIND_TO_PORT": free_port(), name: "?"}
        )
        return result.returncode != 1 or name not in last_line(result.stderr).split()

    names = interface["checked_variables"]
    assert [n for n, bad in zip(names, in_parallel(is_ignored, names), strict=True) if bad] == []


def test_variables_keep_their_choices(release, interface):
    choices = interface["choices"]

    def check(values):
        variables = {name: value for name, value in zip(choices, values, strict=True) if value}
        result = run_command("inspect", release / "imported", **variables)
        assert result.returncode == 0, result.stderr

    in_parallel(check, zip_longest(*choices.values()))


def test_public_names(interface):
    python = interface["python"]
    assert set(sagemaker_tfs.__all__) >= set(python["names"])
    fields = python["context_fields"]
    assert issubclass(sagemaker_tfs.Context, tuple)
    assert list(sagemaker_tfs.Context._fields[: len(fields)]) == fields
    for name, old in python["functions"].items():
        signature = inspect.signature(attrgetter(name)(sagemaker_tfs))
        positional, every = old["positional"], old["positional"] + old["keyword"]
        for by_place, by_name in (
            (positional[: old["required"]], []),
            (positional, old["keyword"]),
            ([], every),
        ):
            bound = signature.bind(*by_place, **{key: key for key in by_name})
            assert bound.arguments == {key: key for key in by_place + by_name}, name
