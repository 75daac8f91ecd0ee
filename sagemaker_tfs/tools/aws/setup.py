"""All that makes up an endpoint, as the requests that would create it."""

from dataclasses import dataclass, field

from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.scaling import Scaling

OBSERVABILITY = "EnableDetailedObservability"


@dataclass
class Setup:
    variant_name: str  # the variant that `model` and `scaling` belong to
    model: Request
    config: Request
    tags: dict[str, str] = field(default_factory=dict)  # the endpoint's own
    scaling: Scaling | None = None
    guardrails: Request = field(default_factory=dict)  # SageMaker's DeploymentConfig

    @property
    def variant(self) -> Request:
        return next(v for v in variants(self.config) if v["VariantName"] == self.variant_name)

    @property
    def container(self) -> Request:
        container: Request = self.model.get("PrimaryContainer") or self.model["Containers"][0]
        return container

    @property
    def environment(self) -> dict[str, str]:
        return dict(self.container.get("Environment", {}))

    @property
    def model_url(self) -> str:
        source = self.container.get("ModelDataSource", {}).get("S3DataSource", {})
        return str(self.container.get("ModelDataUrl") or source.get("S3Uri", ""))

    @property
    def instance_type(self) -> str:
        return str(self.variant.get("InstanceType", ""))

    @property
    def is_serverless(self) -> bool:
        return "ServerlessConfig" in self.variant

    @property
    def is_async(self) -> bool:
        return "AsyncInferenceConfig" in self.config

    @property
    def is_multi_model(self) -> bool:
        return self.container.get("Mode") == "MultiModel"

    def state_observability(self, usual: bool = False) -> None:
        """An old config that says nothing has it off, whereas a new one would have it on."""
        if not self.is_serverless:
            self.config.setdefault("MetricsConfig", {}).setdefault(OBSERVABILITY, usual)


@dataclass
class Live:
    endpoint: Request  # DescribeEndpoint's reply
    setup: Setup  # with the instance counts and weights of this moment

    @property
    def image_digest(self) -> str:
        """Return the digest of the image that the variant runs, or "" if it is not known."""
        for variant in variants(self.endpoint):
            if variant["VariantName"] == self.setup.variant_name and variant.get("DeployedImages"):
                return str(variant["DeployedImages"][0].get("ResolvedImage", "")).partition("@")[2]
        return ""


def variants(config_or_endpoint: Request) -> list[Request]:
    kinds = ("ProductionVariants", "ShadowProductionVariants")
    return [variant for kind in kinds for variant in config_or_endpoint.get(kind, ())]


def tag_list(tags: dict[str, str]) -> list[Request]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_map(tags: list[Request]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}
