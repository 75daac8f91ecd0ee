"""Apply what was asked for to a copy of the live setup, without calling AWS."""

import copy
import logging
import re

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws import scaling
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Plan, Request
from sagemaker_tfs.tools.aws.setup import OBSERVABILITY, Setup, tag_list, tag_map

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
# These families get driver 470 by default, which is too old for CUDA 12. This AMI has 535.
_OLD_DRIVER_FAMILIES = ("ml.g4dn.", "ml.g5.", "ml.p4d.", "ml.p4de.")
_CUDA_12_AMI = "al2-ami-sagemaker-inference-gpu-2"
# These families have local storage, and SageMaker refuses a volume's size for them.
_OWN_DISK = re.compile(r"ml\.(\w*d|g5|g6|g7|p5|p6|trn1|trn2)")
_CONCURRENCY = 5
_BAKING_SECONDS = 600


def model_plan(options: DeployOptions, live: Setup | None, model: str | None) -> Plan:
    """Fill in the image, role and bucket from the live model."""
    image, role, bucket = options.image, options.role, options.bucket
    if live:
        image = image or live.container.get("Image")
        role = role or live.model.get("ExecutionRoleArn")
        if not bucket and live.model_url.startswith("s3://"):
            bucket = live.model_url.split("/")[2]
    keeps_model = bool(live and model is None)
    if live and keeps_model and options.multi_model and not live.is_multi_model:
        raise SetupError(f"expected MODEL with --multi-model, since {options.name} has one model")
    given = {
        "MODEL": model or keeps_model,
        "--image": image or keeps_model,  # A model package names its own.
        "--role": role,
        "--bucket": bucket or not model or model.startswith("s3://"),
    }
    if missing := " and ".join(option for option, value in given.items() if not value):
        reason = "the live model has none" if live else f"found no live endpoint {options.name!r}"
        raise SetupError(f"expected {missing}: {reason} to copy from")
    return Plan(
        options.name,
        image or "",
        role or "",
        (bucket or "").removeprefix("s3://").rstrip("/"),
        multi_model=options.multi_model or bool(live and live.is_multi_model),
        environment=_variables(live.environment if live else {}, options),
    )


def apply(options: DeployOptions, plan: Plan, live: Setup | None) -> Setup:
    new = copy.deepcopy(live) if live else _blank(options.variant or "AllTraffic")
    rename(new, plan)
    new.model["ExecutionRoleArn"] = plan.role
    if plan.image:
        new.container["Image"] = plan.image
    if plan.archives or plan.uploaded_url:
        _set_files(new.container, plan)
    _set_capacity(new, options, is_new=live is None)
    _set_network(new.model, options)
    _set_outputs(new, options)
    _set_environment(new, options)
    if options.tag:
        new.tags |= options.tag
        for request in (new.model, new.config):
            request["Tags"] = tag_list(tag_map(request.get("Tags", [])) | options.tag)
    new.scaling = scaling.wanted(new.scaling, options, new.variant, new.is_async)
    if live:
        new.guardrails = _guardrails(new.guardrails, options)
    elif options.canary or options.alarm:
        log.warning("--canary and --alarm do nothing for a new endpoint, which has no traffic yet")
    return new


def rename(new: Setup, plan: Plan) -> None:
    new.model["ModelName"] = new.variant["ModelName"] = plan.resource_name
    new.config["EndpointConfigName"] = plan.resource_name


def _blank(variant: str) -> Setup:
    model = {"ModelName": "", "ExecutionRoleArn": "", "PrimaryContainer": {"Image": ""}}
    config = {"EndpointConfigName": "", "ProductionVariants": [{"VariantName": variant}]}
    new = Setup(variant, model, config)
    new.container.update(Mode="SingleModel", Environment={})
    return new


def _set_files(container: Request, plan: Plan) -> None:
    if plan.multi_model:
        container["Mode"] = "MultiModel"
    # A model package is another way to name the image and the data.
    for field in ("ModelDataUrl", "ModelPackageName", "InferenceSpecificationName"):
        container.pop(field, None)
    source = container.pop("ModelDataSource", {})
    if plan.multi_model or not plan.url.endswith("/"):
        container["ModelDataUrl"] = plan.url
        return
    # These fields describe the old files, and SageMaker would check the new files against them.
    stale = ("ETag", "ManifestS3Uri", "ManifestEtag")
    kept = {k: v for k, v in source.get("S3DataSource", {}).items() if k not in stale}
    prefix = {"S3Uri": plan.url, "S3DataType": "S3Prefix", "CompressionType": "None"}
    container["ModelDataSource"] = source | {"S3DataSource": kept | prefix}


