"""What each option of deploy asks of SageMaker, and what is refused before an upload."""

import json
import tarfile

import pytest

from sagemaker_tfs.tools.aws import shapes
from tests.support.servers import copy_model, last_line, write
from tests.tools.aws.account import ECR, NEW, ROLE, VPC, blue, container


def test_a_locked_down_endpoint(account, deploy):
    options = "--subnets subnet-1,subnet-2 --security-groups sg-1 --network-isolation --tag a=é"
    more = "--kms-key alias/k --capture s3://models/c --metrics --startup-timeout 900 --variant v1"
    deploy(*NEW, *options.split(), *more.split())
    made = account.snapshot()
    model, config = blue(made)["Model"], made["config"]
    assert model["VpcConfig"] == VPC | {"Subnets": ["subnet-1", "subnet-2"]}
    assert (
        model["EnableNetworkIsolation"] and config["MetricsConfig"]["EnableDetailedObservability"]
    )
    assert made["tags"] == model["Tags"] == config["Tags"] == {"a": "é"}
    capture = config["DataCaptureConfig"]
    assert config["KmsKeyId"] == capture["KmsKeyId"] == "alias/k"
    assert capture["EnableCapture"] and capture["DestinationS3Uri"] == "s3://models/c"
    assert blue(made)["VariantName"] == "v1"
    assert blue(made)["ContainerStartupHealthCheckTimeoutInSeconds"] == 900
    assert container(made)["Environment"] == {"SAGEMAKER_TFS_WAIT_TIME_SECONDS": "900"}
    scraped = container(made)["ContainerMetricsConfig"]["MetricsEndpoints"]
    assert scraped == [{"MetricsEndpointPath": "/metrics"}]
    deploy()
    assert account.snapshot() == made
    deploy("--security-groups", "sg-2")
    vpc = blue(account.snapshot())["Model"]["VpcConfig"]
    assert vpc == model["VpcConfig"] | {"SecurityGroupIds": ["sg-2"]}


def test_detailed_metrics_are_on_only_when_asked_for(account, deploy):
    def are_on(*options):
        deploy(*NEW, *options)
        return account.snapshot()["config"]["MetricsConfig"]["EnableDetailedObservability"]

    found = [are_on(), are_on("--metrics"), are_on(), are_on("--no-metrics")]
    assert found == [False, True, True, False]


def test_embedded_metrics_name_their_endpoint(account, deploy):
    deploy(*NEW, "--env", "SAGEMAKER_TFS_ACCESS_LOG=emf")
    assert container(account.snapshot())["Environment"]["SAGEMAKER_TFS_ENDPOINT_NAME"] == "demo"


def test_an_arm_image_may_run_on_graviton(deploy):
    deploy(*NEW, "--image", "example/image:arm64", "--instance-type", "ml.c7g.large")
    deploy("--instance-type", "ml.m8g.large")
    assert "Arm" in last_line(deploy("--image", "example/image:2", code=1).stderr)


@pytest.mark.parametrize(
    ("files", "starts"),
    [
        ({"requirements.txt": "pillow  # for images"}, False),
        ({"requirements.txt": "-r more.txt", "more.txt": "pillow"}, False),
        ({"lib/requirements.txt": "pillow"}, False),
        ({"requirements.txt": "pillow", "lib/PIL/__init__.py": ""}, True),
        ({"requirements.txt": "--no-index\nnumpy"}, True),
        ({"requirements.txt": "# ours\n./a.whl\n", "a.whl": ""}, True),
    ],
)
def test_isolation_with_requirements(account, command, deploy, tmp_path, files, starts):
    model, archive = copy_model("affine", tmp_path / "model/affine").parent, tmp_path / "a.tar.gz"
    for name, text in {"inference.py": "def handler(data, context): pass", **files}.items():
        write(model / "code" / name, text)
    command("package", model, "-o", archive)
    for source in (model, archive):
        result = deploy(*NEW, "--network-isolation", model=source, code=int(not starts))
        assert starts or "--target code/lib" in last_line(result.stderr)
        assert bool(account.inventory()["objects"]) == starts


