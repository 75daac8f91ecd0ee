"""Apply what was asked for to a copy of the live setup, without calling AWS."""

import copy
import logging
import re

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import scaling
from sagemaker_tfs.tools.aws.plan import Plan, Request
from sagemaker_tfs.tools.aws.setup import Setup, tag_list, tag_map
from sagemaker_tfs.tools.aws.wishes import Wishes

log = logging.getLogger(__name__)
ASYNC_SECONDS = 3600  # the longest that SageMaker lets an async request run
DEADLINE = "SAGEMAKER_TFS_TIMEOUT_SECONDS"
LOAD_TIME = "SAGEMAKER_TFS_WAIT_TIME_SECONDS"
_DEADLINES = {
    DEADLINE,
    "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS",
    "SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS",
}
_STARTUP = "ContainerStartupHealthCheckTimeoutInSeconds"
_AMI = "InferenceAmiVersion"
# These get driver 470 by default, which is too old for CUDA 12. This AMI has 535.
_OLD_DRIVER_FAMILIES = ("ml.g4dn.", "ml.g5.", "ml.p4d.", "ml.p4de.")
_CUDA_12_AMI = "al2-ami-sagemaker-inference-gpu-2"
# These have local storage, and SageMaker refuses a volume's size for them.
_OWN_DISK = re.compile(r"ml\.(\w*d|g5|g6|p5|trn1)")
_CONCURRENCY = 5
_BAKING_SECONDS = 600


def model_plan(wishes: Wishes, live: Setup | None, uploads: bool) -> Plan:
    """Fill in the image, role and bucket from the live model."""
    image, role, bucket = wishes.image, wishes.role, wishes.bucket
    if live:
        image = image or live.container.get("Image")
        role = role or live.model.get("ExecutionRoleArn")
        if not bucket and live.model_url.startswith("s3://"):
            bucket = live.model_url.split("/")[2]
    given = {"--image": image, "--role": role, "--bucket": bucket or not uploads}
    if missing := " and ".join(option for option, value in given.items() if not value):
        reason = "the live model has none" if live else f"found no live endpoint {wishes.name!r}"
        raise SetupError(f"expected {missing}: {reason} to copy from")
    return Plan(
        wishes.name,
        image or "",
        role or "",
        (bucket or "").removeprefix("s3://").rstrip("/"),
        multi_model=wishes.multi_model or bool(live and live.is_multi_model),
    )


def apply(wishes: Wishes, plan: Plan, live: Setup | None) -> Setup:
    new = copy.deepcopy(live) if live else _blank(wishes.variant or "AllTraffic")
    new.model["ModelName"] = new.variant["ModelName"] = plan.resource_name
    new.config["EndpointConfigName"] = plan.resource_name
    _set_model(new, plan)
    _set_capacity(new, wishes, is_new=live is None)
    _set_network(new.model, wishes)
    _set_outputs(new, wishes)
    _set_environment(new, wishes)
    if wishes.tag:
        new.tags |= wishes.tag
        for request in (new.model, new.config):
            request["Tags"] = tag_list(tag_map(request.get("Tags", [])) | wishes.tag)
    new.scaling = scaling.wanted(new.scaling, wishes, new.variant, new.is_async)
    if live:
        new.guardrails = _guardrails(new.guardrails, wishes)
        if new.is_async and not live.is_async:
            log.warning("an async endpoint refuses InvokeEndpoint, so its clients must change")
    elif wishes.canary or wishes.alarm:
        log.warning("--canary and --alarm do nothing for a new endpoint, which has no traffic yet")
    return new


def _blank(variant: str) -> Setup:
    model = {"ModelName": "", "ExecutionRoleArn": "", "PrimaryContainer": {"Image": ""}}
    config = {"EndpointConfigName": "", "ProductionVariants": [{"VariantName": variant}]}
    new = Setup(variant, model, config)
    new.container.update(Mode="SingleModel", Environment={})
    return new


