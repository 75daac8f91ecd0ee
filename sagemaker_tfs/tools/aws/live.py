"""Read what an update must know of a live endpoint, and refuse one that it could not carry over."""

import logging

from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws import notes, shapes
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.options import DeployOptions, is_reserved_tag
from sagemaker_tfs.tools.aws.plan import Request, is_made_for
from sagemaker_tfs.tools.aws.scaling import Scaling, resource_id
from sagemaker_tfs.tools.aws.session import is_denied
from sagemaker_tfs.tools.aws.setup import (
    OBSERVABILITY,
    Live,
    Setup,
    tag_list,
    tag_map,
    variants,
)

log = logging.getLogger(__name__)
IN_PROGRESS = ("Creating", "Updating", "SystemUpdating", "RollingBack")


def describe(api: Api, name: str) -> Request | None:
    return api.find("DescribeEndpoint", {"EndpointName": name})


def require(api: Api, name: str) -> Request:
    if (endpoint := describe(api, name)) is None:
        raise SetupError(f"no endpoint named {name!r} in {api.session.region_name}")
    return endpoint


def read(api: Api, endpoint: Request, options: DeployOptions) -> Live:
    name = options.name
    if (status := endpoint["EndpointStatus"]) != "InService":
        is_busy = status in (*IN_PROGRESS, "Deleting")
        remedy = "wait for it" if is_busy else "repair or delete it first"
        if status == "UpdateRollbackFailed":
            remedy = (
                "it still serves, with a mix of two configs. Give it one that `sagemaker-tfs "
                "status` lists, with `aws sagemaker update-endpoint`"
            )
        raise SetupError(f"the endpoint {name} is {status}, not InService; {remedy}")
    remedy = "create it again, or deploy under another --name"
    config = copy_of(api, "EndpointConfig", endpoint["EndpointConfigName"], remedy)
    _take_present_capacity(config, endpoint)
    is_ours = is_made_for(name, endpoint["EndpointConfigName"])
    noted = notes.guardrails(tag_map(config.get("Tags", []))) if is_ours else {}
    setup = setup_of(api, config, options, remedy)
    setup.state_observability(endpoint.get("MetricsConfig", {}).get(OBSERVABILITY, False))
    setup.guardrails = endpoint.get("LastDeploymentConfig") or noted
    if options.tag:  # an update leaves the endpoint's own tags alone
        setup.tags = tags_of(api, endpoint["EndpointArn"])
    changes_type = options.instance_type not in (None, setup.instance_type)
    resource = resource_id(name, setup.variant_name)
    setup.scaling = _scaling(api, resource, changes_type, bool(options.max_instances))
    return Live(endpoint, setup)


def setup_of(api: Api, config: Request, options: DeployOptions, remedy: str) -> Setup:
    if tags := [tag for tag in config.pop("Tags", ()) if not tag["Key"].startswith(notes.PREFIX)]:
        config["Tags"] = tags
    variant = _choose(config, options)
    model = copy_of(api, "Model", variant["ModelName"], remedy)
    if (containers := len(model.get("Containers", ()))) > 1:
        raise SetupError(
            f"{options.name} is a pipeline or has several containers: its model has {containers}, "
            "and deploy can update only a model with one"
        )
    setup = Setup(variant["VariantName"], model, config)
    if setup.is_serverless:  # SageMaker describes a size here, but refuses to be given one.
        variant.pop("VolumeSizeInGB", None)
    source = setup.container.get("ModelDataSource", {}).get("S3DataSource", {})
    if source and source.get("S3Uri") == setup.container.get("ModelDataUrl"):
        del setup.container["ModelDataSource"]  # it only repeats the URL
    return setup


def copy_of(api: Api, kind: str, name: str, remedy: str) -> Request:
    """Return the request that would create a model or a config again."""
    described = api.find(f"Describe{kind}", {f"{kind}Name": name})
    if described is None:
        raise SetupError(
            f"the {kind} {name!r} was deleted, so its settings cannot be carried over; {remedy}"
        )
    request = shapes.as_request(described, f"Describe{kind}", f"Create{kind}")
    request.pop("Tags", None)
    tags = _settable(tags_of(api, described[f"{kind}Arn"]), name)
    # An empty list or structure means that the field is unset, and Create would refuse it.
    request |= {"Tags": tag_list(tags)}
    return {field: value for field, value in request.items() if value not in ([], {})}