def _set_capacity(new: Setup, options: DeployOptions, is_new: bool) -> None:
    variant = new.variant
    if options.serverless:
        if not is_new and not new.is_serverless:
            raise SetupError(
                f"SageMaker cannot make {options.name} serverless, since it has instances; "
                "deploy under another --name"
            )
        memory, concurrency = options.serverless
        limits = variant.setdefault("ServerlessConfig", {"MaxConcurrency": _CONCURRENCY})
        limits.update(MemorySizeInMB=memory, MaxConcurrency=concurrency or limits["MaxConcurrency"])
    elif new.is_serverless and options.instance_type:
        log.warning("%s will have instances, and can never be serverless again", options.name)
        del variant["ServerlessConfig"]
        # SageMaker refuses this change to a variant that keeps its name.
        new.variant_name = variant["VariantName"] = f"{new.variant_name[:53].rstrip('-')}-instances"
    if new.is_serverless:
        if flags := options.for_instances():
            raise SetupError(
                f"{options.name} is serverless, so it cannot take {flags}; "
                "--instance-type gives it instances, which cannot be undone"
            )
        return
    old_type = new.instance_type
    if options.instance_type or is_new:
        variant.pop("InstancePools", None)
        variant["InstanceType"] = options.instance_type or "ml.m5.large"
        if new.instance_type != old_type and _OWN_DISK.match(new.instance_type):
            variant.pop("VolumeSizeInGB", None)
    count = variant.get("InitialInstanceCount", 1)
    if options.instances and options.max_instances and new.scaling:
        # A script that repeats its range must not take away what the traffic needs now.
        count = max(count, options.instances)
    elif options.instances:
        count = options.instances
    variant["InitialInstanceCount"] = count
    if options.startup_timeout:
        variant[_STARTUP] = options.startup_timeout
    if options.ami:
        variant[_AMI] = options.ami
    else:
        _choose_ami(variant, old_type, new.instance_type)


def _choose_ami(variant: Request, old_type: str, new_type: str) -> None:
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


def _set_network(model: Request, options: DeployOptions) -> None:
    if options.network_isolation:
        model["EnableNetworkIsolation"] = True
    given = {"Subnets": options.subnets, "SecurityGroupIds": options.security_groups}
    if any(given.values()):
        vpc = model.setdefault("VpcConfig", {})
        vpc.update({name: ids for name, ids in given.items() if ids})
        if not given.keys() <= vpc.keys():
            raise SetupError("a model that joins a VPC needs both --subnets and --security-groups")


def _set_outputs(new: Setup, options: DeployOptions) -> None:
    config = new.config
    # Only new outputs are encrypted, since the readers of a live one may have no right to the key.
    key: Request = {"KmsKeyId": options.kms_key} if options.kms_key else {}
    config |= key
    if url := options.async_output:
        usual = {"OutputConfig": dict(key)}
        output = config.setdefault("AsyncInferenceConfig", usual)["OutputConfig"]
        if output.get("S3FailurePath") in (None, _failures(output.get("S3OutputPath", ""))):
            output["S3FailurePath"] = _failures(url)  # without it, a failure leaves no trace in S3
        output["S3OutputPath"] = url
    if options.capture:
        usual_capture = key | {
            "InitialSamplingPercentage": 100,
            "CaptureOptions": [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}],
            "CaptureContentTypeHeader": {  # any other type is stored as base64
                "CsvContentTypes": ["text/csv"],
                "JsonContentTypes": ["application/json"],
            },
        }
        capture = config.setdefault("DataCaptureConfig", usual_capture)
        capture.update(EnableCapture=True, DestinationS3Uri=options.capture)
    new.state_observability()
    if options.metrics or (options.metrics is False and "MetricsConfig" in config):
        config.setdefault("MetricsConfig", {})[OBSERVABILITY] = options.metrics
    if options.metrics:
        scraping = {"MetricsEndpoints": [{"MetricsEndpointPath": "/metrics"}]}
        new.container.setdefault("ContainerMetricsConfig", scraping)