def test_weights_that_nothing_reads_are_left_out(command, tmp_path):
    def packed():
        result = command("package", model, "-o", tmp_path / "a.tar.gz")
        with tarfile.open(tmp_path / "a.tar.gz") as archive:
            return set(archive.getnames()), result.stderr

    model = copy_model("affine/1", tmp_path / "export/saved_model/1").parents[1]
    unread = {"tf_model.h5", "pytorch_model.bin", "model.safetensors", "saved_model/1/copy.h5"}
    read = {"config.json", "tokenizer.json", "spiece.model", "saved_model/1/assets/table.h5"}
    for name in unread | read:
        write(model / name, "{}")
    names, shown = packed()
    assert read <= names and not unread & names
    assert all(f"left out '{name}' (2 bytes)" in shown for name in unread)
    write(model / "code/inference.py", "def handler(data, context): pass")
    names, shown = packed()
    assert read | unread <= names and "packed 'tf_model.h5'" in shown


def test_a_serverless_endpoint(account, deploy):
    deploy(*NEW, "--serverless", "3072:40")
    variant = blue(account.snapshot())
    assert variant.keys() == {"VariantName", "Model", "ServerlessConfig"}
    assert variant["ServerlessConfig"] == {"MemorySizeInMB": 3072, "MaxConcurrency": 40}


def test_an_async_endpoint_has_a_long_deadline_and_scales_on_its_queue(account, deploy):
    deploy(*NEW, "--async-output", "s3://models/out/", "--max-instances", 3)
    made = account.snapshot()
    assert made["config"]["AsyncInferenceConfig"]["OutputConfig"] == {
        "S3OutputPath": "s3://models/out/",
        "S3FailurePath": "s3://models/out/failures",
    }
    assert container(made)["Environment"] == {"SAGEMAKER_TFS_TIMEOUT_SECONDS": "3600"}
    assert "ApproximateBacklogSizePerInstance" in json.dumps(made["ScalingPolicies"])
    deploy()
    assert account.snapshot() == made
    deploy("--env", "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS=99")
    assert container(account.snapshot())["Environment"] == {
        "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS": "99"
    }


def test_the_ami_follows_the_instance_type(account, deploy):
    def ami(*options):
        deploy(*NEW, *options)
        return blue(account.snapshot()).get("InferenceAmiVersion")

    chosen = "al2-ami-sagemaker-inference-gpu-2-1"
    assert ami("--instance-type", "ml.g4dn.xlarge") == "al2-ami-sagemaker-inference-gpu-2"
    assert ami("--ami", chosen) == ami("--instance-type", "ml.g5.xlarge") == chosen
    assert ami("--instance-type", "ml.c5.large") is None


