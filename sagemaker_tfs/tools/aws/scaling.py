"""A variant's autoscaling, as the requests that would set it up."""

from dataclasses import dataclass, field, replace

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws.options import DeployOptions
from sagemaker_tfs.tools.aws.plan import Request

Step = tuple[str, Request]
INSTANCES = "sagemaker:variant:DesiredInstanceCount"
_INVOCATIONS_PER_MINUTE = 1000.0
_QUEUED_PER_INSTANCE = 5.0


def resource_id(endpoint: str, variant: str) -> str:
    return f"endpoint/{endpoint}/variant/{variant}"


@dataclass(frozen=True)
class Scaling:
    target: Request
    policies: list[Request] = field(default_factory=list)
    schedule: list[Request] = field(default_factory=list)
    # The user's own alarms name a step policy by its ARN, which a new policy would not have.
    step_alarms: list[str] = field(default_factory=list)
    arn: str = ""

    @property
    def address(self) -> Request:
        names = ("ServiceNamespace", "ResourceId", "ScalableDimension")
        return {name: self.target[name] for name in names}

    def resizing(self) -> Step:
        limits = {name: self.target[name] for name in ("MinCapacity", "MaxCapacity")}
        return "RegisterScalableTarget", self.address | limits

    def setting_up(self) -> list[Step]:
        return [
            ("RegisterScalableTarget", self.target),
            *(("PutScalingPolicy", policy) for policy in self.policies),
            *(("PutScheduledAction", action) for action in self.schedule),
        ]

    def permission_checks(self) -> list[Step]:
        """Return requests that change nothing, but need the same rights as `setting_up`."""
        tags = self.target.get("Tags")
        tagging = [("TagResource", {"ResourceARN": self.arn, "Tags": tags})] if tags else []
        return [self.resizing(), *tagging, *self.setting_up()[1:]]

    def removal(self) -> Step:
        """This also removes the policies and the schedule."""
        return "DeregisterScalableTarget", self.address


def wanted(
    live: Scaling | None, options: DeployOptions, variant: Request, is_async: bool
) -> Scaling | None:
    if "ServerlessConfig" in variant:
        return live
    if live and live.target["ScalableDimension"] != INSTANCES:  # it was serverless
        live = None
    if not options.max_instances:
        if live and options.instances:
            low, high = live.target["MinCapacity"], live.target["MaxCapacity"]
            if not low <= options.instances <= high:
                raise SetupError(
                    f"autoscaling keeps {low} to {high} instances, so --instances "
                    f"{options.instances} would not last; add --max-instances to set a new range"
                )
        return live
    usual = live.target["MinCapacity"] if live else variant["InitialInstanceCount"]
    if options.max_instances < (low := options.instances or usual):
        raise SetupError(
            f"--max-instances must be at least the {low} instances, got {options.max_instances}; "
            "--instances sets that lower limit"
        )
    address = {
        "ServiceNamespace": "sagemaker",
        "ResourceId": resource_id(options.name, variant["VariantName"]),
        "ScalableDimension": INSTANCES,
    }
    scaling = live or Scaling(address)
    limits = {"MinCapacity": low, "MaxCapacity": options.max_instances}
    scaling = replace(scaling, target=scaling.target | limits)
    if scaling.policies or scaling.schedule:
        return scaling
    return replace(scaling, policies=[address | _policy(options.name, is_async)])


def _policy(endpoint: str, is_async: bool) -> Request:
    tracking: Request
    if is_async:  # such an endpoint does not report invocations per instance
        backlog = {
            "MetricName": "ApproximateBacklogSizePerInstance",
            "Namespace": "AWS/SageMaker",
            "Dimensions": [{"Name": "EndpointName", "Value": endpoint}],
            "Statistic": "Average",
        }
        tracking = {"TargetValue": _QUEUED_PER_INSTANCE, "CustomizedMetricSpecification": backlog}
    else:
        metric = {"PredefinedMetricType": "SageMakerVariantInvocationsPerInstance"}
        tracking = {"TargetValue": _INVOCATIONS_PER_MINUTE, "PredefinedMetricSpecification": metric}
    return {
        "PolicyName": f"{endpoint}-{'backlog' if is_async else 'invocations'}",
        "PolicyType": "TargetTrackingScaling",
        "TargetTrackingScalingPolicyConfiguration": tracking,
    }