def _failures(output_url: str) -> str:
    return output_url.rstrip("/") + "/failures"


def _variables(old: dict[str, str], options: DeployOptions) -> dict[str, str]:
    kept = old if options.keep_env else {}
    return {
        name: value for name, value in kept.items() if name not in options.unset_env
    } | options.env


def _set_environment(new: Setup, options: DeployOptions) -> None:
    """The deadline and the load time are kept as long as the endpoint's matching settings are."""
    live = new.environment
    if unknown := set(options.unset_env) - live.keys():
        log.warning("--unset-env names %s, which the endpoint does not have", listed(unknown))
    old = {name: value for name, value in live.items() if name not in options.unset_env}
    if new.is_async and _DEADLINES & options.env.keys() and old.get(DEADLINE) == str(ASYNC_SECONDS):
        del old[DEADLINE]  # The default that we gave the endpoint would override theirs.
    variables = _variables(old, options)
    if new.is_async and not _DEADLINES & variables.keys():
        variables |= {name: old[name] for name in old if name in _DEADLINES}
        if options.async_output and not _DEADLINES & (variables.keys() | options.unset_env):
            variables[DEADLINE] = str(ASYNC_SECONDS)
    if LOAD_TIME not in (*options.env, *options.unset_env):
        if options.startup_timeout:
            variables[LOAD_TIME] = str(options.startup_timeout)
        elif _STARTUP in new.variant and LOAD_TIME in old:
            variables[LOAD_TIME] = old[LOAD_TIME]
    if variables.get("SAGEMAKER_TFS_ACCESS_LOG", "").strip().lower() == "emf":
        # SageMaker does not tell a container, and CloudWatch would merge all endpoints' metrics.
        variables.setdefault("SAGEMAKER_TFS_ENDPOINT_NAME", options.name)
    if variables or live:
        new.container["Environment"] = variables


def _guardrails(last: Request, options: DeployOptions) -> Request:
    """Start from the last update's guardrails, unless `--canary 0` clears them."""
    guardrails = {} if options.canary == 0 else last
    if options.alarm:
        rollback = guardrails.setdefault("AutoRollbackConfiguration", {})
        rollback["Alarms"] = [{"AlarmName": name} for name in dict.fromkeys(options.alarm)]
    if options.canary:
        if not alarms(guardrails):
            raise SetupError("--canary needs --alarm, or nothing would roll a bad update back")
        guardrails.pop("RollingUpdatePolicy", None)
        policy = guardrails.setdefault("BlueGreenUpdatePolicy", {})
        old_wait = policy.get("TrafficRoutingConfiguration", {}).get("WaitIntervalInSeconds")
        policy["TrafficRoutingConfiguration"] = {
            "Type": "CANARY",
            "CanarySize": {"Type": "CAPACITY_PERCENT", "Value": options.canary},
            "WaitIntervalInSeconds": old_wait or _BAKING_SECONDS,
        }
    elif options.alarm and not guardrails.keys() & {"BlueGreenUpdatePolicy", "RollingUpdatePolicy"}:
        routing = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": _BAKING_SECONDS}
        guardrails["BlueGreenUpdatePolicy"] = {"TrafficRoutingConfiguration": routing}
    return guardrails


def alarms(guardrails: Request) -> list[str]:
    rollback = guardrails.get("AutoRollbackConfiguration", {})
    return [alarm["AlarmName"] for alarm in rollback.get("Alarms", ())]


def fewest_instances(guardrails: Request) -> int:
    """A canary, or any other first step of an update, is at most half of the instances."""
    routing = guardrails.get("BlueGreenUpdatePolicy", {}).get("TrafficRoutingConfiguration", {})
    field = {"CANARY": "CanarySize", "LINEAR": "LinearStepSize"}.get(routing.get("Type"))
    step = routing.get(field) or guardrails.get("RollingUpdatePolicy", {}).get("MaximumBatchSize")
    if not step:
        return 0
    return 2 * int(step["Value"]) if step["Type"] == "INSTANCE_COUNT" else 2
