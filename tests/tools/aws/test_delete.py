import pytest

from tests.tools.aws.account import GREEN, NEW, ROLE, merged


def test_any_variants_autoscaling_goes_and_their_own_model_stays(account, deploy, command):
    account.endpoint(others=[GREEN])
    account.scale()
    deploy("--variant", "green", "--max-instances", 4)
    assert len(account.scaling()["ScalableTargets"]) == 2
    assert command("delete", "demo").returncode == 0
    left = account.inventory()
    assert (left["Model"], left["EndpointConfig"], left["Endpoint"]) == (["theirs"], ["theirs"], [])
    assert not any(account.scaling().values())


@pytest.mark.parametrize("user", ["endpoint", "endpoint config", "inference component", "job"])
def test_a_model_in_use_stays(account, hosting, deploy, command, user):
    deploy(*NEW)
    deploy("--env", "A=b")
    _, used = account.inventory()["Model"]
    if user == "endpoint":
        account.call("CreateEndpoint", {"EndpointName": "other", "EndpointConfigName": used})
    elif user == "job":  # moto's jobs end at once
        hosting.ListTransformJobs = lambda *_: {
            "TransformJobSummaries": [{"TransformJobName": "j"}]
        }
        hosting.DescribeTransformJob = lambda *_: {"ModelName": used}
    else:
        variant = merged(GREEN, {"ModelName": used if user == "endpoint config" else None})
        config = {"EndpointConfigName": "other", "ProductionVariants": [variant]}
        account.call("CreateEndpointConfig", config)
        components = {"InferenceComponents": [{"InferenceComponentName": "part"}]}
        hosting.ListInferenceComponents = lambda *_: components
        hosting.DescribeInferenceComponent = lambda *_: {"Specification": {"ModelName": used}}
    result = command("delete", "demo")
    assert result.returncode == 0 and f"which the {user} " in result.stderr, result.stderr
    left = account.inventory()
    assert left["Model"] == [used] and (used in left["EndpointConfig"]) == (user == "endpoint")


def test_a_refused_delete_keeps_autoscaling(account, hosting, command):
    account.endpoint()
    account.scale()
    before = account.snapshot()
    hosting.refuse("DeleteEndpoint")
    assert command("delete", "demo").returncode == 1 and account.snapshot() == before


def test_a_copy_that_someone_named_after_ours_stays(account, deploy, command):
    deploy(*NEW)
    (ours,) = account.inventory()["Model"]
    copy = {"ModelName": f"{ours}-copy", "ExecutionRoleArn": ROLE}
    account.call("CreateModel", copy | {"PrimaryContainer": {"Image": "a"}})
    assert command("delete", "demo").returncode == 0
    assert account.inventory()["Model"] == [f"{ours}-copy"]
