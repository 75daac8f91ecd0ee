"""An update changes only what was asked for."""

import json
import re

import pytest

from tests.support.servers import MODELS, last_line, run_command
from tests.tools.aws.account import (
    ASYNC,
    ECR,
    GREEN,
    NEW,
    OLD_URL,
    ROLE,
    SERVERLESS,
    TARGET,
    VPC,
    blue,
    container,
    tags,
)

CAPTURE = {
    "EnableCapture": True,
    "InitialSamplingPercentage": 7,
    "DestinationS3Uri": "s3://models/capture",
    "KmsKeyId": "alias/capture",
    "CaptureOptions": [{"CaptureMode": "Input"}],
}
LOCKED_DOWN = {
    "model": {"VpcConfig": VPC, "EnableNetworkIsolation": True, "Tags": tags(of="model")},
    "container": {"ImageConfig": {"RepositoryAccessMode": "Platform"}},
    "variant": {
        "VolumeSizeInGB": 100,
        "ModelDataDownloadTimeoutInSeconds": 900,
        "RoutingConfig": {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"},
    },
    "config": {"KmsKeyId": "alias/disk", "DataCaptureConfig": CAPTURE, "Tags": tags(of="config")},
    "tag": tags(of="endpoint"),
}
FROM_THE_FUTURE = {
    "model": {"Enclave": {"Level": 3}},
    "container": {"Sidecars": [{"Name": "a"}]},
    "variant": {"Cooling": "water"},
    "config": {"Residency": ["eu"]},
}
MULTI_MODEL = {
    "Mode": "MultiModel",
    "ModelDataUrl": "s3://models/old/",
    "MultiModelConfig": {"ModelCacheSetting": "Disabled"},
}
LISTED = {"PrimaryContainer": None, "Containers": [{"Image": "old", "ModelDataUrl": OLD_URL}]}
KINDS = {
    "plain": {},
    "locked down": LOCKED_DOWN,
    "serverless": {"variant": SERVERLESS, "config": {"KmsKeyId": "alias/disk"}},
    "async": {"config": ASYNC},
    "multi-model": {"container": MULTI_MODEL},
    "several variants": {"others": [GREEN]},
    "shadow": {"config": {"ShadowProductionVariants": [GREEN]}},
    "a list of one container": {"model": LISTED},
    "unknown fields": FROM_THE_FUTURE,
}


def assert_only_the_model_changed(before, after):
    url = container(after)["ModelDataUrl"]
    assert url.startswith("s3://models/demo/")
    container(before)["ModelDataUrl"] = url
    assert after == before


def difference(result):
    return re.findall(r"^  ([-+~] .*)", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_is_kept(account, deploy, kind):
    account.endpoint(**KINDS[kind])
    before = account.snapshot()
    result = deploy("--variant", "blue")
    assert_only_the_model_changed(before, account.snapshot())
    (line,) = difference(result)
    assert line.startswith("~ model.") and "ModelDataUrl" in line
    assert ("boto3 does not know 'Enclave'" in result.stderr) == (kind == "unknown fields")


def test_the_installed_command_keeps_a_scaled_and_locked_down_endpoint(account):
    account.endpoint(**LOCKED_DOWN)
    account.scale(5)
    before = account.snapshot()
    result = run_command("deploy", MODELS / "affine", "--name", "demo")
    assert result.returncode == 0 and "demo is in service" in result.stdout, result.stderr
    blue(before)["InitialInstanceCount"] = 5
    assert_only_the_model_changed(before, account.snapshot())
    assert before["running"][0]["DesiredInstanceCount"] == 5 and before["ScheduledActions"]
    assert [next(iter(write)) for write in account.hosting.writes] == [
        "CreateModel",
        "CreateEndpointConfig",
        "UpdateEndpoint",
    ]


@pytest.mark.parametrize("count", [7, 0])
def test_growing_or_shrinking_during_the_upload_is_kept(account, deploy, count):
    account.endpoint(config=ASYNC)
    running = account.hosting.endpoints["demo"]["ProductionVariants"][0]
    account.hosting.hooks["CreateModel"].append(lambda: running.update(DesiredInstanceCount=count))
    deploy()
    assert account.snapshot()["running"][0]["DesiredInstanceCount"] == count


def test_resizing_one_variant_keeps_the_others_size_and_the_weights(account, deploy):
    account.endpoint(others=[GREEN])
    account.resize("green", DesiredInstanceCount=6, DesiredWeight=0.5)
    deploy("--variant", "blue", "--instances", 4)
    running = account.snapshot()["running"]
    assert [(v["DesiredInstanceCount"], v["DesiredWeight"]) for v in running] == [(4, 1), (6, 0.5)]


def test_a_new_instance_type_keeps_autoscaling(account, deploy):
    account.endpoint()
    account.scale(5)
    before = account.snapshot()
    result = deploy("--instance-type", "ml.m5.xlarge")
    blue(before).update(InstanceType="ml.m5.xlarge", InitialInstanceCount=5)
    assert_only_the_model_changed(before, account.snapshot())
    assert before["ScalableTargets"][0]["Tags"] == {"team": "ml"}
    assert "aws application-autoscaling put-scheduled-action --cli-input-json" in result.stderr


def test_a_new_maximum_keeps_the_minimum_and_the_policy(account, deploy):
    account.endpoint()
    account.scale(5)
    before = account.scaling()
    assert "~ autoscaling.MaxCapacity: 9 -> 20" in difference(deploy("--max-instances", 20))
    before["ScalableTargets"][0]["MaxCapacity"] = 20
    assert account.scaling() == before


@pytest.mark.parametrize(("low", "count"), [(2, 5), (7, 7)])
def test_repeating_the_range_does_not_shrink_a_grown_variant(account, deploy, low, count):
    account.endpoint()
    account.scale(5)
    deploy("--instances", low, "--max-instances", 9)
    after = account.snapshot()
    assert after["running"][0]["DesiredInstanceCount"] == count
    assert after["ScalableTargets"][0]["MinCapacity"] == low


def test_a_serverless_size_that_was_changed_by_hand_is_kept(account, deploy):
    account.endpoint(variant=SERVERLESS)
    account.resize("blue", ServerlessUpdateConfig={"MaxConcurrency": 90})
    deploy()
    limits = SERVERLESS["ServerlessConfig"] | {"MaxConcurrency": 90}
    assert blue(account.snapshot())["ServerlessConfig"] == limits


@pytest.mark.parametrize(
    "kind",
    ["m5.xlarge", "g5.xlarge", "m5d.xlarge", "g7e.2xlarge", "p6-b200.48xlarge", "trn2.48xlarge"],
)
def test_a_type_with_its_own_disk_takes_no_volume(account, deploy, kind):
    account.endpoint(variant={"VolumeSizeInGB": 100})
    deploy("--instance-type", f"ml.{kind}")
    assert blue(account.snapshot()).get("VolumeSizeInGB") == (100 if kind == "m5.xlarge" else None)


def test_the_running_image_is_kept_when_its_tag_has_moved(aws, account, hosting, deploy):
    def push(layer):
        kind = "application/vnd.docker.distribution.manifest.v2+json"
        manifest = json.dumps({"mediaType": kind, "layers": [{"size": 1, "digest": layer}]})
        pushed = ecr.put_image(repositoryName="serving", imageManifest=manifest, imageTag="1")
        return f"{ECR}@{pushed['image']['imageId']['imageDigest']}"

    def image(*options):
        deployed = {"SpecifiedImage": f"{ECR}:1", "ResolvedImage": running}
        hosting.endpoints["demo"]["ProductionVariants"][0]["DeployedImages"] = [deployed]
        deploy(*options)
        return container(account.snapshot())["Image"]

    ecr = aws.client("ecr")
    ecr.create_repository(repositoryName="serving")
    running = push("a:1")
    account.endpoint(container={"Image": f"{ECR}:1"})
    assert image() == f"{ECR}:1"
    push("a:2")
    assert image("--image", f"{ECR}:1") == f"{ECR}:1"
    assert image() == running


def test_tags_are_added_and_those_of_aws_stay_behind(account, deploy):
    stack = {"aws:cloudformation:stack-name": "theirs"}
    account.endpoint(model={"Tags": tags(of="model", **stack)}, tag=tags(of="endpoint", **stack))
    assert "stack-name" in deploy("--tag", "cost centre=a=b").stderr
    after, added = account.snapshot(), {"cost centre": "a=b"}
    assert after["tags"] == {"of": "endpoint", **stack, **added}
    assert blue(after)["Model"]["Tags"] == {"of": "model", **added}
    assert after["config"]["Tags"] == added


@pytest.mark.parametrize(
    ("more", "keep"),
    [("", True), ("--keep-env", True), ("--no-keep-env", False), ("--unset-env TOKEN", False)],
)
def test_variables_are_named_and_their_values_never_shown(account, deploy, more, keep):
    account.endpoint(container={"Environment": {"TOKEN": "s3cret", "MODE": "0ld"}})
    options = ["--env", "MODE=new", *more.split()]
    dry, real = deploy(*options, "--dry-run"), deploy(*options)
    assert not re.search("s3cret|0ld", dry.stdout + dry.stderr + real.stdout + real.stderr)
    assert ("- model.PrimaryContainer.Environment.TOKEN" in difference(real)) != keep
    assert "~ model.PrimaryContainer.Environment.MODE" in difference(real)
    kept = {"TOKEN": "s3cret"} if keep else {}
    assert container(account.snapshot())["Environment"] == {"MODE": "new", **kept}


def test_a_live_setting_that_our_server_refuses_is_named_but_not_shown(account, deploy):
    name = "SAGEMAKER_TFS_INSTANCE_COUNT"
    account.endpoint(container={"Environment": {name: "s3cret"}})
    deploy("--instances", 3)
    shown = deploy("--image", "ours", code=1).stderr
    assert name in last_line(shown) and "s3cret" not in shown
    deploy("--image", "ours", "--unset-env", name)


@pytest.mark.parametrize("kind", ["locked down", "multi-model"])
def test_a_resize_needs_no_model(account, command, kind):
    result = command("deploy", "--name", "demo", "--instances", 3)
    assert result.returncode == 1 and "expected MODEL and --image and --role:" in result.stderr
    account.endpoint(**KINDS[kind])
    account.s3.put_object(Bucket="models", Key="old/model.tar.gz", Body=b"")
    before = account.snapshot()
    result = command("deploy", "--name", "demo", "--instances", 3)
    assert difference(result) == ["~ config.ProductionVariants[blue].InitialInstanceCount: 2 -> 3"]
    after = account.snapshot()
    assert after["running"][0]["DesiredInstanceCount"] == 3
    assert blue(after)["Model"] == blue(before)["Model"]


def test_a_dry_run_prints_the_very_requests_and_the_same_difference(aws, account, deploy):
    aws.client("iam").create_role(RoleName="newer", AssumeRolePolicyDocument="{}")
    account.endpoint(**LOCKED_DOWN | {"variant": {"Cooling": "water"}})
    account.scale()
    options = ("--instance-type", "ml.g5.xlarge", "--tag", "a=b", "--role", "newer")
    before, dry = account.inventory(), deploy(*options, "--dry-run")
    assert not account.hosting.writes and account.inventory() == before
    real = deploy(*options)
    (key,) = account.inventory()["objects"]
    sent = json.dumps([{"Upload": f"s3://models/{key}"}, *account.hosting.writes], indent=2)
    random_end = re.compile(r"(?<=demo-\w{8}-)\w{8}")
    assert random_end.sub("", dry.stdout).strip() == random_end.sub("", sent)
    assert difference(dry) == difference(real) and len(difference(real)) == 7


def test_a_dry_run_says_when_it_cannot_read_the_endpoint(account, deploy):
    account.endpoint()
    account.hosting.refuse("DescribeEndpoint", times=2)
    result = deploy(*NEW, "--dry-run")
    assert "cannot read the live endpoint demo" in result.stderr
    assert "CreateEndpoint or UpdateEndpoint" in json.loads(result.stdout)[-1]
    assert "cannot read the live endpoint" in last_line(deploy(*NEW, code=1).stderr)
    assert not account.hosting.writes


def test_serverless_gets_instances_only_when_asked(account, deploy):
    account.endpoint(variant=SERVERLESS)
    deploy("--serverless", 4096)
    limits = SERVERLESS["ServerlessConfig"] | {"MemorySizeInMB": 4096}
    assert blue(account.snapshot())["ServerlessConfig"] == limits
    assert "never be serverless again" in deploy("--instance-type", "ml.c5.large").stderr
    variant = blue(account.snapshot())
    assert variant["InstanceType"] == "ml.c5.large" and "ServerlessConfig" not in variant
    assert variant["VariantName"] == "blue-instances" and "VolumeSizeInGB" not in variant


def test_the_models_that_a_multi_model_endpoint_loses_are_named(account, deploy):
    account.endpoint(container=MULTI_MODEL)
    for name in ("affine", "by-hand"):
        account.s3.put_object(Bucket="models", Key=f"old/{name}.tar.gz", Body=b"")
    assert "no longer serve 'by-hand.tar.gz', which" in deploy("--dry-run").stderr


def test_guardrails_last_until_they_are_turned_off(aws, account, deploy):
    put_alarm(aws)
    account.endpoint()
    deploy("--canary", 10, "--alarm", "errors")
    canary = {"Type": "CAPACITY_PERCENT", "Value": 10}
    routing = {"Type": "CANARY", "CanarySize": canary, "WaitIntervalInSeconds": 600}
    expected = {
        "BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing},
        "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": "errors"}]},
    }
    assert account.snapshot()["guardrails"] == expected
    assert not difference(deploy()) and account.snapshot()["guardrails"] == expected
    assert "policy needs at least 2, got 1" in last_line(deploy("--instances", 1, code=1).stderr)
    aws.client("cloudwatch").set_alarm_state(AlarmName="errors", StateValue="ALARM", StateReason="")
    assert "'errors' is in alarm" in last_line(deploy(code=1).stderr)
    deploy("--canary", 0)
    assert account.snapshot()["guardrails"] is None


