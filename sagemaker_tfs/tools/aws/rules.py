"""Refuse, without calling AWS, what SageMaker would refuse or would quietly ignore."""

import logging
from collections.abc import Iterator

from sagemaker_tfs import settings
from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws import shapes
from sagemaker_tfs.tools.aws.changes import ami_fits
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.setup import Setup, variants

log = logging.getLogger(__name__)
_SERVERLESS, _ASYNC, _MULTI_MODEL = "a serverless endpoint", "async inference", "--multi-model"
_ISOLATION, _CAPTURE, _VARIANTS = "network isolation", "data capture", "several variants"
_VPC, _PREFIX, _SHARED_SCRIPT = "a VPC", "an uncompressed model", "a shared script from S3"
_REGISTRY = "a private registry"
# From "Supported features" and "Feature exclusions" in SageMaker's guide. The last is our own.
_EXCLUSIONS = {
    _SERVERLESS: (_ASYNC, _MULTI_MODEL, _VPC, _ISOLATION, _CAPTURE, _VARIANTS, _PREFIX, _REGISTRY),
    _ASYNC: (_MULTI_MODEL, _CAPTURE, _VARIANTS),
    _MULTI_MODEL: (_CAPTURE,),
    _ISOLATION: (_SHARED_SCRIPT,),
}


def check(deployment: Deployment, knows_role: bool = True) -> None:
    """Check only what is new, since SageMaker has already accepted whatever is live."""
    old, new = deployment.old, deployment.new
    accepted = set(_conflicts(old)) if old else set()
    for conflict in _conflicts(new):
        if conflict not in accepted:
            raise SetupError(conflict)
    _check_guardrails(deployment)
    if (paused := deployment.paused_scaling) and paused.step_alarms and new.scaling:
        raise SetupError(
            "a new instance type needs autoscaling to be set up anew, which would cut the alarms "
            f"{listed(paused.step_alarms)} off from their step policies; remove those policies "
            "first, and put them back after the update"
        )
    settings.load(settings.Variables(new.environment))  # a bad setting fails before the upload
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
    limits = setup.variant.get("ServerlessConfig", {})
    if limits.get("ProvisionedConcurrency", 0) > limits.get("MaxConcurrency", 0):
        yield (
            f"--serverless needs a concurrency of at least the {limits['ProvisionedConcurrency']} "
            f"that are provisioned, got {limits['MaxConcurrency']}"
        )


def _check_guardrails(deployment: Deployment) -> None:
    options, new = deployment.options, deployment.new
    if not options.canary and not options.alarm:
        return
    if new.is_serverless or new.instance_type.startswith("ml.inf1."):
        raise SetupError(
            "SageMaker moves all traffic at once on serverless and Inf1 endpoints, "
            "so --canary and --alarm would protect nothing"
        )
    if options.canary and deployment.live and new.variant["InitialInstanceCount"] < 2:
        raise SetupError(
            "a canary is at most half of the instances, so --canary needs at least 2, got 1; "
            "add --instances 2, or use --alarm alone"
        )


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
