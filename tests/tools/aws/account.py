"""Set up endpoints as someone else's tools would, and take snapshots of them."""

import copy

from sagemaker_tfs.tools.aws import notes
from tests.tools.aws.hosting import is_serverless, variants

ROLE = "arn:aws:iam::123456789012:role/serving"
ECR = "123456789012.dkr.ecr.us-east-1.amazonaws.com/serving"
NEW = ("--image", "example/image:1", "--role", ROLE, "--bucket", "models")
OLD_URL = "s3://models/old/model.tar.gz"
TARGET = {
    "ServiceNamespace": "sagemaker",
    "ResourceId": "endpoint/demo/variant/blue",
    "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
}
VPC = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
SERVERLESS = {
    "InstanceType": None,
    "InitialInstanceCount": None,
    "ServerlessConfig": {"MemorySizeInMB": 2048, "MaxConcurrency": 20, "ProvisionedConcurrency": 3},
}
ASYNC = {
    "AsyncInferenceConfig": {
        "ClientConfig": {"MaxConcurrentInvocationsPerInstance": 4},
        "OutputConfig": {"S3OutputPath": "s3://models/out", "KmsKeyId": "alias/out"},
    }
}
GREEN = {
    "VariantName": "green",
    "ModelName": "theirs",
    "InstanceType": "ml.m5.xlarge",
    "InitialInstanceCount": 3,
    "InitialVariantWeight": 0.25,
}
_SET_BY_AWS = ("Arn", "ARN", "CreationTime", "Alarms")


def tags(**pairs):
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


def merged(usual, changes):
    return {name: value for name, value in (usual | (changes or {})).items() if value is not None}


class Account:
    def __init__(self, aws, hosting, api):
        self.hosting, self.call = hosting, api.call
        self.s3 = aws.client("s3")

    def endpoint(self, model=None, container=None, variant=None, config=None, others=(), tag=()):
        """Make `demo`, with a variant named blue."""
        container = merged({"Image": "example/old:7", "ModelDataUrl": OLD_URL}, container)
        usual = {"ModelName": "theirs", "ExecutionRoleArn": ROLE, "PrimaryContainer": container}
        self.call("CreateModel", merged(usual, model))
        usual = {"VariantName": "blue", "ModelName": "theirs", "InstanceType": "ml.c5.xlarge"}
        blue = merged(usual | {"InitialInstanceCount": 2}, variant)
        usual = {"EndpointConfigName": "theirs", "ProductionVariants": [blue, *others]}
        self.call("CreateEndpointConfig", merged(usual, config))
        if "MetricsConfig" not in (config or {}):  # It predates that field.
            self.hosting.configs["theirs"].pop("MetricsConfig", None)
        names = {"EndpointName": "demo", "EndpointConfigName": "theirs"}
        self.call("CreateEndpoint", names | {"Tags": list(tag)})
        self.describe()
        self.hosting.writes.clear()

    def scale(self, count=5):
        """Give blue a target, a policy and a schedule, and let it grow."""
        limits = {"MinCapacity": 2, "MaxCapacity": 9, "Tags": {"team": "ml"}}
        suspended = {"SuspendedState": {"DynamicScalingInSuspended": True}}
        self.call("RegisterScalableTarget", TARGET | limits | suspended)
        metric = {"PredefinedMetricType": "SageMakerVariantInvocationsPerInstance"}
        tracking = {"TargetValue": 70.0, "PredefinedMetricSpecification": metric}
        policy = {"PolicyName": "theirs", "PolicyType": "TargetTrackingScaling"}
        policy["TargetTrackingScalingPolicyConfiguration"] = tracking
        self.call("PutScalingPolicy", TARGET | policy)
        action = {"ScheduledActionName": "night", "Schedule": "cron(0 22 * * ? *)"}
        self.call(
            "PutScheduledAction", TARGET | action | {"ScalableTargetAction": {"MinCapacity": 1}}
        )
        self.resize("blue", DesiredInstanceCount=count)

    def resize(self, variant, **wanted):
        request = {"DesiredWeightsAndCapacities": [{"VariantName": variant, **wanted}]}
        self.call("UpdateEndpointWeightsAndCapacities", {"EndpointName": "demo", **request})
        self.hosting.writes.clear()

    def describe(self):
        return self.call("DescribeEndpoint", {"EndpointName": "demo"})

    def snapshot(self):
        """All that SageMaker holds of `demo`, with each model in place of its name."""
        endpoint = self.describe()
        config = self._stored(self.hosting.configs, "EndpointConfig", endpoint)
        if not is_serverless(config):
            config.setdefault("MetricsConfig", {"EnableDetailedObservability": False})
        config["Tags"] = {k: v for k, v in config["Tags"].items() if not k.startswith(notes.PREFIX)}
        for variant in variants(config):
            variant["Model"] = self._stored(self.hosting.models, "Model", variant)
            del variant["ModelName"]
        return {
            "status": endpoint["EndpointStatus"],
            "config": config,
            "running": variants(endpoint),
            "guardrails": endpoint.get("LastDeploymentConfig"),
            "tags": self._tags(endpoint["EndpointArn"]),
            **self.scaling(),
        }

    def scaling(self):
        found = {}
        for key in ("ScalableTargets", "ScalingPolicies", "ScheduledActions"):
            entries = self.call(f"Describe{key}", {"ServiceNamespace": "sagemaker"})[key]
            found[key] = [
                {name: value for name, value in entry.items() if not name.endswith(_SET_BY_AWS)}
                | {"Tags": self.hosting.target_tags.get(entry.get("ScalableTargetARN"))}
                for entry in entries
            ]
        return found

    def inventory(self):
        objects = self.s3.list_objects_v2(Bucket="models").get("Contents", [])
        found = {"objects": [entry["Key"] for entry in objects]}
        for kind in ("Model", "EndpointConfig", "Endpoint"):
            found[kind] = [e[f"{kind}Name"] for e in self.call(f"List{kind}s", {})[f"{kind}s"]]
        return found

    def _stored(self, store, kind, naming):
        stored = copy.deepcopy(store[naming[f"{kind}Name"]])
        del stored[f"{kind}Name"]
        stored["Tags"] = self._tags(stored.pop(f"{kind}Arn"))
        return stored

    def _tags(self, arn):
        found = self.call("ListTags", {"ResourceArn": arn}).get("Tags", [])
        return {tag["Key"]: tag["Value"] for tag in found}


def blue(snapshot):
    return snapshot["config"]["ProductionVariants"][0]


def container(snapshot):
    model = blue(snapshot)["Model"]
    return model.get("PrimaryContainer") or model["Containers"][0]
