"""The requests that lead from the live setup to the new one. A dry run prints the same ones."""

import copy
from dataclasses import dataclass

from sagemaker_tfs.tools.aws import changes, notes
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Plan, Request
from sagemaker_tfs.tools.aws.scaling import Scaling, Step
from sagemaker_tfs.tools.aws.setup import Live, Setup, tag_list

HIDDEN = "(the live value)"
_MOST_TAGS = 50


@dataclass(frozen=True)
class Deployment:
    options: DeployOptions
    plan: Plan
    live: Live | None
    new: Setup
    is_rollback: bool = False

    @classmethod
    def of(cls, options: DeployOptions, plan: Plan, live: Live | None) -> "Deployment":
        return cls(options, plan, live, changes.apply(options, plan, live.setup if live else None))

    @property
    def old(self) -> Setup | None:
        return self.live.setup if self.live else None

    @property
    def paused_scaling(self) -> Scaling | None:
        """SageMaker refuses a new instance type while the variant is a scalable target."""
        if self.old and self.old.instance_type != self.new.instance_type:
            return self.old.scaling
        return None

    @property
    def resizes(self) -> bool:
        """With `--max-instances`, `--instances` is a lower limit that may be met already."""
        old = self.old.variant.get("InitialInstanceCount") if self.old else None
        if self.options.max_instances:
            return bool(self.new.variant["InitialInstanceCount"] != old)
        return bool(self.options.instances)

    @property
    def guardrails(self) -> Request:
        """The fault that a rollback mends would set the alarms off, and so cancel the rollback."""
        return {} if self.is_rollback else self.new.guardrails

    @property
    def copied_variables(self) -> list[str]:
        """Name the variables whose values came from AWS, and not from the command line."""
        old = self.old.environment if self.old else {}
        return [
            name
            for name, value in self.new.environment.items()
            if self.is_rollback or (old.get(name) == value and name not in self.options.env)
        ]

    def steps(self) -> list[Step]:
        steps = [("CreateModel", self.new.model), ("CreateEndpointConfig", self._tagged_config())]
        endpoint: Request = {
            "EndpointName": self.plan.name,
            "EndpointConfigName": self.plan.resource_name,
        }
        if self.live is None:
            tags = {"Tags": tag_list(self.new.tags)} if self.new.tags else {}
            return [*steps, ("CreateEndpoint", endpoint | tags), *self._scaling_steps()]
        if added := dict(sorted(self.new.tags.items() - self.live.setup.tags.items())):
            arn = self.live.endpoint["EndpointArn"]
            steps.append(("AddTags", {"ResourceArn": arn, "Tags": tag_list(added)}))
        if paused := self.paused_scaling:
            steps += [*paused.permission_checks(), paused.removal()]
        if not self.live.setup.is_serverless:
            # Autoscaling may change the count between our reading it and the update.
            endpoint["RetainAllVariantProperties"] = True
            if self.resizes:
                count = {"VariantPropertyType": "DesiredInstanceCount"}
                endpoint["ExcludeRetainedVariantProperties"] = [count]
        if self.guardrails:
            endpoint["DeploymentConfig"] = self.guardrails
        return [*steps, ("UpdateEndpoint", endpoint), *self._scaling_steps()]

    def _tagged_config(self) -> Request:
        config, live = self.new.config, self.live
        if live is None:
            return config
        previous = live.endpoint["EndpointConfigName"]
        if live.image_digest:
            previous += f" {live.setup.variant_name} {live.image_digest}"
        noted = {notes.PREVIOUS: previous}
        if self.new.guardrails != self.guardrails:
            noted |= notes.of_guardrails(self.new.guardrails)
        tags = [*config.get("Tags", ()), *tag_list(noted)]
        return config | {"Tags": tags} if len(tags) <= _MOST_TAGS else config

    def _scaling_steps(self) -> list[Step]:
        old, new = self.old.scaling if self.old else None, self.new.scaling
        if new is None:
            return []
        if old is None or self.paused_scaling:
            return new.setting_up()
        resizing = [new.resizing()] if new.target != old.target else []
        return resizing + [("PutScalingPolicy", p) for p in new.policies if p not in old.policies]

    def printable(self, knows_live: bool) -> list[Request]:
        """Variables that were copied may be secrets, so hide their values."""
        shown = copy.deepcopy(self)
        for name in self.copied_variables:
            shown.new.container["Environment"][name] = HIDDEN
        names = {} if knows_live else {"CreateEndpoint": "CreateEndpoint or UpdateEndpoint"}
        steps = [{names.get(name, name): request} for name, request in shown.steps()]
        return [*self.plan.uploads(), *steps]