def put_alarm(aws):
    aws.client("cloudwatch").put_metric_alarm(
        AlarmName="errors",
        Namespace="AWS/SageMaker",
        MetricName="Invocation5XXErrors",
        Statistic="Sum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=1,
        ComparisonOperator="GreaterThanThreshold",
    )


PIPELINE = {"PrimaryContainer": None, "Containers": [{"Image": "a"}, {"Image": "b"}]}
POOL = {"InstanceType": "ml.c5.large", "Priority": 1, "ModelNameOverride": "other"}
PACKAGE = {"Image": None, "ModelDataUrl": None, "ModelPackageName": "registered"}


@pytest.mark.parametrize(
    ("live", "options", "message"),
    [
        ({"others": [GREEN]}, "", "'blue', 'green'; choose one with --variant"),
        ({}, "--variant red", "--variant must be one of 'blue', got 'red'"),
        ({"model": PIPELINE}, "", "pipeline"),
        ({"variant": {"ModelName": None}, "config": {"ExecutionRoleArn": ROLE}}, "", "components"),
        ({"variant": {"InstancePools": [POOL]}}, "", "instance pools"),
        ({"container": PACKAGE}, "", "expected --image and --bucket: the live model has none"),
        ({}, "--serverless 2048", "cannot make demo serverless"),
        ({"variant": SERVERLESS}, "--instances 2", "--instance-type gives it instances"),
        ({"variant": SERVERLESS}, "--serverless 2048:2", "3 that are provisioned"),
        ({"variant": SERVERLESS}, "--capture s3://models/c", "serverless endpoint with data"),
        ({"variant": SERVERLESS}, "--alarm errors", "would protect nothing"),
        ({}, "--async-output s3://models/out", "cannot turn async inference on or off"),
        ({"config": {"TracingConfig": {"EnableTracing": True}}}, "--capture s3://m/c", "tracing"),
        ({}, "--max-instances 1", "at least the 2 instances"),
        ({}, "--canary 10", "--canary needs --alarm"),
        ({}, "--canary 10 --alarm errors --instances 1", "needs at least 2"),
        ({}, "--alarm eror", "no alarm 'eror'"),
    ],
)
def test_refusals_come_before_anything_is_created(account, deploy, live, options, message):
    account.endpoint(**live)
    assert message in last_line(deploy(*options.split(), code=1).stderr)
    assert not account.hosting.writes and not account.inventory()["objects"]


@pytest.mark.parametrize("kind", ["Model", "EndpointConfig"])
def test_an_endpoint_whose_settings_were_deleted_is_refused(account, deploy, kind):
    account.endpoint()
    account.call(f"Delete{kind}", {f"{kind}Name": "theirs"})
    assert f"{kind} 'theirs' was deleted" in last_line(deploy(*NEW, code=1).stderr)


def test_refusals_that_protect_autoscaling(account, deploy, monkeypatch):
    account.endpoint()
    account.scale()
    assert "keeps 2 to 9 instances" in last_line(deploy("--instances", 10, code=1).stderr)
    assert "burstable" in last_line(deploy("--instance-type", "ml.t2.large", code=1).stderr)
    policy = {"PolicyName": "step", "PolicyType": "StepScaling", "Alarms": [{"AlarmName": "busy"}]}
    reply = {"ScalingPolicies": [TARGET | policy]}  # moto links no alarm to a step policy
    monkeypatch.setattr(account.hosting, "DescribeScalingPolicies", lambda *_: reply, raising=False)
    assert "'busy'" in last_line(deploy("--instance-type", "ml.m5.large", code=1).stderr)
    assert not account.hosting.writes
