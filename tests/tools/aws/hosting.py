"""What moto lacks of SageMaker's hosting, as a server in front of it.

moto keeps the models, configs, tags, autoscaling and S3. This adds the fields that it forgets,
UpdateEndpoint, async invocation, and the refusals that SageMaker's guide describes.
"""

import copy
import itertools
import json
import re
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

KINDS = ("ProductionVariants", "ShadowProductionVariants")
_HOP_HEADERS = ("content-length", "connection", "transfer-encoding", "expect", "date", "server")
_OWN_DISK = re.compile(r"ml\.(m5d|g4dn|g5|g6e?|g7e?|p5|p6-b200|trn1|trn2)\.")
_GRAVITON = re.compile(r"ml\.[cmr][678]g")


class Refusal(Exception):
    def __init__(self, message, code="ValidationException"):
        self.reply = {"__type": code, "message": message}


def variants(described):
    return [variant for kind in KINDS for variant in described.get(kind, ())]


def is_serverless(config):
    return any("ServerlessConfig" in variant for variant in variants(config))


class Hosting(ThreadingHTTPServer):
    def __init__(self, moto_url, s3):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.moto_url, self.s3 = f"http://127.0.0.1:{self.server_port}", moto_url, s3
        self.models, self.configs, self.endpoints, self.target_tags = {}, {}, {}, {}
        self.created = {}  # moto counts only whole seconds
        self.writes = []  # every request that changes something
        self.hooks = defaultdict(list)  # each runs once, before the operation, and may refuse it
        self.failure = None  # the reason with which the next creation or update fails
        self.held = False  # while it is set, no creation or update ends
        self.stale_reads = 0  # how many reads after the next update do not show it yet
        self.async_reply, self.async_requests = ("output", b"{}"), []
        self._clock, self._pending, self._stale = itertools.count(1), {}, []

    def refuse(self, operation, message="Refused", code="AccessDeniedException", after=0, times=1):
        def refusal():
            raise Refusal(message, code)

        self.hooks[operation] += [lambda: None] * after + [refusal] * times

    def answer(self, operation, request, moto):
        if self.hooks[operation]:
            self.hooks[operation].pop(0)()
        if not operation.startswith(("Describe", "List")):
            self.writes.append({operation: copy.deepcopy(request)})
        return getattr(self, operation, lambda *_: moto())(request, moto)

    def CreateModel(self, request, moto):
        containers = request.get("Containers") or [request["PrimaryContainer"]]
        pairs = [pair for each in containers for pair in each.get("Environment", {}).items()]
        sizes = [len(text.encode()) for pair in pairs for text in pair]
        if max(sizes, default=0) > 1024 or sum(sizes) > 32 * 1024:
            raise Refusal("The environment is too large")
        reply = moto()
        self.models[request["ModelName"]] = request | reply
        self.created["Model", request["ModelName"]] = time.time()
        return reply

    def CreateEndpointConfig(self, request, moto):
        for variant in variants(request):
            has_no_volume = "ServerlessConfig" in variant or _OWN_DISK.match(
                variant.get("InstanceType", "")
            )
            if has_no_volume and "VolumeSizeInGB" in variant:
                raise Refusal("VolumeSizeInGB is not supported for this variant")
        if request.get("TracingConfig", {}).get("EnableTracing") and "DataCaptureConfig" in request:
            raise Refusal("Tracing cannot be enabled together with data capture")
        # moto knows neither the newer instance types nor variants without a model.
        simple = [
            v | {"InstanceType": "ml.m5.large"} for v in variants(request) if "ModelName" in v
        ]
        reply = moto(request | {"ProductionVariants": simple})
        if not is_serverless(request):
            request.setdefault("MetricsConfig", {}).setdefault("EnableDetailedObservability", True)
        self.configs[request["EndpointConfigName"]] = request | reply
        self.created["EndpointConfig", request["EndpointConfigName"]] = time.time()
        return reply

    def ListModels(self, _, moto):
        return self._dated(moto(), "Model")

    def ListEndpointConfigs(self, _, moto):
        return self._dated(moto(), "EndpointConfig")

    def _dated(self, listing, kind):
        for entry in listing[f"{kind}s"]:
            entry["CreationTime"] = self.created.get((kind, entry[f"{kind}Name"]), 1)
        return listing

    def DescribeModel(self, request, moto):
        moto()
        more = {"CreationTime": 1, "DeploymentRecommendation": {"RecommendationStatus": "FAILED"}}
        return self.models[request["ModelName"]] | more | {"Tags": None}

    def DescribeEndpointConfig(self, request, moto):
        moto()
        config = copy.deepcopy(self.configs[name := request["EndpointConfigName"]])
        for variant in variants(config):
            if "ServerlessConfig" in variant:
                variant["VolumeSizeInGB"] = 5
        return config | {"CreationTime": self.created["EndpointConfig", name], "Tags": None}

    def CreateEndpoint(self, request, moto):
        name = request["EndpointName"]
        self.endpoints[name] = {"EndpointName": name, "CreationTime": time.time(), **moto()}
        self.endpoints[name]["EndpointConfigName"] = request["EndpointConfigName"]
        return self._begin(request, "Creating")

    def UpdateEndpoint(self, request, moto):
        endpoint = self._at_rest(request)
        old, new = (
            {v["VariantName"]: v for v in variants(self.configs[of["EndpointConfigName"]])}
            for of in (endpoint, request)
        )
        targets = moto({"ServiceNamespace": "sagemaker"}, "DescribeScalableTargets")
        scaled = [target["ResourceId"] for target in targets["ScalableTargets"]]
        for name, variant in old.items():
            changes = variant.get("InstanceType") != new.get(name, {}).get("InstanceType")
            if changes and f"endpoint/{request['EndpointName']}/variant/{name}" in scaled:
                raise Refusal(f"The variant {name} is a scalable target")
            if "ServerlessConfig" in new.get(name, ()) and "ServerlessConfig" not in variant:
                raise Refusal("Cannot update an instance-based endpoint to serverless")
            if "ServerlessConfig" in variant and "InstanceType" in new.get(name, ()):
                raise Refusal(f"The serverless variant {name} cannot get instances")
        after = self.configs[request["EndpointConfigName"]]
        if bool(endpoint.get("AsyncInferenceConfig")) != ("AsyncInferenceConfig" in after):
            raise Refusal("Cannot add or remove AsyncInferenceConfig")
        policy = request.get("DeploymentConfig", {}).get("BlueGreenUpdatePolicy", {})
        if canary := policy.get("TrafficRoutingConfiguration", {}).get("CanarySize"):
            size = canary["Value"] if canary["Type"] == "INSTANCE_COUNT" else 1
            if any(2 * size > variant["InitialInstanceCount"] for variant in new.values()):
                raise Refusal("The canary must be at most 50% of the instances")
        self._stale = [copy.deepcopy(endpoint)] * self.stale_reads
        return self._begin(request, "Updating")

    def UpdateEndpointWeightsAndCapacities(self, request, _):
        endpoint = self._at_rest(request)
        running = {variant["VariantName"]: variant for variant in variants(endpoint)}
        for wanted in request["DesiredWeightsAndCapacities"]:
            variant = running[wanted["VariantName"]]
            if limits := wanted.pop("ServerlessUpdateConfig", None):
                wanted["CurrentServerlessConfig"] = variant["CurrentServerlessConfig"] | limits
            variant.update(wanted)
            variant["CurrentInstanceCount"] = variant["DesiredInstanceCount"]
        endpoint["LastModifiedTime"] = next(self._clock)
        return {"EndpointArn": endpoint["EndpointArn"]}

    def DescribeEndpoint(self, request, moto):
        moto()
        if self._stale:
            return self._stale.pop()
        name = request["EndpointName"]
        if name in self._pending and not self.held:
            self._finish(self.endpoints[name], self._pending.pop(name))
        return self.endpoints[name]

    def DeleteEndpoint(self, request, moto):
        self._at_rest(request)
        del self.endpoints[request["EndpointName"]]
        return moto()

    def RegisterScalableTarget(self, request, moto):
        endpoint = self.endpoints[request["ResourceId"].split("/")[1]]
        if endpoint["EndpointStatus"] != "InService":
            raise Refusal("The status should be in 'InService'")
        reply = moto()
        if "Tags" in request:
            self.target_tags[reply["ScalableTargetARN"]] = request["Tags"]
        return reply

    def TagResource(self, request, _):
        self.target_tags[request["ResourceARN"]] |= request["Tags"]
        return {}

    def ListTagsForResource(self, request, _):
        return {"Tags": self.target_tags.get(request["ResourceARN"], {})}

    def DeregisterScalableTarget(self, request, moto):
        for policy in moto(request, "DescribeScalingPolicies")["ScalingPolicies"]:
            moto(request | {"PolicyName": policy["PolicyName"]}, "DeleteScalingPolicy")
        for action in moto(request, "DescribeScheduledActions")["ScheduledActions"]:
            name = {"ScheduledActionName": action["ScheduledActionName"]}
            moto(request | name, "DeleteScheduledAction")
        return moto()

    def invoke_async(self, name, headers):
        """Return the reply's headers, having left the result where they say."""
        places = self.endpoints[name]["AsyncInferenceConfig"]["OutputConfig"]
        bucket, key = headers["X-Amzn-SageMaker-InputLocation"].removeprefix("s3://").split("/", 1)
        body = self.s3.get_object(Bucket=bucket, Key=key)["Body"].read()
        self.async_requests.append((dict(headers), body))
        urls = {"output": f"{places['S3OutputPath']}/1.out"}
        if "S3FailurePath" in places:
            urls["failure"] = f"{places['S3FailurePath']}/1-error.out"
        kind, reply = self.async_reply
        if kind in urls:
            bucket, key = urls[kind].removeprefix("s3://").split("/", 1)
            self.s3.put_object(Bucket=bucket, Key=key, Body=reply)
        return {f"X-Amzn-SageMaker-{kind.title()}Location": url for kind, url in urls.items()}

    def _at_rest(self, request):
        if request["EndpointName"] in self._pending:
            raise Refusal("Cannot update in-progress endpoint")
        return self.endpoints[request["EndpointName"]]

    def _begin(self, request, status):
        endpoint = self.endpoints[request["EndpointName"]]
        endpoint.pop("FailureReason", None)
        endpoint.update(EndpointStatus=status, LastModifiedTime=next(self._clock))
        self._pending[request["EndpointName"]] = request
        return {"EndpointArn": endpoint["EndpointArn"]}

    def _finish(self, endpoint, request):
        failure, self.failure = self.failure, None
        config = self.configs[request["EndpointConfigName"]]
        for variant in variants(config):
            image = self.models.get(variant.get("ModelName"), {}).get("PrimaryContainer", {})
            if _GRAVITON.match(variant.get("InstanceType", "")) and "arm64" not in image["Image"]:
                failure = "exec format error"
        has_failed = failure and endpoint["EndpointStatus"] == "Creating"
        endpoint["EndpointStatus"] = "Failed" if has_failed else "InService"
        if failure:
            endpoint["FailureReason"] = failure
            return
        before = {variant["VariantName"]: variant for variant in variants(endpoint)}
        retained = {"DesiredInstanceCount", "DesiredWeight"}
        if not request.get("RetainAllVariantProperties"):
            retained.clear()
        for excluded in request.get("ExcludeRetainedVariantProperties", ()):
            retained.discard(excluded["VariantPropertyType"])
        for kind in KINDS:
            endpoint[kind] = [
                {
                    "VariantName": v["VariantName"],
                    "DesiredInstanceCount": v.get("InitialInstanceCount"),
                    "CurrentServerlessConfig": v.get("ServerlessConfig"),
                    "DesiredWeight": v.get("InitialVariantWeight", 1.0),
                }
                | {k: now for k, now in before.get(v["VariantName"], {}).items() if k in retained}
                for v in config.get(kind, ())
            ]
        for variant in variants(endpoint):
            variant["CurrentInstanceCount"] = variant["DesiredInstanceCount"]
        endpoint["EndpointConfigName"] = request["EndpointConfigName"]
        endpoint["AsyncInferenceConfig"] = config.get("AsyncInferenceConfig")
        endpoint["LastDeploymentConfig"] = request.get("DeploymentConfig")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service, _, operation = self.headers.get("X-Amz-Target", "").partition(".")
        try:
            if service in ("SageMaker", "AnyScaleFrontendService"):
                reply = self.server.answer(operation, json.loads(body), self._caller(body))
                self._send(200, {}, json.dumps(reply).encode())
            elif self.path.startswith("/endpoints/"):
                self._invoke(body)
            else:
                self._relay(body)
        except Refusal as refusal:
            self._send(400, {}, json.dumps(refusal.reply).encode())

    do_GET = do_PUT = do_DELETE = do_POST

    def _invoke(self, body):
        _, _, name, route = self.path.split("/")
        is_async = bool(self.server.endpoints[name].get("AsyncInferenceConfig"))
        if is_async != (route == "async-invocations"):
            raise Refusal(f"Endpoint {name} does not support this inference type.")
        if is_async:
            self._send(202, self.server.invoke_async(name, self.headers), b"{}")
        else:
            self._relay(body)

    def _caller(self, body):
        def moto(request=None, scaling_operation=None):
            """Pass the request on, or another in its place."""
            more = {}
            if scaling_operation:
                scope = self.headers["Authorization"].replace(
                    "sagemaker", "application-autoscaling"
                )
                target = f"AnyScaleFrontendService.{scaling_operation}"
                more = {"X-Amz-Target": target, "Authorization": scope}
            reply = self._ask_moto(json.dumps(request) if request else body, more)
            if not reply.ok:
                error = reply.json()
                raise Refusal(error.get("message") or error.get("Message"), error["__type"])
            return json.loads(reply.content or "{}")

        return moto

    def _ask_moto(self, body, more=None):
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _HOP_HEADERS}
        url = self.server.moto_url + self.path
        with requests.Session() as session:
            session.trust_env = False  # reading it takes longer than the request
            return session.request(
                self.command, url, data=body, headers=headers | (more or {}), timeout=60
            )

    def _relay(self, body):
        reply = self._ask_moto(body)
        self._send(reply.status_code, reply.headers, reply.content)

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
