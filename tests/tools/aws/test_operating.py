"""status, logs and rollback."""

import json
import signal
import time
from functools import partial

import pytest

from tests.support.servers import COMMAND, Process, last_line, run_command
from tests.tools.aws.account import ECR, GREEN, NEW, OLD_URL, SERVERLESS, blue, container
from tests.tools.aws.test_updates import LOCKED_DOWN, PIPELINE, difference, put_alarm

GROUP = "/aws/sagemaker/Endpoints/demo"


@pytest.fixture
def theirs(account):
    account.s3.put_object(Bucket="models", Key="old/model.tar.gz", Body=b"")
    return account.endpoint


@pytest.fixture
def rollback(command):
    def run(*options, code=0):
        result = command("rollback", "demo", *options)
        assert result.returncode == code, result.stderr
        return result

    return run


def test_the_installed_commands_show_a_migration_and_take_it_back(account, theirs, deploy):
    theirs(**LOCKED_DOWN | {"container": {"Environment": {"TOKEN": "s3cret"}}})
    account.scale(5)
    before = account.snapshot()
    deploy("--image", "ours", "--env", "TOKEN=n3wer", "--instance-type", "ml.m5.large")
    account.resize("blue", DesiredInstanceCount=7)
    status, result = run_command("status", "demo"), run_command("rollback", "demo")
    for line in (
        "demo is InService",
        "variant blue: 7 x ml.m5.large, weight 1",
        "  scaling: 2 to 9",
        "  image: ours\n  model: s3://models/demo/",
        "  theirs, created 20",
        f"    image: example/old:7\n    model: {OLD_URL}\n    variables: TOKEN",
    ):
        assert line in status.stdout, status.stdout + status.stderr
    assert result.returncode == 0 and "a copy of theirs" in result.stdout, result.stderr
    assert '~ model.PrimaryContainer.Image: "ours" -> "example/old:7"' in difference(result)
    shown = status.stdout + result.stdout + result.stderr
    assert "s3cret" not in shown and "n3wer" not in shown
    blue(before)["InitialInstanceCount"] = 7
    before["running"][0].update(DesiredInstanceCount=7, CurrentInstanceCount=7)
    assert account.snapshot() == before


def test_which_deployment_is_the_previous_one(account, deploy, command, rollback):
    def value():
        return container(account.snapshot())["Environment"]["A"]

    deploy(*NEW, "--env", "A=first")
    first = account.describe()["EndpointConfigName"]
    assert "no earlier deployment" in last_line(rollback(code=1).stderr)
    assert "already runs" in last_line(rollback("--to", first, code=1).stderr)
    assert "no endpoint config named" in last_line(rollback("--to", "typo", code=1).stderr)
    deploy("--env", "A=second")
    account.hosting.failure = "did not start"
    account.hosting.refuse("DeleteEndpointConfig")
    deploy("--env", "A=never-ran", code=1)
    deploy("--env", "A=third")
    deploy("--instances", 3)
    account.hosting.writes.clear()
    dry = rollback("--dry-run")
    assert "second" not in dry.stdout + dry.stderr and not account.hosting.writes
    assert difference(rollback()) == difference(dry) == ["~ model.PrimaryContainer.Environment.A"]
    assert value() == "second"
    rollback()
    assert value() == "third"
    rollback("--to", first)
    assert value() == "first" and account.snapshot()["running"][0]["DesiredInstanceCount"] == 3
    earlier = json.loads(command("status", "demo", "--json").stdout)["earlier"]
    assert len(earlier) == 6 and earlier[-1]["config"] == first


@pytest.mark.parametrize("kind", ["Model", "EndpointConfig", "archive"])
def test_a_deployment_that_is_no_longer_whole(account, theirs, deploy, rollback, command, kind):
    theirs()
    deploy()
    if kind == "archive":
        account.s3.delete_object(Bucket="models", Key="old/model.tar.gz")
    else:
        account.call(f"Delete{kind}", {f"{kind}Name": "theirs"})
    account.hosting.writes.clear()
    assert ("found none" if kind == "archive" else "was deleted") in rollback(code=1).stderr
    assert not account.hosting.writes and command("status", "demo").returncode == 0


def test_an_alarm_does_not_stop_a_rollback_and_guards_the_next_update(
    aws, account, theirs, deploy, rollback
):
    put_alarm(aws)
    theirs()
    deploy("--canary", 10, "--alarm", "errors")
    guardrails = account.snapshot()["guardrails"]
    set_alarm = partial(
        aws.client("cloudwatch").set_alarm_state, AlarmName="errors", StateReason=""
    )
    set_alarm(StateValue="ALARM")
    rollback()
    after = account.snapshot()
    assert container(after)["ModelDataUrl"] == OLD_URL and not after["guardrails"]
    set_alarm(StateValue="OK")
    deploy()
    assert account.snapshot()["guardrails"] == guardrails


