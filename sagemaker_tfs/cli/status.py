"""List the SageMaker endpoints, or show one with its earlier deployments."""

import argparse
import json
from collections.abc import Iterator

from sagemaker_tfs.errors import printable
from sagemaker_tfs.tools.aws.plan import Request, check_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--region", help="default: your AWS configuration's")


def run(arguments: argparse.Namespace) -> None:
    from sagemaker_tfs.tools.aws import status
    from sagemaker_tfs.tools.aws.api import Api
    from sagemaker_tfs.tools.aws.session import open_session

    api = Api(open_session(arguments.region))
    found: Request | list[Request]
    if arguments.name is None:
        found = status.of_all(api)
        lines = _table(found) if found else [f"no endpoints in {api.session.region_name}"]
    else:
        check_name(arguments.name, "NAME")
        found = status.of_one(api, arguments.name)
        lines = list(_endpoint(found))
    print(json.dumps(found, indent=2) if arguments.json else "\n".join(map(printable, lines)))


def _table(endpoints: list[Request]) -> list[str]:
    rows = [("NAME", "STATUS", "UPDATED")]
    rows += [(each["name"], each["status"], each["updated"]) for each in endpoints]
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return [f"{name:{first}}  {status:{second}}  {updated}" for name, status, updated in rows]


def _endpoint(endpoint: Request) -> Iterator[str]:
    yield f"{endpoint['name']} is {endpoint['status']}, updated {endpoint['updated']}"
    keys = ("failure", "config", "pending_config", "async_output", "capture", "alarms")
    yield from _fields(endpoint, keys, "  ")
    for variant in endpoint["variants"]:
        yield f"{'shadow ' if variant['shadow'] else ''}variant {variant['name']}: {_size(variant)}"
        for target in variant["scaling"] or ():
            yield f"  scaling: {target['min']} to {target['max']} ({target['of']})"
        if not variant["scaling"]:
            yield f"  scaling: {'unknown' if variant['scaling'] is None else 'off'}"
        yield from _containers(variant, "  ")
    if earlier := endpoint["earlier"]:
        yield "earlier deployments, the latest first:"
    else:
        yield f"earlier deployments: {'unknown' if earlier is None else 'none'}"
    for deployment in earlier or ():
        yield f"  {deployment['config']}, created {deployment['created']}"
        yield from _containers(deployment, "    ")


def _size(variant: Request) -> str:
    now, desired = variant["instances"], variant["desired_instances"]
    if limits := variant["serverless"]:
        text = f"serverless, {limits['memory_mb']} MB, concurrency {limits['concurrency']}"
    else:
        text = f"{now or 0} x {variant['instance_type'] or 'instance'}"
        if desired not in (None, now):
            text += f", going to {desired}"
    return text if variant["weight"] is None else f"{text}, weight {variant['weight']:g}"


def _containers(owner: Request, indent: str) -> Iterator[str]:
    for container in owner["containers"]:
        yield from _fields(container, ("image", "model", "variables"), indent)


def _fields(values: Request, keys: tuple[str, ...], indent: str) -> Iterator[str]:
    for key in keys:
        if value := values[key]:
            text = ", ".join(value) if isinstance(value, list) else value
            yield f"{indent}{key.replace('_', ' ')}: {text}"