def tags_of(api: Api, arn: str) -> dict[str, str]:
    return tag_map(list(api.each("ListTags", {"ResourceArn": arn}, "Tags")))


def _settable(tags: dict[str, str], owner: str) -> dict[str, str]:
    if reserved := [key for key in tags if is_reserved_tag(key)]:
        log.warning("only AWS can set the tags %s of %s; they stay behind", listed(reserved), owner)
    return {key: value for key, value in tags.items() if key not in reserved}


def _take_present_capacity(config: Request, endpoint: Request) -> None:
    """Copy the running counts and weights, which can change without the config changing."""
    running = {variant["VariantName"]: variant for variant in variants(endpoint)}
    for variant in variants(config):
        now = running.get(variant["VariantName"], {})
        if "ServerlessConfig" in variant:
            limits = now.get("DesiredServerlessConfig") or now.get("CurrentServerlessConfig", {})
            variant["ServerlessConfig"] |= {name: size for name, size in limits.items() if size}
        elif count := now.get("DesiredInstanceCount"):  # a config cannot say 0
            variant["InitialInstanceCount"] = count
        first_weight = variant.get("InitialVariantWeight", 1)
        if now.get("DesiredWeight", first_weight) != first_weight:
            variant["InitialVariantWeight"] = now["DesiredWeight"]


def _choose(config: Request, options: DeployOptions) -> Request:
    found = {variant["VariantName"]: variant for variant in variants(config)}
    if not all("ModelName" in variant for variant in found.values()):
        raise SetupError(f"{options.name} hosts inference components, which deploy cannot update")
    if not options.variant and len(found) > 1:
        raise SetupError(
            f"{options.name} has the variants {listed(found)}; choose one with --variant"
        )
    if options.variant and options.variant not in found:
        raise SetupError(f"--variant must be one of {listed(found)}, got {options.variant!r}")
    variant = found[options.variant or next(iter(found))]
    if any("ModelNameOverride" in pool for pool in variant.get("InstancePools", ())):
        raise SetupError(
            f"{options.name} has instance pools with models of their own, "
            "which deploy cannot update"
        )
    return variant


def _scaling(api: Api, resource: str, changes_type: bool, changes_range: bool) -> Scaling | None:
    """Each part needs a permission of its own, so read only those that this update touches."""
    where = {"ServiceNamespace": "sagemaker"}
    query = where | {"ResourceIds": [resource]}
    try:
        described = next(api.each("DescribeScalableTargets", query, "ScalableTargets"), None)
    except ClientError as error:
        if changes_range or not is_denied(error):
            raise
        # An update keeps the autoscaling, and SageMaker refuses a new instance type under it.
        log.warning("cannot check the endpoint's autoscaling: %s", error)
        return None
    if described is None:
        return None
    target = shapes.as_request(
        described, "DescribeScalableTargets", "RegisterScalableTarget", "ScalableTargets"
    )
    if "/aws-service-role/" in target.get("RoleARN", ""):  # AWS fills this in by itself
        del target["RoleARN"]
    if not changes_type and not changes_range:
        return Scaling(target)
    arn = described.get("ScalableTargetARN", "")
    if changes_type and arn:
        tags = api.call("ListTagsForResource", {"ResourceARN": arn}).get("Tags", {})
        if tags := _settable(tags, resource):
            target["Tags"] = tags
    where |= {"ResourceId": resource, "ScalableDimension": target["ScalableDimension"]}
    policies = list(api.each("DescribeScalingPolicies", where, "ScalingPolicies"))
    actions = []
    if changes_type or not policies:
        actions = list(api.each("DescribeScheduledActions", where, "ScheduledActions"))
    return Scaling(
        target,
        [
            shapes.as_request(p, "DescribeScalingPolicies", "PutScalingPolicy", "ScalingPolicies")
            for p in policies
        ],
        [
            shapes.as_request(
                a, "DescribeScheduledActions", "PutScheduledAction", "ScheduledActions"
            )
            for a in actions
        ],
        [
            alarm["AlarmName"]
            for policy in policies
            if policy["PolicyType"] == "StepScaling"
            for alarm in policy.get("Alarms", ())
        ],
        arn,
    )
