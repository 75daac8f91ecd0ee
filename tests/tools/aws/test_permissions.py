"""A role needs only the permissions that its command uses, and a missing one loses nothing."""

import json

import pytest

from tests.support.servers import last_line, run_command
from tests.tools.aws.account import NEW, container, tags

SCALING_READS = ("DescribeScalableTargets", "DescribeScalingPolicies", "DescribeScheduledActions")


@pytest.mark.parametrize("operation", SCALING_READS)
def test_an_update_that_leaves_alone_what_it_cannot_read(account, hosting, deploy, operation):
    deploy(*NEW, "--max-instances", 3)
    before = account.snapshot()
    hosting.refuse(operation, times=3)
    result = deploy()
    hosting.hooks.clear()
    assert account.snapshot() == before
    assert ("WARNING" in result.stderr) == (operation == "DescribeScalableTargets")


def test_an_update_never_drops_tags_that_it_cannot_read(account, hosting, deploy):
    deploy(*NEW, "--tag", "of=us")
    before = account.snapshot()
    hosting.refuse("ListTags")
    assert "ListTags" in last_line(deploy(code=1).stderr)
    assert account.snapshot() == before


def test_a_new_range_needs_the_policies_but_not_the_schedule(account, hosting, deploy):
    account.endpoint()
    account.scale()
    for operation in SCALING_READS[:2]:
        hosting.refuse(operation)
        assert operation in last_line(deploy("--max-instances", 20, code=1).stderr)
    hosting.refuse("DescribeScheduledActions")
    deploy("--max-instances", 20)


@pytest.mark.parametrize("operation", SCALING_READS)
def test_a_new_type_never_loses_autoscaling_that_it_cannot_read(
    account, hosting, deploy, operation
):
    account.endpoint()
    account.scale()
    before = account.snapshot()
    hosting.refuse(operation)
    deploy("--instance-type", "ml.m5.large", code=1)
    assert account.snapshot() == before


@pytest.mark.parametrize(
    "operation", ["RegisterScalableTarget", "PutScalingPolicy", "PutScheduledAction", "TagResource"]
)
def test_autoscaling_that_could_not_be_put_back_stays(account, hosting, deploy, operation):
    account.endpoint()
    account.scale()
    before = account.snapshot()
    hosting.refuse(operation, times=9)
    assert operation in last_line(deploy("--instance-type", "ml.m5.large", code=1).stderr)
    assert account.snapshot() == before


def test_a_dry_run_needs_no_credentials(hosting, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    options = (*NEW, "--role", "serving", "--max-instances", 2, "--dry-run")
    result = run_command("deploy", "s3://models/a.tar.gz", "--name", "demo", *options)
    assert result.returncode == 0 and "credentials" in result.stderr, result.stderr
    assert [next(iter(step)) for step in json.loads(result.stdout)] == [
        "CreateModel",
        "CreateEndpointConfig",
        "CreateEndpoint or UpdateEndpoint",
        "RegisterScalableTarget",
        "PutScalingPolicy",
    ]


def test_tags_that_cannot_be_read_cannot_be_set(account, hosting, deploy):
    account.endpoint(tag=tags(of="them"))
    hosting.refuse("ListTags", after=2)  # those of the endpoint, which an undo would need
    assert "ListTags" in last_line(deploy("--tag", "of=us", code=1).stderr)


def test_an_update_without_the_right_to_tag(account, hosting, deploy, command):
    deploy(*NEW, "--env", "A=1")
    hosting.refuse("CreateEndpointConfig", "not authorized to perform: sagemaker:AddTags")
    assert "cannot tag the config" in deploy("--env", "A=2").stderr
    assert command("rollback", "demo").returncode == 0  # It goes by the configs' ages.
    assert container(account.snapshot())["Environment"] == {"A": "1"}


def test_status_says_what_it_may_not_read(hosting, deploy, command):
    deploy(*NEW)
    hosting.refuse("DescribeScalableTargets")
    hosting.refuse("ListTags")
    shown = command("status", "demo").stdout
    assert "scaling: unknown" in shown and "earlier deployments: unknown" in shown


def test_models_stay_while_their_users_cannot_be_seen(account, hosting, deploy, command):
    deploy(*NEW)
    hosting.refuse("ListEndpoints")
    result = command("delete", "demo")
    assert result.returncode == 0 and "kept the models and configs" in result.stderr
    assert account.inventory()["Model"] and not account.inventory()["Endpoint"]
    hosting.refuse("ListEndpoints")
    assert command("delete", "demo").returncode == 1  # this one deleted nothing
    assert command("delete", "demo").returncode == 0 and not account.inventory()["Model"]
