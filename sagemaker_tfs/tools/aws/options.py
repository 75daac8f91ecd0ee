"""What `deploy` was asked for. Whatever is unset stays as it is on the live endpoint."""

from dataclasses import dataclass, field

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.tools.aws.plan import check_name


@dataclass(frozen=True)
class DeployOptions:
    """Each field has the name of its option."""

    name: str
    variant: str | None = None
    image: str | None = None
    role: str | None = None
    bucket: str | None = None
    multi_model: bool = False
    env: dict[str, str] = field(default_factory=dict)
    keep_env: bool = True
    unset_env: list[str] = field(default_factory=list)
    instance_type: str | None = None
    instances: int | None = None
    max_instances: int | None = None
    serverless: tuple[int, int | None] | None = None  # memory in MB, and concurrency
    async_output: str | None = None
    ami: str | None = None
    startup_timeout: int | None = None
    subnets: list[str] | None = None
    security_groups: list[str] | None = None
    network_isolation: bool = False
    kms_key: str | None = None
    tag: dict[str, str] = field(default_factory=dict)
    capture: str | None = None
    metrics: bool | None = None
    canary: int | None = None
    alarm: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Refuse options that are wrong for any endpoint."""
        check_name(self.name)
        if self.serverless and (flags := self.for_instances()):
            raise SetupError(f"--serverless has no instances, so it cannot go with {flags}")
        if both := self.env.keys() & self.unset_env:
            raise SetupError(f"--env sets {listed(both)}, which --unset-env removes; give only one")
        if reserved := [key for key in self.tag if is_reserved_tag(key)]:
            raise SetupError(f"--tag cannot start with aws:, got {reserved[0]!r}")

    def for_instances(self) -> str:
        """Name the given options that only an endpoint with instances can use."""
        names = ("instance_type", "instances", "max_instances", "ami", "startup_timeout")
        return ", ".join(f"--{name.replace('_', '-')}" for name in names if getattr(self, name))


def is_reserved_tag(key: str) -> bool:
    return key.lower().startswith("aws:")