def _set_model(new: Setup, plan: Plan) -> None:
    container = new.container
    new.model["ExecutionRoleArn"], container["Image"] = plan.role, plan.image
    if plan.multi_model:
        container["Mode"] = "MultiModel"
    # A model package is another way to name the image and the data.
    for field in ("ModelDataUrl", "ModelPackageName", "InferenceSpecificationName"):
        container.pop(field, None)
    source = container.pop("ModelDataSource", {})
    if plan.multi_model or not plan.url.endswith("/"):
        container["ModelDataUrl"] = plan.url
        return
    # The rest describes the old files, and SageMaker would check the new ones against it.
    stale = ("ETag", "ManifestS3Uri", "ManifestEtag")
    kept = {k: v for k, v in source.get("S3DataSource", {}).items() if k not in stale}
    prefix = {"S3Uri": plan.url, "S3DataType": "S3Prefix", "CompressionType": "None"}
    container["ModelDataSource"] = source | {"S3DataSource": kept | prefix}


def _set_capacity(new: Setup, wishes: Wishes, is_new: bool) -> None:
    variant = new.variant
    if wishes.serverless:
        if not is_new and not new.is_serverless:
            raise SetupError(
                f"SageMaker cannot make {wishes.name} serverless, since it has instances; "
                "deploy under another --name"
            )
        memory, concurrency = wishes.serverless
        limits = variant.setdefault("ServerlessConfig", {"MaxConcurrency": _CONCURRENCY})
        limits.update(MemorySizeInMB=memory, MaxConcurrency=concurrency or limits["MaxConcurrency"])
    elif new.is_serverless and wishes.instance_type:
        log.warning("%s will have instances, and can never be serverless again", wishes.name)
        del variant["ServerlessConfig"]
    if new.is_serverless:
        if options := wishes.for_instances():
            raise SetupError(
                f"{wishes.name} is serverless, so it cannot take {options}; "
                "--instance-type gives it instances, which cannot be undone"
            )
        return
    old_type = new.instance_type
    if wishes.instance_type or is_new:
        variant.pop("InstancePools", None)
        variant["InstanceType"] = wishes.instance_type or "ml.m5.large"
        if new.instance_type != old_type and _OWN_DISK.match(new.instance_type):
            variant.pop("VolumeSizeInGB", None)
    count = variant.get("InitialInstanceCount", 1)
    if wishes.instances and wishes.max_instances and new.scaling:
        # A script that repeats its range must not take away what the traffic needs now.
        count = max(count, wishes.instances)
    elif wishes.instances:
        count = wishes.instances
    variant["InitialInstanceCount"] = count
    if wishes.startup_timeout:
        variant[_STARTUP] = wishes.startup_timeout
    if wishes.ami:
        variant[_AMI] = wishes.ami
    else:
        _suit_ami(variant, old_type, new.instance_type)


def _suit_ami(variant: Request, old_type: str, new_type: str) -> None:
    has_old_driver = new_type.startswith(_OLD_DRIVER_FAMILIES)
    if new_type != old_type:
        ami = variant.get(_AMI)
        changes_family = new_type.split(".")[:2] != old_type.split(".")[:2]
        if ami and (not ami_fits(ami, new_type) or (changes_family and ami == _CUDA_12_AMI)):
            del variant[_AMI]
        if has_old_driver:
            variant.setdefault(_AMI, _CUDA_12_AMI)
    elif has_old_driver and _AMI not in variant:
        log.warning("%s's default driver predates CUDA 12; try --ami %s", new_type, _CUDA_12_AMI)


def ami_fits(ami: str, instance_type: str) -> bool:
    if "-gpu-" in ami:
        return instance_type.startswith(("ml.g", "ml.p"))
    return "-neuron-" not in ami or instance_type.startswith(("ml.inf", "ml.trn"))


def _set_network(model: Request, wishes: Wishes) -> None:
    if wishes.network_isolation:
        model["EnableNetworkIsolation"] = True
    given = {"Subnets": wishes.subnets, "SecurityGroupIds": wishes.security_groups}
    if any(given.values()):
        vpc = model.setdefault("VpcConfig", {})
        vpc.update({name: ids for name, ids in given.items() if ids})
        if not given.keys() <= vpc.keys():
            raise SetupError("a model that joins a VPC needs both --subnets and --security-groups")


