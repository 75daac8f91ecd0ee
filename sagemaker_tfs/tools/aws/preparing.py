"""Read what is live, and work out a checked deployment from it. Nothing here changes anything."""

import logging
from collections.abc import Callable

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import changes, live, preflight, rules
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Plan
from sagemaker_tfs.tools.aws.session import doing, role_arn

log = logging.getLogger(__name__)


def prepare(
    api: Api,
    options: DeployOptions,
    model: str | None,
    add_model: Callable[[Plan, str], None],
    dry_run: bool,
) -> tuple[Deployment, bool]:
    """Return the deployment, and whether AWS answered. Only a dry run goes on if it did not."""
    endpoint, knows_live = None, True
    try:
        with doing(f"read the live endpoint {options.name}"):
            endpoint = live.describe(api, options.name)
    except SetupError as error:
        if not dry_run or not model:
            raise
        knows_live = False
        log.warning("%s. This shows a new endpoint; an update would send other requests", error)
    with doing(f"read the live endpoint {options.name}"):
        found = live.read(api, endpoint, options) if endpoint else None
    plan = changes.model_plan(options, found.setup if found else None, model)
    if found and not options.image:
        plan.image = preflight.image_with(api, plan.image, found.image_digest)
    if knows_live:
        with doing(f"find the role {plan.role}"):
            plan.role = role_arn(api.session, plan.role)
    if model:
        add_model(plan, model)
    deployment = Deployment.of(options, plan, found)
    rules.check(deployment, knows_role=knows_live or plan.role.startswith("arn:"))
    if knows_live:
        preflight.check(api, deployment)
    return deployment, knows_live
