"""Delete an endpoint and what `deploy` made for it, except what something else still uses."""

import logging
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.live import describe
from sagemaker_tfs.tools.aws.plan import Request, is_made_for, resource_prefix
from sagemaker_tfs.tools.aws.scaling import Scaling, resource_id
from sagemaker_tfs.tools.aws.session import doing, is_denied
from sagemaker_tfs.tools.aws.setup import variants

log = logging.getLogger(__name__)


def delete(api: Api, name: str) -> None:
    """Archives stay in S3."""
    with doing(f"delete {name}"):
        endpoint, sagemaker = describe(api, name), api.client("sagemaker")
        configs = _ours(sagemaker, "list_endpoint_configs", "EndpointConfig", name)
        models = _ours(sagemaker, "list_models", "Model", name)
        if endpoint:
            # The endpoint goes first, so that it keeps its autoscaling if SageMaker refuses.
            api.call("DeleteEndpoint", {"EndpointName": name})
            log.info("deleted the endpoint %s", name)
            _stop_scaling(api, endpoint)
        elif not configs and not models:
            raise SetupError(f"no endpoint named {name!r} in {api.session.region_name}")
    if not configs and not models:
        return
    with doing(f"remove the models and configs of {name}"):
        try:
            config_users = dict(_config_users(api, name))
            model_users = {}
            if models:
                # A config can only name an existing model, so older configs cannot name ours.
                listing = _listing(sagemaker, "list_endpoint_configs", "EndpointConfig")
                younger = {config for config, made in listing if made >= min(models.values())}
                staying = (younger - configs.keys()) | config_users.keys()
                model_users = dict(_model_users(api, staying))
        except ClientError as error:
            if not endpoint or not is_denied(error):
                raise
            log.warning("kept the models and configs, whose users cannot be seen: %s", error)
            return
        for kind, what, names, users in (
            ("EndpointConfig", "endpoint config", configs, config_users),
            ("Model", "model", models, model_users),
        ):
            for each in names:
                if each in users:
                    log.warning("kept the %s %s, which %s uses", what, each, users[each])
                else:
                    api.find(f"Delete{kind}", {f"{kind}Name": each})
                    log.info("deleted the %s %s", what, each)


def _listing(sagemaker: Any, operation: str, kind: str, **query: str) -> Iterator[tuple[str, Any]]:
    for page in sagemaker.get_paginator(operation).paginate(**query):
        yield from ((entry[f"{kind}Name"], entry["CreationTime"]) for entry in page[f"{kind}s"])


def _ours(sagemaker: Any, operation: str, kind: str, endpoint: str) -> dict[str, Any]:
    listing = _listing(sagemaker, operation, kind, NameContains=resource_prefix(endpoint))
    return {name: made for name, made in listing if is_made_for(endpoint, name)}


def _stop_scaling(api: Api, endpoint: Request) -> None:
    """AWS also does this by itself, so a target may vanish at any moment."""
    ids = [resource_id(endpoint["EndpointName"], v["VariantName"]) for v in variants(endpoint)]
    if not ids:  # an empty list would match every target in the account
        return
    query = {"ServiceNamespace": "sagemaker", "ResourceIds": ids}
    try:
        for target in list(api.each("DescribeScalableTargets", query, "ScalableTargets")):
            api.find(*Scaling(target).removal())
    except ClientError as error:
        log.warning("cannot remove the endpoint's autoscaling: %s", error)


def _config_users(api: Api, deleted: str) -> Iterator[tuple[str, str]]:
    for summary in api.each("ListEndpoints", {}, "Endpoints"):
        name = summary["EndpointName"]
        if name != deleted and (endpoint := describe(api, name)):
            for state in (endpoint, endpoint.get("PendingDeploymentSummary", {})):
                if config := state.get("EndpointConfigName"):
                    yield config, f"the endpoint {name}"


def _model_users(api: Api, configs: set[str]) -> Iterator[tuple[str, str]]:
    has_components = False
    for name in configs:
        config = api.find("DescribeEndpointConfig", {"EndpointConfigName": name}) or {}
        for variant in variants(config):
            has_components |= "ModelName" not in variant
            overrides = [pool.get("ModelNameOverride") for pool in variant.get("InstancePools", ())]
            for model in filter(None, (variant.get("ModelName"), *overrides)):
                yield model, f"the endpoint config {name}"
    if has_components:
        for summary in api.each("ListInferenceComponents", {}, "InferenceComponents"):
            name = summary["InferenceComponentName"]
            component = api.find("DescribeInferenceComponent", {"InferenceComponentName": name})
            if model := (component or {}).get("Specification", {}).get("ModelName"):
                yield model, f"the inference component {name}"
    for job in api.each(
        "ListTransformJobs", {"StatusEquals": "InProgress"}, "TransformJobSummaries"
    ):
        name = job["TransformJobName"]
        model = api.call("DescribeTransformJob", {"TransformJobName": name})["ModelName"]
        yield model, f"the job {name}"
