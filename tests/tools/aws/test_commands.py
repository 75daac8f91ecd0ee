import json
import os
import tarfile

import pytest

from tests.support.servers import MODELS, copy_model, last_line, run_command, write

ROLE = "arn:aws:iam::123456789012:role/serving"
OPTIONS = ("--name", "demo", "--image", "example/image:1", "--role", ROLE, "--bucket", "models")


def inventory(aws):
    sagemaker = aws.client("sagemaker")
    return {
        "objects": [
            entry["Key"]
            for entry in aws.client("s3").list_objects_v2(Bucket="models").get("Contents", [])
        ],
        "models": [model["ModelName"] for model in sagemaker.list_models()["Models"]],
        "configs": [
            c["EndpointConfigName"] for c in sagemaker.list_endpoint_configs()["EndpointConfigs"]
        ],
        "endpoints": [
            endpoint["EndpointName"] for endpoint in sagemaker.list_endpoints()["Endpoints"]
        ],
    }


def test_packages_are_reproducible_and_versioned(serve, tmp_path):
    source = copy_model("affine/1", tmp_path / "source/classifier").parent
    code = write(
        tmp_path / "code/inference.py", "def input_handler(data, context): return '[[2]]'"
    ).parent
    write(code / "__pycache__/litter.pyc", "")
    outputs = tmp_path / "one.tar.gz", tmp_path / "two.tar.gz"
    for output in outputs:
        assert run_command("package", source, "-o", output, "--code", code).returncode == 0
        os.utime(code / "inference.py", (5, 5))
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    with tarfile.open(outputs[0]) as archive:
        files = [
            member.name for member in archive if member.isfile() and "variables" not in member.name
        ]
    assert files == ["classifier/1/saved_model.pb", "code/inference.py"]
    assert serve(outputs[0]).predict([0]) == [[3]]
    failed = run_command("package", code, "-o", tmp_path / "none.tar.gz")
    assert "no SavedModel" in last_line(failed.stderr) and not (tmp_path / "none.tar.gz").exists()


def test_deploy_invoke_delete(aws, tmp_path):
    sagemaker = aws.client("sagemaker")
    sagemaker.create_model(
        ModelName="demo-by-hand", ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "x"}
    )
    more = (
        "--instances",
        2,
        "--max-instances",
        4,
        "--instance-type",
        "ml.c5.xlarge",
        "--env",
        "A=b=c",
    )
    result = run_command("deploy", MODELS / "affine", *OPTIONS, *more)
    assert result.returncode == 0 and "100%" in result.stderr, result.stderr
    found = inventory(aws)
    (variant,) = sagemaker.describe_endpoint_config(EndpointConfigName=found["configs"][0])[
        "ProductionVariants"
    ]
    assert (variant["InstanceType"], variant["InitialInstanceCount"]) == ("ml.c5.xlarge", 2)
    container = sagemaker.describe_model(ModelName=variant["ModelName"])["PrimaryContainer"]
    assert (container["ModelDataUrl"], container["Environment"]) == (
        f"s3://models/{found['objects'][0]}",
        {"A": "b=c"},
    )
    scaling = aws.client("application-autoscaling")
    (target,) = scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
    assert (target["MinCapacity"], target["MaxCapacity"]) == (2, 4)
    invoked = run_command("invoke", "--endpoint", "demo", write(tmp_path / "body.json", "[1]"))
    assert invoked.returncode == 0 and invoked.stdout, invoked.stderr
    assert run_command("delete", "demo").returncode == 0
    assert inventory(aws) == found | {"models": ["demo-by-hand"], "configs": [], "endpoints": []}
    assert not scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
    assert "no endpoint named 'demo'" in run_command("delete", "demo").stderr


def test_multi_model_and_dry_run(aws):
    result = run_command("deploy", MODELS, *OPTIONS, "--multi-model", "--dry-run")
    steps = json.loads(result.stdout)
    assert not any(inventory(aws).values())
    assert run_command("deploy", MODELS, *OPTIONS, "--multi-model").returncode == 0
    uploads = [step["Upload"] for step in steps if "Upload" in step]
    assert uploads == [f"s3://models/{key}" for key in inventory(aws)["objects"]]
    container = steps[len(uploads)]["CreateModel"]["PrimaryContainer"]
    assert (container["Mode"], container["ModelDataUrl"] + "affine.tar.gz") == (
        "MultiModel",
        uploads[0],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bucket", "missing"], "s3://missing"),
        (["--name", "not_valid"], "--name"),
        (["--instances", 3, "--max-instances", 2], "--max-instances"),
        (["--instance-type", "ml.nope"], "ml.nope"),
        (["--env", "SAGEMAKER_TFS_INSTANCE_COUNT=many"], "SAGEMAKER_TFS_INSTANCE_COUNT"),
    ],
)
def test_a_failed_deploy_leaves_nothing(aws, options, message):
    result = run_command("deploy", MODELS / "affine", *OPTIONS, *options)
    assert result.returncode == 1 and message in last_line(result.stderr)
    assert not any(inventory(aws).values())