def _set_outputs(new: Setup, wishes: Wishes) -> None:
    config = new.config
    # Only what is added now takes the key. Those who read a live output may have no right to it.
    key: Request = {"KmsKeyId": wishes.kms_key} if wishes.kms_key else {}
    config |= key
    if url := wishes.async_output:
        usual = {"OutputConfig": dict(key)}
        output = config.setdefault("AsyncInferenceConfig", usual)["OutputConfig"]
        if output.get("S3FailurePath") in (None, _failures(output.get("S3OutputPath", ""))):
            output["S3FailurePath"] = _failures(url)  # without it, a failure leaves no trace in S3
        output["S3OutputPath"] = url
    if wishes.capture:
        usual_capture = key | {
            "InitialSamplingPercentage": 100,
            "CaptureOptions": [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}],
            "CaptureContentTypeHeader": {  # any other type is stored as base64
                "CsvContentTypes": ["text/csv"],
                "JsonContentTypes": ["application/json"],
            },
        }
        capture = config.setdefault("DataCaptureConfig", usual_capture)
        capture.update(EnableCapture=True, DestinationS3Uri=wishes.capture)
    if wishes.metrics:
        config.setdefault("MetricsConfig", {})["EnableDetailedObservability"] = True
        scraping = {"MetricsEndpoints": [{"MetricsEndpointPath": "/metrics"}]}
        new.container.setdefault("ContainerMetricsConfig", scraping)


def _failures(output_url: str) -> str:
    return output_url.rstrip("/") + "/failures"


def _set_environment(new: Setup, wishes: Wishes) -> None:
    """Two variables go with settings of the endpoint, so they last as long as those do."""
    old = new.environment
    variables = (old if wishes.keep_env else {}) | wishes.env
    if new.is_async and not _DEADLINES & variables.keys():
        variables |= {name: old[name] for name in old if name in _DEADLINES}
        if wishes.async_output and not _DEADLINES & variables.keys():
            variables[DEADLINE] = str(ASYNC_SECONDS)
    if LOAD_TIME not in wishes.env:
        if wishes.startup_timeout:
            variables[LOAD_TIME] = str(wishes.startup_timeout)
        elif _STARTUP in new.variant and LOAD_TIME in old:
            variables[LOAD_TIME] = old[LOAD_TIME]
    if variables or old:
        new.container["Environment"] = variables


def _guardrails(last: Request, wishes: Wishes) -> Request:
    """Start from those of the last update, which `--canary 0` forgets."""
    guardrails = {} if wishes.canary == 0 else last
    if wishes.alarm:
        rollback = guardrails.setdefault("AutoRollbackConfiguration", {})
        rollback["Alarms"] = [{"AlarmName": name} for name in dict.fromkeys(wishes.alarm)]
    if wishes.canary:
        if not alarms(guardrails):
            raise SetupError("--canary needs --alarm, or nothing would roll a bad update back")
        guardrails.pop("RollingUpdatePolicy", None)
        policy = guardrails.setdefault("BlueGreenUpdatePolicy", {})
        old_wait = policy.get("TrafficRoutingConfiguration", {}).get("WaitIntervalInSeconds")
        policy["TrafficRoutingConfiguration"] = {
            "Type": "CANARY",
            "CanarySize": {"Type": "CAPACITY_PERCENT", "Value": wishes.canary},
            "WaitIntervalInSeconds": old_wait or _BAKING_SECONDS,
        }
    elif wishes.alarm and not guardrails.keys() & {"BlueGreenUpdatePolicy", "RollingUpdatePolicy"}:
        routing = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": _BAKING_SECONDS}
        guardrails["BlueGreenUpdatePolicy"] = {"TrafficRoutingConfiguration": routing}
    return guardrails


def alarms(guardrails: Request) -> list[str]:
    rollback = guardrails.get("AutoRollbackConfiguration", {})
    return [alarm["AlarmName"] for alarm in rollback.get("Alarms", ())]
