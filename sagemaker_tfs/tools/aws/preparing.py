"""Read what is live, and work out a checked deployment from it. Nothing here changes anything."""

import logging
from collections.abc import Callable

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import changes, live, preflight, rules
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.plan import Plan
from sagemaker_tfs.tools.aws.session import doing, role_arn
from sagemaker_tfs.tools.aws.wishes import Wishes

log = logging.getLogger(__name__)


def prepare(
    api: Api, wishes: Wishes, uploads: bool, add_model: Callable[[Plan], None], dry_run: bool
) -> tuple[Deployment, bool]:
    """Also say whether AWS answered. Only a dry run goes on without it."""
    endpoint, knows_live = None, True
    try:
        with doing(f"read the live endpoint {wishes.name}"):
            endpoint = live.describe(api, wishes.name)
    except SetupError as error:
        if not dry_run:
            raise
        knows_live = False
        log.warning("%s. This shows a new endpoint; an update would send other requests", error)
    with doing(f"read the live endpoint {wishes.name}"):
        found = live.read(api, endpoint, wishes) if endpoint else None
    plan = changes.model_plan(wishes, found.setup if found else None, uploads)
    if found and not wishes.image:
        plan.image = preflight.running_image(api, found, plan.image)
    if knows_live:
        with doing(f"find the role {plan.role}"):
            plan.role = role_arn(api.session, plan.role)
    add_model(plan)
    deployment = Deployment.of(wishes, plan, found)
    rules.check(deployment, knows_role=knows_live or plan.role.startswith("arn:"))
    if knows_live:
        preflight.check(api, deployment)
    return deployment, knows_live
