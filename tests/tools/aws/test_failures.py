"""A deploy that fails or is interrupted leaves things as they were."""

import signal

import pytest

from sagemaker_tfs.tools.aws import progress
from tests.support.servers import COMMAND, MODELS, Process, eventually, last_line
from tests.tools.aws.account import NEW, SERVERLESS, TARGET, blue, tags
from tests.tools.aws.hosting import Refusal

RETYPE = ("--instance-type", "ml.m5.xlarge", "--instances", 3, "--tag", "of=us", "--tag", "new=1")


@pytest.fixture
def as_it_was(account):
    account.endpoint(tag=tags(of="them"))
    account.scale(5)
    before = account.snapshot(), account.inventory()
    return lambda: (account.snapshot(), account.inventory()) == before


@pytest.mark.parametrize(
    "operation",
    [
        "ListTags",
        "CreateModel",
        "CreateEndpointConfig",
        "AddTags",
        "DeregisterScalableTarget",
        "UpdateEndpoint",
        "RegisterScalableTarget",
        "PutScalingPolicy",
        "PutScheduledAction",
    ],
)
def test_a_refusal_at_any_step(hosting, deploy, as_it_was, operation):
    is_rehearsed = operation.startswith(("Register", "Put"))
    is_retried = operation == "CreateEndpointConfig"  # without the tag that names its predecessor
    hosting.refuse(operation, after=int(is_rehearsed), times=1 + is_retried)
    assert f"{operation} operation: Refused" in last_line(deploy(*RETYPE, code=1).stderr)
    assert as_it_was()


def test_what_was_refused_is_not_undone(hosting, deploy, as_it_was):
    hosting.refuse("CreateEndpointConfig", times=2)
    hosting.refuse("DeleteEndpointConfig")
    assert "Not done" not in deploy(code=1).stderr and as_it_was()


def test_a_policy_that_is_refused_takes_its_new_range_with_it(account, hosting, deploy):
    account.endpoint()
    account.call("RegisterScalableTarget", TARGET | {"MinCapacity": 1, "MaxCapacity": 3})
    before = account.snapshot()
    hosting.refuse("PutScalingPolicy")
    deploy("--max-instances", 20, code=1)
    assert account.snapshot() == before


def test_a_refused_new_range(hosting, deploy, as_it_was):
    hosting.refuse("RegisterScalableTarget")
    deploy("--max-instances", 20, code=1)
    assert as_it_was()


def test_an_update_that_sagemaker_rolls_back(hosting, deploy, as_it_was):
    hosting.failure = "did not pass the ping health check"
    assert "did not pass the ping" in last_line(deploy(*RETYPE, code=1).stderr)
    assert as_it_was()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_during_the_update(hosting, as_it_was, number):
    hosting.held = True
    command = [COMMAND, "deploy", MODELS / "affine", "--name", "demo", *RETYPE]
    with Process(command, {}) as running:
        running.wait_for(lambda: "demo is Updating" in running.log)
        hosting.held = False
        running.process.send_signal(number)
        assert running.process.wait(60) == 130 and "cannot cancel" in running.log
    assert as_it_was()


def test_a_failure_does_not_speak_of_ctrl_c_and_shows_its_wait(
    hosting, deploy, as_it_was, monkeypatch
):
    monkeypatch.setattr(progress, "REPEAT_SECONDS", 0)
    # After a retry, nobody knows whether the first attempt was accepted.
    hosting.refuse("UpdateEndpoint", "Slow down", "ThrottlingException")
    hosting.refuse("UpdateEndpoint", "Broken", "ValidationException")
    shown = deploy(code=1).stderr
    assert "Ctrl-C" not in shown and "making attempt 2" in shown
    assert shown.index("Broken") < shown.index("is still unchanged after 0:0")
    assert as_it_was()


def test_a_second_interrupt_names_what_is_left(account, hosting):
    account.endpoint()
    hosting.held = True
    with Process([COMMAND, "deploy", MODELS / "affine", "--name", "demo"], {}) as running:
        for count in (1, 2):
            eventually(lambda count=count: running.log.count("demo is Updating") == count)
            running.process.send_signal(signal.SIGINT)
        assert running.process.wait(60) == 130
        assert "Not done: have demo run theirs; remove the endpoint config" in running.log
    assert len(account.inventory()["Model"]) == 2


def test_autoscaling_returns_even_if_the_old_config_cannot(account, hosting, deploy):
    account.endpoint()
    account.scale()
    before = account.scaling()
    hosting.refuse("RegisterScalableTarget", after=1)
    hosting.refuse("UpdateEndpoint", after=1)
    assert "Not done: have demo run theirs" in deploy(*RETYPE, code=1).stderr
    assert account.scaling() == before and len(account.inventory()["Model"]) == 2


def test_what_cannot_be_undone_is_kept_whole(account, hosting, deploy):
    account.endpoint(variant=SERVERLESS)
    hosting.refuse("RegisterScalableTarget")
    result = deploy("--instance-type", "ml.c5.large", "--max-instances", 2, code=1)
    assert "cannot become serverless again" in result.stderr
    assert blue(account.snapshot())["InstanceType"] == "ml.c5.large"
    assert all(len(account.inventory()[kind]) == 2 for kind in ("Model", "EndpointConfig"))


def test_someone_elses_update_is_not_overwritten(account, hosting, deploy):
    account.endpoint()
    endpoint = hosting.endpoints["demo"]
    hosting.hooks["CreateModel"].append(lambda: endpoint.update(EndpointConfigName="newer"))
    assert "someone else" in last_line(deploy(code=1).stderr)
    assert not any("UpdateEndpoint" in write for write in hosting.writes)
    assert account.inventory()["objects"]  # a deploy of the same files has found them there


def test_the_upload_stays_for_whoever_created_the_endpoint_first(account, hosting, deploy):
    hosting.hooks["CreateEndpointConfig"].append(account.endpoint)
    hosting.refuse("CreateEndpoint", "Cannot create already existing endpoint", after=1)
    deploy(*NEW, code=1)
    left = account.inventory()
    assert left["objects"] and (left["Model"], left["Endpoint"]) == (["theirs"], ["demo"])


def test_late_and_failed_reads_do_not_end_an_update(account, hosting, deploy):
    account.endpoint()
    hosting.stale_reads = 2
    hosting.refuse("DescribeEndpoint", after=2, times=2)
    deploy()
    assert account.describe()["EndpointConfigName"].startswith("demo-")


def test_create_endpoint_is_retried_until_it_sees_the_config(account, hosting, deploy):
    def lag():
        raise Refusal(f'Could not find endpoint configuration "{next(iter(hosting.configs))}"')

    hosting.hooks["CreateEndpoint"] += [lag, lag]
    deploy(*NEW)
    assert not hosting.hooks["CreateEndpoint"] and account.snapshot()["status"] == "InService"


def test_a_failed_new_endpoint_shows_the_reason_and_spares_an_earlier_upload(
    account, hosting, deploy, command
):
    deploy(*NEW)
    command("delete", "demo")
    before = account.inventory()
    hosting.failure = "did not pass the ping health check"
    assert "did not pass the ping" in last_line(deploy(*NEW, code=1).stderr)
    assert account.inventory() == before and len(before["objects"]) == 1


def test_a_new_endpoint_goes_if_its_autoscaling_is_refused(account, hosting, deploy):
    hosting.refuse("PutScalingPolicy")
    deploy(*NEW, "--max-instances", 2, code=1)
    assert not any(account.inventory().values()) and not any(account.scaling().values())
