"""Send a deployment's requests. If one fails, or on Ctrl-C, take back those that went before."""

import json
import logging
import shlex
import time
from collections.abc import Callable
from functools import partial

from botocore import xform_name
from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.changes import fewest_instances
from sagemaker_tfs.tools.aws.deployment import Deployment
from sagemaker_tfs.tools.aws.live import IN_PROGRESS, describe
from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.preflight import MANIFEST_REMEDY
from sagemaker_tfs.tools.aws.progress import Progress
from sagemaker_tfs.tools.aws.scaling import Scaling
from sagemaker_tfs.tools.aws.session import AWS_ERRORS, doing, is_denied, is_missing
from sagemaker_tfs.tools.aws.setup import Live, tag_list, variants
from sagemaker_tfs.tools.aws.uploads import upload

log = logging.getLogger(__name__)
POLL_SECONDS = 10.0
_LONGEST_WAIT = 9 * 3600  # SageMaker gives a deployment up to 8 hours
_MOST_FAILED_POLLS = 30
_LAGGING_POLLS = 6  # AWS is eventually consistent, so this many reads may miss a write
_ENDPOINT_CHANGES = ("CreateEndpoint", "UpdateEndpoint", "UpdateEndpointWeightsAndCapacities")


class Rollout:
    def __init__(self, api: Api, deployment: Deployment) -> None:
        self._api, self._deployment = api, deployment
        self._name, self._resource = deployment.plan.name, deployment.plan.resource_name
        # An undo step is noted before its request is sent, since Ctrl-C may precede the reply.
        self._undoing: list[tuple[str, Callable[[], object]]] = []
        # This is true once AWS may have accepted a request that changes the endpoint.
        self._awaits_change = False
        self._has_deployed = False
        self._last_seen = deployment.live.endpoint if deployment.live else None

    def run(self) -> None:
        try:
            with doing(f"deploy {self._name}"):
                self._upload()
                for operation, request in self._deployment.steps():
                    self._run_step(operation, request)
        except BaseException as cause:
            self._explain_wait(cause)
            self._undo()
            raise

    def _upload(self) -> None:
        plan, s3 = self._deployment.plan, self._api.client("s3")
        for archive in plan.archives:
            key = plan.key_prefix + archive.name
            if upload(s3, archive, plan.bucket, key):
                remove = partial(self._remove_upload, key)
                self._undoing.append((f"remove s3://{plan.bucket}/{key}", remove))

    def _run_step(self, operation: str, request: Request) -> None:
        live = self._deployment.live
        if live and operation in ("DeregisterScalableTarget", "UpdateEndpoint"):
            self._check_unchanged(live)
        if undoing := self._undo_step(operation, request):
            self._undoing.append(undoing)
        try:
            self._send(operation, request)
        except ClientError as error:
            if undoing and _had_no_effect(error):  # the right to undo it may be missing too
                self._undoing.pop()
            untagged = self._deployment.new.config
            if operation == "CreateEndpointConfig" and request != untagged and is_denied(error):
                lost = "what it replaces, nor a rollback's canary and alarms"
                log.warning("cannot tag the config, so it will not record %s: %s", lost, error)
                self._run_step(operation, untagged)
                return
            if "manifest media type" in str(error).lower():
                raise SetupError(f"{error}; {MANIFEST_REMEDY}") from None
            raise
        if operation not in _ENDPOINT_CHANGES:
            return
        state = self._wait()
        status = state["EndpointStatus"] if state else "gone"
        if not state or status != "InService" or state["EndpointConfigName"] != self._resource:
            usual = "SageMaker rolled it back" if status == "InService" else f"it is {status}"
            reason = (state or {}).get("FailureReason") or usual
            raise SetupError(f"the deployment of {self._name} failed: {reason}")
        self._has_deployed = True

    def _check_unchanged(self, live: Live) -> None:
        """An upload can take long enough for someone else to deploy."""
        state = self._last_seen = self._wait()
        if not state or state["EndpointConfigName"] != live.endpoint["EndpointConfigName"]:
            raise SetupError(f"someone else has just changed {self._name}; run deploy again")

    def _undo_step(
        self, operation: str, request: Request
    ) -> tuple[str, Callable[[], object]] | None:
        deployment, find = self._deployment, self._api.find
        live, paused, new = deployment.live, deployment.paused_scaling, deployment.new.scaling
        kept = live.setup.scaling if live and not paused else None
        match operation:
            case "CreateModel":
                model = {"ModelName": self._resource}
                return f"remove the model {self._resource}", partial(find, "DeleteModel", model)
            case "CreateEndpointConfig":
                remove = partial(
                    find, "DeleteEndpointConfig", {"EndpointConfigName": self._resource}
                )
                return f"remove the endpoint config {self._resource}", remove
            case "CreateEndpoint":
                return f"remove the endpoint {self._name}", self._remove_endpoint
            case "AddTags" if live:
                return "restore the tags", partial(self._restore_tags, live, request)
            case "UpdateEndpoint" if live:
                config = live.endpoint["EndpointConfigName"]
                return f"have {self._name} run {config}", partial(self._go_back, live)
            case "DeregisterScalableTarget" if paused:
                _log_restore_commands(paused)
                return "restore autoscaling", partial(self._restore_scaling, paused)
            case "RegisterScalableTarget" if kept:
                return "restore autoscaling's range", partial(self._send, *kept.resizing())
            case "RegisterScalableTarget" if new and self._has_deployed:  # not a permission check
                return "remove the new autoscaling", partial(find, *new.removal())
            case "PutScalingPolicy" if kept:
                policy = kept.address | {"PolicyName": request["PolicyName"]}
                return "remove the new scaling policy", partial(find, "DeleteScalingPolicy", policy)
        return None  # policies and schedules go with their target

    def _send(self, operation: str, request: Request) -> None:
        """A request may not yet see what the one before it made, so it is tried again."""
        self._awaits_change = operation in _ENDPOINT_CHANGES
        for tries_left in reversed(range(_LAGGING_POLLS)):
            try:
                self._api.call(operation, request)
                return
            except ClientError as error:
                is_ours = self._resource in str(error) or operation.startswith("Put")
                if not (tries_left and is_missing(error) and is_ours):
                    if _had_no_effect(error):
                        self._awaits_change = False
                    raise
            time.sleep(POLL_SECONDS / 5)

    def _wait(self) -> Request | None:
        """Return the endpoint once no change is in progress."""
        deadline, failures, lagging = time.monotonic() + _LONGEST_WAIT, 0, 0
        progress = Progress(f"the endpoint {self._name}")
        while time.monotonic() < deadline:
            try:
                state = describe(self._api, self._name)
            except AWS_ERRORS as error:  # a dropped connection is no reason to give up an update
                if (failures := failures + 1) == _MOST_FAILED_POLLS:
                    raise
                log.warning("cannot see the endpoint %s: %s", self._name, error)
            else:
                failures, status = 0, state["EndpointStatus"] if state else "gone"
                if self._awaits_change and state == self._last_seen and lagging < _LAGGING_POLLS:
                    lagging += 1
                    progress.show("unchanged")
                elif status not in IN_PROGRESS:
                    if self._awaits_change or progress.status:
                        progress.show(status)
                    self._awaits_change, self._last_seen = False, state
                    return state
                else:
                    progress.show(status)
            time.sleep(POLL_SECONDS)
        raise SetupError(f"the endpoint {self._name} is {progress.status}; stopped waiting")

    def _explain_wait(self, cause: BaseException) -> None:
        if not self._awaits_change:
            return
        if isinstance(cause, KeyboardInterrupt):
            log.warning(
                "SageMaker cannot cancel its work on %s, so deploy will wait and then undo it. "
                "Press Ctrl-C again to let it stand",
                self._name,
            )
        else:
            log.warning("%s", printable(str(cause)))
            log.warning("SageMaker may be changing %s all the same; waiting to undo it", self._name)

    def _undo(self) -> None:
        while self._undoing:
            what, undo = self._undoing[-1]
            try:
                undo()
            except (*AWS_ERRORS, SetupError, KeyboardInterrupt) as error:
                left = "; ".join(what for what, _ in reversed(self._undoing))
                log.warning("cannot %s (%s). Not done: %s", what, str(error) or "interrupted", left)
                if not isinstance(error, KeyboardInterrupt):
                    self._rescue_scaling()
                return  # the rest may still be in use
            log.info("undoing: %s", self._undoing.pop()[0])

    def _rescue_scaling(self) -> None:
        """Whichever config the endpoint is left with, it should not be left without autoscaling."""
        paused = self._deployment.paused_scaling
        if paused and any(what == "restore autoscaling" for what, _ in self._undoing[:-1]):
            try:
                self._restore_scaling(paused)
            except AWS_ERRORS as error:
                log.warning("cannot restore autoscaling (%s); use the commands above", error)
            else:
                log.info("restored autoscaling all the same")

    def _remove_upload(self, key: str) -> None:
        """Another deploy of the same files finds this upload, and uses it as its own."""
        live, state = self._deployment.live, describe(self._api, self._name)
        known = (self._resource, live and live.endpoint["EndpointConfigName"])
        if state and (
            state["EndpointConfigName"] not in known or state["EndpointStatus"] == "Updating"
        ):
            raise SetupError("someone else's deployment may use it")
        self._api.client("s3").delete_object(Bucket=self._deployment.plan.bucket, Key=key)

    def _remove_endpoint(self) -> None:
        state = self._wait()  # SageMaker refuses to delete one that it is still creating
        if state and state["EndpointConfigName"] == self._resource:
            self._api.call("DeleteEndpoint", {"EndpointName": self._name})

    def _go_back(self, live: Live) -> None:
        state = self._wait()
        if state and state["EndpointConfigName"] == self._resource:
            if live.setup.is_serverless and not self._deployment.new.is_serverless:
                raise SetupError("it has instances now, and cannot become serverless again")
            request = {key: live.endpoint[key] for key in ("EndpointName", "EndpointConfigName")}
            if not live.setup.is_serverless:
                request["RetainAllVariantProperties"] = True
            count = self._deployment.new.variant.get("InitialInstanceCount", 0)
            is_guarded = live.setup.guardrails and not self._deployment.is_rollback
            if is_guarded and fewest_instances(live.setup.guardrails) <= count:
                request["DeploymentConfig"] = live.setup.guardrails
            self._send("UpdateEndpoint", request)
            state = self._wait()
            if state and state["EndpointConfigName"] == self._resource:
                raise SetupError(state.get("FailureReason") or "SageMaker kept the new config")
            if state and self._deployment.resizes:
                state = self._restore_count(live, state)
        if state and state["EndpointStatus"] != "InService":
            raise SetupError(f"it is {state['EndpointStatus']}")

    def _restore_count(self, live: Live, state: Request) -> Request | None:
        name, fields = live.setup.variant_name, ("VariantName", "DesiredInstanceCount")
        before, now = (
            [{key: v[key] for key in fields} for v in variants(s) if v["VariantName"] == name]
            for s in (live.endpoint, state)
        )
        if before == now:
            return state
        request = {"EndpointName": self._name, "DesiredWeightsAndCapacities": before}
        self._send("UpdateEndpointWeightsAndCapacities", request)
        return self._wait()

    def _restore_tags(self, live: Live, added: Request) -> None:
        old, keys = live.setup.tags, [tag["Key"] for tag in added["Tags"]]
        endpoint = {"ResourceArn": added["ResourceArn"]}
        if new := [key for key in keys if key not in old]:
            self._api.call("DeleteTags", endpoint | {"TagKeys": new})
        if replaced := {key: old[key] for key in keys if key in old}:
            self._api.call("AddTags", endpoint | {"Tags": tag_list(replaced)})

    def _restore_scaling(self, scaling: Scaling) -> None:
        query = scaling.address
        query["ResourceIds"] = [query.pop("ResourceId")]
        if not any(self._api.each("DescribeScalableTargets", query, "ScalableTargets")):
            for step in scaling.setting_up():
                self._send(*step)


def _had_no_effect(error: ClientError) -> bool:
    """If botocore retried a request, AWS may have accepted the first try and lost its reply."""
    return not error.response.get("ResponseMetadata", {}).get("RetryAttempts")


def _log_restore_commands(scaling: Scaling) -> None:
    """Nothing else remembers the policies if this process is killed."""
    log.info("autoscaling is off during the update. If deploy is killed, these restore it:")
    for operation, request in scaling.setting_up():
        command, body = xform_name(operation, "-"), shlex.quote(json.dumps(request))
        log.info("  aws application-autoscaling %s --cli-input-json %s", command, body)