def test_one_variant_goes_back_alone(account, theirs, deploy, rollback):
    theirs(others=[GREEN])
    deploy("--variant", "blue")
    deploy("--variant", "green", "--env", "A=b")
    green = account.snapshot()["config"]["ProductionVariants"][1]
    assert "choose one with --variant" in rollback(code=1).stderr
    rollback("--variant", "blue")
    after = account.snapshot()
    assert container(after)["ModelDataUrl"] == OLD_URL
    assert after["config"]["ProductionVariants"][1] == green


@pytest.mark.parametrize("options", [("--serverless", 4096), ("--instance-type", "ml.c5.large")])
def test_what_was_serverless_keeps_its_capacity(account, theirs, deploy, rollback, options):
    theirs(variant=SERVERLESS)
    deploy(*options)
    before = account.snapshot()
    rollback()
    container(before)["ModelDataUrl"] = OLD_URL
    assert account.snapshot() == before


def test_a_rollback_runs_the_image_of_that_time(aws, account, theirs, deploy, rollback):
    def push(layer):
        kind = "application/vnd.docker.distribution.manifest.v2+json"
        manifest = json.dumps({"mediaType": kind, "layers": [{"size": 1, "digest": layer}]})
        pushed = ecr.put_image(repositoryName="serving", imageManifest=manifest, imageTag="latest")
        return f"{ECR}@{pushed['image']['imageId']['imageDigest']}"

    def runs(image):
        variant = account.hosting.endpoints["demo"]["ProductionVariants"][0]
        variant["DeployedImages"] = [{"ResolvedImage": image}]

    ecr = aws.client("ecr")
    ecr.create_repository(repositoryName="serving")
    theirs(container={"Image": f"{ECR}:latest"})
    runs(good := push("a:1"))
    bad = push("a:2")
    deploy("--image", f"{ECR}:latest", model=OLD_URL)
    runs(bad)
    rollback()
    assert container(account.snapshot())["Image"] == good


def test_status_of_endpoints_that_deploy_cannot_update(account, command):
    assert command("status").stdout == "no endpoints in us-east-1\n"
    assert "no endpoint named 'demo'" in command("status", "demo").stderr
    account.hosting.failure = "it broke\x1b[2J"
    account.endpoint(model=PIPELINE, config={"ShadowProductionVariants": [GREEN]})
    shown = command("status", "demo").stdout
    assert "demo is Failed" in shown and "failure: it broke\\x1b[2J" in shown
    found = json.loads(command("status", "demo", "--json").stdout)["variants"]
    assert [(v["name"], v["shadow"]) for v in found] == [("blue", False), ("green", True)]
    assert [each["image"] for each in found[0]["containers"]] == ["a", "b"]
    assert command("status").stdout.splitlines()[1].startswith("demo  ")
    assert [each["name"] for each in json.loads(command("status", "--json").stdout)] == ["demo"]
    account.call("DeleteEndpointConfig", {"EndpointConfigName": "theirs"})
    assert command("status", "demo").returncode == 0


def test_logs(aws, command):
    def put(instance, age, message):
        event = {"timestamp": int((time.time() - age) * 1000), "message": message}
        logs.put_log_events(logGroupName=GROUP, logStreamName=instance, logEvents=[event])

    def printed(*options):
        return [line[21:] for line in command("logs", "demo", *options).stdout.splitlines()]

    assert "no log group" in last_line(command("logs", "demo").stderr)
    assert command("logs", "demo", "--since", "10").returncode == 2
    logs = aws.client("logs")
    logs.create_log_group(logGroupName=GROUP)
    for instance in ("v/i-1", "v/i-2"):
        logs.create_log_stream(logGroupName=GROUP, logStreamName=instance)
    put("v/i-1", 3600, "old")
    put("v/i-2", 30, "first\x1b]0;title\x07\r\x9b\nmore\n")
    put("v/i-1", 5, "second")
    recent = [r"v/i-2 first\x1b]0;title\x07\r\x9b", "v/i-2 more", "v/i-1 second"]
    assert printed() == recent and printed("--since", "2h") == ["v/i-1 old", *recent]
    with Process([COMMAND, "logs", "demo", "--follow"], {}) as running:
        running.wait_for(lambda: "second" in running.log)
        put("v/i-2", 20, "late")
        running.wait_for(lambda: "late" in running.log)
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(60) == 130
        assert [line[21:] for line in running.log.splitlines()] == [*recent, "v/i-2 late"]