def test_a_model_in_s3(account, deploy):
    for key in ("plain/1/saved_model.pb", "packed/model.tar.gz"):
        account.s3.put_object(Bucket="models", Key=key, Body=b"")
    deploy("--image", "image", "--role", ROLE, model="s3://models/plain/")
    source = {"S3Uri": "s3://models/plain/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    made = container(account.snapshot())
    assert made["ModelDataSource"] == {"S3DataSource": source} and "ModelDataUrl" not in made
    deploy(model="s3://models/packed/model.tar.gz")
    made = container(account.snapshot())
    assert (
        made["ModelDataUrl"] == "s3://models/packed/model.tar.gz" and "ModelDataSource" not in made
    )
    account.s3.put_object(Bucket="models", Key="plain/1/", Body=b"")
    for url, message in {
        "plain": "end the URL with /",
        "packed/": "name one archive, or add --multi-model",
        "none.tar.gz": "found none",
        "plain/": "such as s3://models/plain/1/",
    }.items():
        assert message in last_line(deploy(model=f"s3://models/{url}", code=1).stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--serverless 2048 --multi-model", "serverless endpoint with --multi-model"),
        ("--serverless 2048 --subnets a --security-groups b", "serverless endpoint with a VPC"),
        ("--serverless 2048 --network-isolation", "with network isolation"),
        ("--serverless 2048 --async-output s3://models/o", "with async inference"),
        ("--serverless 2048 --instance-type ml.c5.large", "cannot go with --instance-type"),
        ("--serverless 2048:201", "MaxConcurrency must be at most 200, got 201"),
        ("--async-output s3://models/o --multi-model", "async inference with --multi-model"),
        ("--async-output s3://models/o --capture s3://models/c", "with data capture"),
        ("--network-isolation --env SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET=b "
         "--env SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX=p", "with a shared script"),
        ("--subnets subnet-1", "both --subnets and --security-groups"),
        ("--subnets a --security-groups 1,2,3,4,5,6", "must have a length of at most 5, got 6"),
        ("--startup-timeout 30", "must be at least 60, got 30"),
        ("--ami newest", "got 'newest'"),
        ("--ami al2-ami-sagemaker-inference-gpu-2", "is not for ml.m5.large"),
        ("--kms-key what?", "KmsKeyId must match"),
        ("--tag a=b!", "Tags[0].Value must match"),
        ("--tag aws:a=b", "cannot start with aws:"),
        (f"--env TOKEN={'s3cret' * 200}", "TOKEN may have at most 1024 bytes, got 1200"),
        (f"--env TOKEN=s3cret{'é' * 600}", "TOKEN may have at most 1024 bytes, got 1206"),
        (" ".join(f"--env V{n}={'x' * 1000}" for n in range(33)), "32768 bytes in all, got 33089"),
        ("--env A=s3cret --unset-env A", "give only one"),
        ("--instance-type ml.c7g.large", "has an Arm processor"),
        ("--instance-type ml.r6gd.large", "has an Arm processor"),
        (f"--image {ECR.replace('us-east-1', 'eu-west-1')}", "endpoint's region, us-east-1"),
    ],
    ids=lambda text: text[:50],
)  # fmt: skip
def test_refusals_come_before_the_upload(account, deploy, options, message):
    result = deploy(*NEW, *options.split(), code=1)
    assert message in last_line(result.stderr) and "s3cret" not in result.stderr
    assert not account.hosting.writes and "100%" not in result.stderr


@pytest.mark.parametrize(
    "option",
    [
        "--serverless=2000",
        "--serverless=2048:",
        "--canary=51",
        "--capture=bucket",
        "--image=",
        "--unset-env=A=b",
    ],
)
def test_a_malformed_option(deploy, option):
    assert "expected" in last_line(deploy(*NEW, option, code=2).stderr)


def test_a_new_endpoint_needs_an_image_a_role_and_a_bucket(deploy):
    assert "expected --image and --role and --bucket: found no" in deploy(code=1).stderr


def test_an_absent_image_and_an_oci_manifest_get_their_remedies(aws, account, deploy):
    ecr = aws.client("ecr")
    ecr.create_repository(repositoryName="serving")
    for tag, kind in {
        "oci": "application/vnd.oci.image.manifest.v1+json",
        "docker": "application/vnd.docker.distribution.manifest.v2+json",
    }.items():
        manifest = json.dumps({"mediaType": kind, "layers": [{"size": 1, "digest": f"a:{tag}"}]})
        ecr.put_image(repositoryName="serving", imageManifest=manifest, imageTag=tag)
    assert "--provenance=false" in last_line(deploy(*NEW, "--image", f"{ECR}:oci", code=1).stderr)
    assert "push it first" in last_line(deploy(*NEW, "--image", f"{ECR}:absent", code=1).stderr)
    assert not account.hosting.writes
    refusal = "Unsupported manifest media type application/vnd.oci.image.index.v1+json"
    account.hosting.refuse("CreateModel", refusal, "ValidationException")
    result = deploy(*NEW, "--image", f"{ECR}-unreadable:1", code=1)
    assert "--provenance=false" in last_line(result.stderr) and not any(
        account.inventory().values()
    )
    assert "WARNING" not in deploy(*NEW, "--image", f"{ECR}:docker").stderr


def test_a_live_value_that_botocore_would_refuse_is_kept(account, deploy):
    account.endpoint(variant={"RoutingConfig": {"RoutingStrategy": "TELEPATHY"}})
    deploy()
    assert blue(account.snapshot())["RoutingConfig"] == {"RoutingStrategy": "TELEPATHY"}


def test_a_missing_field_and_a_wrong_type_are_found():
    assert shapes.problems("UpdateEndpoint", {"EndpointName": 1}) == [
        "the request must have EndpointConfigName",
        "EndpointName must be of type string, got 1",
    ]
