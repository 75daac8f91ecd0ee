"""Refuse, without calling AWS, what SageMaker would refuse or would quietly ignore."""

import logging
import re
from collections.abc import Iterator

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws import shapes
from sagemaker_tfs.tools.aws.changes import ami_fits, fewest_instances
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.setup import Setup, variants

log = logging.getLogger(__name__)
_SERVERLESS, _ASYNC, _MULTI_MODEL = "a serverless endpoint", "async inference", "--multi-model"
_ISOLATION, _CAPTURE, _VARIANTS = "network isolation", "data capture", "several variants"
_VPC, _PREFIX, _SHARED_SCRIPT = "a VPC", "an uncompressed model", "a shared script from S3"
_REGISTRY, _TRACING = "a private registry", "its own tracing (TracingConfig)"
# From "Supported features" and "Feature exclusions" in SageMaker's guide. The last is our own.
_EXCLUSIONS = {
    _SERVERLESS: (_ASYNC, _MULTI_MODEL, _VPC, _ISOLATION, _CAPTURE, _VARIANTS, _PREFIX, _REGISTRY),
    _ASYNC: (_MULTI_MODEL, _CAPTURE, _VARIANTS),
    _MULTI_MODEL: (_CAPTURE,),
    _TRACING: (_CAPTURE, _SERVERLESS, _MULTI_MODEL),
    _ISOLATION: (_SHARED_SCRIPT,),
}
_VARIABLE_BYTES, _ENVIRONMENT_BYTES = 1024, 32 * 1024
_GRAVITON = re.compile(r"ml\.[a-z]+\d+g[a-z]*\.|ml\.p6e-gb")
_ARM_IMAGE = re.compile("arm64|aarch64|graviton")


def check(deployment: Deployment, knows_role: bool = True) -> None:
    """Check only what is new, since SageMaker has already accepted whatever is live."""
    old, new = deployment.old, deployment.new
    accepted = set(_conflicts(old)) if old else set()
    for conflict in _conflicts(new):
        if conflict not in accepted:
            raise SetupError(conflict)
    if old and old.is_async != new.is_async:
        raise SetupError(
            "SageMaker cannot turn async inference on or off for an endpoint that exists; "
            "deploy under another --name"
        )
    _check_guardrails(deployment)
    _check_processor(deployment)
    _check_requirements(deployment)
    if (paused := deployment.paused_scaling) and paused.step_alarms and new.scaling:
        raise SetupError(
            "a new instance type needs autoscaling to be set up anew, which would cut the alarms "
            f"{listed(paused.step_alarms)} off from their step policies; remove those policies "
            "first, and put them back after the update"
        )
    _check_settings(deployment)
    _check_shapes(deployment, knows_role)


def _features(setup: Setup) -> dict[str, object]:
    capture = setup.config.get("DataCaptureConfig", {})
    return {
        _SERVERLESS: setup.is_serverless,
        _ASYNC: setup.is_async,
        _MULTI_MODEL: setup.is_multi_model,
        _VPC: setup.model.get("VpcConfig"),
        _ISOLATION: setup.model.get("EnableNetworkIsolation"),
        _CAPTURE: capture and capture.get("EnableCapture", True),
        _VARIANTS: len(variants(setup.config)) > 1,
        _PREFIX: not setup.is_multi_model and setup.model_url.endswith("/"),
        _REGISTRY: setup.container.get("ImageConfig", {}).get("RepositoryAccessMode") == "Vpc",
        _TRACING: setup.config.get("TracingConfig", {}).get("EnableTracing"),
        _SHARED_SCRIPT: setup.environment.get("SAGEMAKER_MULTI_MODEL_UNIVERSAL_BUCKET"),
    }


