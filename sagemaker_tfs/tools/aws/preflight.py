"""Look at the image, the model's files and the alarms before anything is uploaded.

A user may lack the right to look at any of them. That check is then left to SageMaker.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.changes import alarms
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.objects import sizes_under, split_url
from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.session import AWS_ERRORS

log = logging.getLogger(__name__)
MANIFEST_REMEDY = (
    "build the image with `docker buildx build --platform linux/amd64 --provenance=false "
    "--sbom=false --output type=docker,oci-mediatypes=false`, and push it again"
)
_ECR_IMAGE = re.compile(
    r"(?P<account>\d{12})\.dkr\.ecr(-fips)?\.(?P<region>[a-z0-9-]+)\.[^/]+/(?P<repository>[^:@]+)"
    r"(:(?P<tag>[^@]+))?(@(?P<digest>.+))?"
)


def check(api: Api, deployment: Deployment) -> None:
    plan, old, new = deployment.plan, deployment.old, deployment.new
    with _if_allowed(f"the image {plan.image}"):
        _check_image(api, plan.image)
    if not plan.archives and new.model_url.startswith("s3://"):
        with _if_allowed(new.model_url):
            _check_files(api, new.model_url, new.is_multi_model)
    if names := alarms(deployment.guardrails):
        with _if_allowed("the alarms"):
            _check_alarms(api, names)
    if old and old.is_multi_model and old.model_url.startswith("s3://"):
        with _if_allowed(f"the live models in {old.model_url}"):
            _name_lost_models(api, deployment, old.model_url)


@contextmanager
def _if_allowed(what: str) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        log.warning("cannot check %s: %s", what, error)


def image_with(api: Api, image: str, digest: str) -> str:
    """SageMaker looks a tag up anew for each update, so use the digest if the tag has moved."""
    if digest and (parts := _ECR_IMAGE.fullmatch(image)):
        with suppress(*AWS_ERRORS):  # `check` warns of it
            if _look_up(api, image).get("imageDigest", digest) != digest:
                log.warning("%s has moved; `deploy --image` would run the newer one", image)
                return f"{image[: parts.end('repository')]}@{digest}"
    return image


def _check_image(api: Api, image: str) -> None:
    try:
        found = _look_up(api, image)
    except api.client("ecr").exceptions.ImageNotFoundException:
        if "@" in image:  # A digest is usually that of the running image, which no user can push.
            raise
        raise SetupError(f"expected an image at {image}, found none; push it first") from None
    if ".oci." in (kind := found.get("imageManifestMediaType", "")):
        raise SetupError(
            f"SageMaker needs a Docker manifest, but {image} has {kind}; {MANIFEST_REMEDY}"
        )


def _look_up(api: Api, image: str) -> Request:
    if not (parts := _ECR_IMAGE.fullmatch(image)):
        return {}
    if parts["region"] != (region := api.session.region_name):
        raise SetupError(
            f"the image must be in the endpoint's region, {region}, got one in {parts['region']}; "
            "push it there, or use --region"
        )
    digest, tag = parts["digest"], parts["tag"] or "latest"
    found = api.client("ecr").describe_images(
        registryId=parts["account"],
        repositoryName=parts["repository"],
        imageIds=[{"imageDigest": digest} if digest else {"imageTag": tag}],
    )
    return next(iter(found["imageDetails"]), {})


def _names(api: Api, url: str) -> list[str]:
    """List what follows the URL in each key that starts with it."""
    bucket, key = split_url(url)
    return [name[len(key) :] for name in sizes_under(api.client("s3"), bucket, key)]


def _check_files(api: Api, url: str, multi_model: bool) -> None:
    if multi_model:  # models may arrive later
        if url.endswith(".tar.gz/"):
            raise SetupError(f"a multi-model endpoint needs a folder of archives, got {url[:-1]}")
        return
    names = _names(api, url)
    if not url.endswith("/"):
        if "" not in names:
            is_folder = any(name.startswith("/") for name in names)
            hint = "; for an uncompressed model, end the URL with /" if is_folder else ""
            raise SetupError(f"expected an archive at {url}, found none{hint}")
    elif not any(name.rpartition("/")[2] == "saved_model.pb" for name in names):
        has_archives = any(name.endswith(".tar.gz") for name in names)
        hint = "; name one archive, or add --multi-model" if has_archives else ""
        raise SetupError(f"expected an uncompressed SavedModel under {url}, found none{hint}")
    elif folders := [url + name for name in names if (url + name).endswith("/")]:
        raise SetupError(
            f"SageMaker fails on the empty objects that stand for folders, such as {folders[0]}; "
            "delete them, or upload the model with `aws s3 sync`"
        )


def _check_alarms(api: Api, names: list[str]) -> None:
    kinds = ["MetricAlarm", "CompositeAlarm"]
    found = api.client("cloudwatch").describe_alarms(AlarmNames=names, AlarmTypes=kinds)
    states = {a["AlarmName"]: a["StateValue"] for kind in kinds for a in found.get(f"{kind}s", ())}
    remedy = "name others with --alarm, or update without any with --canary 0"
    if missing := set(names) - states.keys():
        raise SetupError(f"CloudWatch has no alarm {listed(missing)}; {remedy}")
    if firing := [name for name in names if states[name] == "ALARM"]:
        raise SetupError(f"{listed(firing)} is in alarm, and would roll the update back; {remedy}")


def _name_lost_models(api: Api, deployment: Deployment, old_url: str) -> None:
    archives, url = deployment.plan.archives, deployment.new.model_url
    if old_url == url:
        return
    kept = [path.name for path in archives] or _names(api, url)
    old = {name for name in _names(api, old_url) if name.endswith(".tar.gz")}
    if lost := old - set(kept):
        log.warning("the endpoint will no longer serve %s, which its new files lack", listed(lost))
