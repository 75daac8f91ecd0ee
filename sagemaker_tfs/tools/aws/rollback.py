"""Work out a checked deployment that returns to an earlier one. Nothing here changes anything."""

import copy
import logging
from contextlib import suppress

from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import changes, difference, history, live, preflight, rules
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.history import Earlier
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Plan, Request
from sagemaker_tfs.tools.aws.session import doing
from sagemaker_tfs.tools.aws.setup import Live, Setup, variants

log = logging.getLogger(__name__)
_SIZE = (
    "InitialInstanceCount",
    "InitialVariantWeight",
    "ServerlessConfig",
    "ManagedInstanceScaling",
)
_REMEDY = "name another deployment with --to"


def prepare(api: Api, name: str, variant: str | None, to: str | None) -> tuple[Deployment, str]:
    """Return the deployment, and the name of the config that it copies."""
    with doing(f"read the deployments of {name}"):
        endpoint = live.require(api, name)
        options = DeployOptions(name, variant)
        now = live.read(api, endpoint, options)
        target, new = _named(api, now, to) if to else _previous(api, now)
        if new.instance_type != now.setup.instance_type:  # This needs all of the autoscaling.
            now = live.read(
                api, endpoint, DeployOptions(name, variant, instance_type=new.instance_type)
            )
            new.scaling = now.setup.scaling
    if image := new.container.get("Image", ""):
        digest = target.digests.get(new.variant_name, "")
        new.container["Image"] = image = preflight.image_with(api, image, digest)
    plan = Plan(name, image, new.model.get("ExecutionRoleArn", ""), bucket="")
    changes.rename(new, plan)
    if new.guardrails:
        log.info("a rollback moves all traffic at once; the next deploy uses the alarms again")
    deployment = Deployment(options, plan, now, new, is_rollback=True)
    rules.check(deployment)
    preflight.check(api, deployment)
    return deployment, target.name


def _previous(api: Api, now: Live) -> tuple[Earlier, Setup]:
    """Pass over the deployments that differ from the present one in nothing but size."""
    for target in history.earlier(api, now.endpoint):
        new = _restored(api, now, target)
        digest = target.digests.get(new.variant_name, now.image_digest)
        if digest != now.image_digest or difference.lines(now.setup, new):
            return target, new
    raise SetupError(
        f"found no earlier deployment of {now.endpoint['EndpointName']} that differs in more than "
        "size; if another tool made it, name its endpoint config with --to"
    )


def _named(api: Api, now: Live, name: str) -> tuple[Earlier, Setup]:
    if name == now.endpoint["EndpointConfigName"]:
        raise SetupError(f"{now.endpoint['EndpointName']} already runs {name}")
    target = Earlier(name, history.describe_config(api, name), {})
    if target.config is None:
        raise SetupError(f"no endpoint config named {name!r}; `status NAME` lists the earlier ones")
    with suppress(ClientError):  # The history adds only the image's digest.
        target = next((e for e in history.earlier(api, now.endpoint) if e.name == name), target)
    return target, _restored(api, now, target)


def _restored(api: Api, now: Live, target: Earlier) -> Setup:
    """Return the earlier setup at the present size. Any other variants stay as they are."""
    new = copy.deepcopy(now.setup)
    config = live.copy_of(api, "EndpointConfig", target.name, _REMEDY)
    names = [variant["VariantName"] for variant in variants(config)]
    is_alone = len(names) == len(variants(new.config)) == 1  # Its name may then have changed.
    if not is_alone and new.variant_name not in names:
        raise SetupError(f"{target.name} has no variant {new.variant_name!r}; {_REMEDY}")
    chosen = DeployOptions(target.name, None if is_alone else new.variant_name)
    old = live.setup_of(api, config, chosen, _REMEDY)
    new.model = old.model
    if now.image_digest and target.digests.get(new.variant_name) == now.image_digest:
        new.container["Image"] = now.setup.container.get("Image", "")
    if old.is_serverless == new.is_serverless:  # Otherwise there is no way back.
        _restore(new.variant, old.variant, ("VariantName", *_SIZE))
    if is_alone:
        _restore(new.config, old.config, ("ProductionVariants",))
        new.state_observability()
    return new


def _restore(present: Request, earlier: Request, kept: tuple[str, ...]) -> None:
    staying = {field: present[field] for field in kept if field in present}
    present.clear()
    present |= {field: value for field, value in earlier.items() if field not in kept} | staying