def _conflicts(setup: Setup) -> Iterator[str]:
    has = _features(setup)
    for feature, excluded in _EXCLUSIONS.items():
        if has[feature]:
            yield from (f"SageMaker cannot combine {feature} with {e}" for e in excluded if has[e])
    ami, instance_type = setup.variant.get("InferenceAmiVersion"), setup.instance_type
    if ami and instance_type and not ami_fits(ami, instance_type):
        yield f"the AMI {ami} is not for {instance_type}"
    if setup.scaling and instance_type.startswith(("ml.t2.", "ml.t3.")):
        yield f"SageMaker cannot autoscale the burstable type {instance_type}"
    total = 0
    for name, value in setup.environment.items():
        sizes = [len(text.encode(errors="surrogatepass")) for text in (name, value)]
        total += sum(sizes)
        if max(sizes) > _VARIABLE_BYTES:
            yield f"the variable {name} may have at most {_VARIABLE_BYTES} bytes, got {max(sizes)}"
    if total > _ENVIRONMENT_BYTES:
        yield f"the variables may have at most {_ENVIRONMENT_BYTES} bytes in all, got {total}"
    limits = setup.variant.get("ServerlessConfig", {})
    if limits.get("ProvisionedConcurrency", 0) > limits.get("MaxConcurrency", 0):
        yield (
            f"--serverless needs a concurrency of at least the {limits['ProvisionedConcurrency']} "
            f"that are provisioned, got {limits['MaxConcurrency']}"
        )


def _check_guardrails(deployment: Deployment) -> None:
    options, new = deployment.options, deployment.new
    moves_at_once = new.is_serverless or new.instance_type.startswith("ml.inf1.")
    if moves_at_once and (options.canary or options.alarm):
        raise SetupError(
            "SageMaker moves all traffic at once on serverless and Inf1 endpoints, "
            "so --canary and --alarm would protect nothing"
        )
    fewest, count = fewest_instances(deployment.guardrails), new.variant.get("InitialInstanceCount")
    if not moves_at_once and count and count < fewest:
        policy = "--canary" if options.canary else "the last update's policy"
        raise SetupError(
            f"an update's first step is at most half of the instances, so {policy} needs at least "
            f"{fewest}, got {count}; add --instances {fewest}, or use --canary 0 with your --alarm"
        )


def _check_processor(deployment: Deployment) -> None:
    """Only an image's name is at hand to say what it was built for."""
    old, new = deployment.old, deployment.new
    image = new.container.get("Image", "")
    was_arm = old and _GRAVITON.match(old.instance_type)
    if deployment.is_rollback or (was_arm and not deployment.options.image):
        return
    if _GRAVITON.match(new.instance_type) and image and not _ARM_IMAGE.search(image):
        raise SetupError(
            f"{new.instance_type} has an Arm processor, and our images are for x86-64; choose a "
            "type such as ml.c7i.large, or if you built the image for Arm, put arm64 in its tag"
        )


def _check_requirements(deployment: Deployment) -> None:
    new, listings = deployment.new, deployment.plan.online_requirements
    is_isolated = new.model.get("EnableNetworkIsolation")
    if listings and is_isolated and not new.environment.get("PIP_NO_INDEX"):
        raise SetupError(
            f"under network isolation pip cannot download what {listings[0]} lists, so the "
            "endpoint would not start; install the packages into code/lib with `pip install "
            "--target code/lib -r code/requirements.txt` on x86-64 Linux, or add the line "
            "--no-index if the image or the archive already has them"
        )


def _check_settings(deployment: Deployment) -> None:
    old, new = deployment.old, deployment.new
    is_unchanged = old and old.environment == new.environment and not deployment.options.image
    if is_unchanged or deployment.is_rollback:  # They have run, perhaps in another container.
        return
    try:
        settings.load(settings.Variables(new.environment))
    except SetupError as error:
        named = set(re.findall(r"\w+", str(error))) & set(deployment.copied_variables)
        if not named:
            raise
        raise SetupError(  # The error itself would quote the value.
            f"the server would refuse the live value of {listed(named)}, alone or with your "
            "other settings; change it with --env, or remove it with --unset-env"
        ) from None


def _check_shapes(deployment: Deployment, knows_role: bool) -> None:
    old = deployment.old
    live = {"CreateModel": old.model, "CreateEndpointConfig": old.config} if old else {}
    for operation, request in deployment.steps():
        if not knows_role:  # a dry run could not turn its name into an ARN
            request = {name: value for name, value in request.items() if name != "ExecutionRoleArn"}
        accepted = shapes.problems(operation, live[operation]) if operation in live else []
        for problem in shapes.problems(operation, request):
            if problem not in accepted:
                raise SetupError(f"SageMaker would refuse {operation}: {problem}")
        if unknown := shapes.unknown_fields(operation, request):
            log.warning(
                "boto3 does not know %s of %s, so that goes unchecked", listed(unknown), operation
            )
