"""Find an endpoint's earlier deployments. SageMaker itself remembers only the present one."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from botocore.utils import parse_timestamp

from sagemaker_tfs.tools.aws import notes
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.live import tags_of
from sagemaker_tfs.tools.aws.plan import Request, is_made_for, resource_prefix


class Earlier(NamedTuple):
    name: str
    config: Request | None  # It is None if the config was deleted.
    digests: dict[str, str]  # These are the images that its variants ran, as far as is known.


def moment(timestamp: float | str) -> datetime:
    return parse_timestamp(str(timestamp)).astimezone(UTC)


def describe_config(api: Api, name: str) -> Request | None:
    return api.find("DescribeEndpointConfig", {"EndpointConfigName": name})


def earlier(api: Api, endpoint: Request) -> Iterator[Earlier]:
    """Go back from the present deployment, one at a time."""
    seen = {endpoint["EndpointConfigName"]}
    config = describe_config(api, endpoint["EndpointConfigName"])
    while config:
        name, *image = _predecessor(api, endpoint, config).split() or [""]
        if not name or name in seen:
            return
        seen.add(name)
        found = describe_config(api, name)
        yield Earlier(name, found, dict(zip(image[::2], image[1::2], strict=False)))
        config = found or {"EndpointConfigName": "", "CreationTime": config["CreationTime"]}


def _predecessor(api: Api, endpoint: Request, config: Request) -> str:
    name, made = endpoint["EndpointName"], moment(config["CreationTime"])
    # Another tool may have copied the tag to a config of its own, where it would be wrong.
    is_ours = is_made_for(name, config["EndpointConfigName"])
    if is_ours and (tag := tags_of(api, config["EndpointConfigArn"]).get(notes.PREVIOUS)):
        return tag
    if made <= moment(endpoint["CreationTime"]):  # Older configs were a deleted namesake's.
        return ""
    query = {"NameContains": resource_prefix(name)}
    ours = [
        (moment(entry["CreationTime"]), str(entry["EndpointConfigName"]))
        for entry in api.each("ListEndpointConfigs", query, "EndpointConfigs")
        if is_made_for(name, entry["EndpointConfigName"])
    ]
    return max((entry for entry in ours if entry[0] < made), default=(made, ""))[1]
