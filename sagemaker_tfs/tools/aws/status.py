"""Describe endpoints in any state, whichever tool made them. No variable's value is included."""

import logging
from collections.abc import Callable
from itertools import islice

from botocore.exceptions import ClientError

from sagemaker_tfs.tools.aws import changes, history, live
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.scaling import resource_id
from sagemaker_tfs.tools.aws.session import doing, is_denied
from sagemaker_tfs.tools.aws.setup import variants

log = logging.getLogger(__name__)
_MOST_EARLIER = 10


def of_all(api: Api) -> list[Request]:
    with doing("list the endpoints"):
        found = map(_summary, api.each("ListEndpoints", {}, "Endpoints"))
        return sorted(found, key=lambda summary: summary["name"])


def of_one(api: Api, name: str) -> Request:
    with doing(f"read the endpoint {name}"):
        endpoint = live.require(api, name)
        config = history.describe_config(api, endpoint["EndpointConfigName"]) or {}
        running = {variant["VariantName"]: variant for variant in variants(endpoint)}
        shadows = [
            v["VariantName"] for v in (config or endpoint).get("ShadowProductionVariants", ())
        ]
        output = config.get("AsyncInferenceConfig", {}).get("OutputConfig", {})
        capture = config.get("DataCaptureConfig", {})
        return _summary(endpoint) | {
            "failure": endpoint.get("FailureReason"),
            "config": endpoint["EndpointConfigName"],
            "pending_config": endpoint.get("PendingDeploymentSummary", {}).get(
                "EndpointConfigName"
            ),
            "async_output": output.get("S3OutputPath"),
            "capture": capture.get("DestinationS3Uri")
            if capture.get("EnableCapture", True)
            else None,
            "alarms": changes.alarms(endpoint.get("LastDeploymentConfig", {})),
            "variants": [
                _variant(api, name, variant | running.get(variant["VariantName"], {}))
                | {"shadow": variant["VariantName"] in shadows}
                for variant in variants(config or endpoint)
            ],
            "earlier": _if_allowed("the earlier deployments", lambda: _earlier(api, endpoint)),
        }


def _summary(endpoint: Request) -> Request:
    return {
        "name": endpoint["EndpointName"],
        "status": endpoint["EndpointStatus"],
        "created": _time(endpoint["CreationTime"]),
        "updated": _time(endpoint["LastModifiedTime"]),
    }


def _time(timestamp: float | str) -> str:
    return history.moment(timestamp).strftime("%Y-%m-%dT%H:%M:%SZ")


def _variant(api: Api, endpoint: str, variant: Request) -> Request:
    limits = variant.get("CurrentServerlessConfig") or variant.get("ServerlessConfig")
    resource = resource_id(endpoint, variant["VariantName"])
    return {
        "name": variant["VariantName"],
        "weight": variant.get("CurrentWeight", variant.get("DesiredWeight")),
        "instance_type": variant.get("InstanceType"),
        "instances": variant.get("CurrentInstanceCount"),
        "desired_instances": variant.get("DesiredInstanceCount"),
        "serverless": limits
        and {"memory_mb": limits["MemorySizeInMB"], "concurrency": limits["MaxConcurrency"]},
        "scaling": _if_allowed("the autoscaling", lambda: _scaling(api, resource)),
        "containers": _containers(api, variant),
    }


def _containers(api: Api, variant: Request) -> list[Request]:
    name = variant.get("ModelName")
    model = (name and api.find("DescribeModel", {"ModelName": name})) or {}
    primary = model.get("PrimaryContainer")
    return [
        {
            "image": container.get("Image") or container.get("ModelPackageName"),
            "model": container.get("ModelDataUrl")
            or container.get("ModelDataSource", {}).get("S3DataSource", {}).get("S3Uri"),
            "variables": sorted(container.get("Environment", ())),
        }
        for container in ([primary] if primary else model.get("Containers", ()))
    ]


def _scaling(api: Api, resource: str) -> list[Request]:
    query = {"ServiceNamespace": "sagemaker", "ResourceIds": [resource]}
    return [
        {
            "of": target["ScalableDimension"].rpartition(":")[2],
            "min": target["MinCapacity"],
            "max": target["MaxCapacity"],
        }
        for target in api.each("DescribeScalableTargets", query, "ScalableTargets")
    ]


def _earlier(api: Api, endpoint: Request) -> list[Request]:
    return [
        {
            "config": name,
            "created": _time(config["CreationTime"]),
            "containers": [c for variant in variants(config) for c in _containers(api, variant)],
        }
        for name, config, _ in islice(history.earlier(api, endpoint), _MOST_EARLIER)
        if config
    ]


def _if_allowed(what: str, read: Callable[[], list[Request]]) -> list[Request] | None:
    try:
        return read()
    except ClientError as error:
        if not is_denied(error):
            raise
        log.warning("cannot read %s: %s", what, error)
        return None
