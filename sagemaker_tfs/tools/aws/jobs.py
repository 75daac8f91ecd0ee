"""Run a Batch Transform job to its end."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import boto3

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws.objects import sizes_under, split_url
from sagemaker_tfs.tools.aws.plan import Plan, Request
from sagemaker_tfs.tools.aws.progress import Progress
from sagemaker_tfs.tools.aws.session import AWS_ERRORS, doing, role_arn
from sagemaker_tfs.tools.aws.uploads import upload

log = logging.getLogger(__name__)
POLL_SECONDS = 10.0
MOST_PAYLOAD_MB = 100
_MOST_FAILED_POLLS = 30
_IN_PROGRESS = ("InProgress", "Stopping")


@dataclass
class JobPlan:
    """The requests that a job makes, built without calling AWS."""

    model: Plan
    input_url: str
    output_url: str
    content_type: str
    accept: str
    split_type: str
    is_gzip: bool
    replies_are_text: bool
    single_record: bool
    payload_mb: int
    in_flight: int

    def job(self) -> Request:
        source = {"S3DataType": "S3Prefix", "S3Uri": self.input_url}
        many = self.split_type != "None" and not self.single_record
        return {
            "TransformJobName": self.model.resource_name,
            "ModelName": self.model.resource_name,
            "BatchStrategy": "MultiRecord" if many else "SingleRecord",
            "MaxPayloadInMB": self.payload_mb,
            # AWS limits the product of the two.
            "MaxConcurrentTransforms": min(self.in_flight, MOST_PAYLOAD_MB // self.payload_mb),
            "ModelClientConfig": {"InvocationsTimeoutInSeconds": 3600},
            "TransformInput": {
                "DataSource": {"S3DataSource": source},
                "ContentType": self.content_type,
                "CompressionType": "Gzip" if self.is_gzip else "None",
                "SplitType": self.split_type,
            },
            "TransformOutput": {
                "S3OutputPath": self.output_url,
                "Accept": self.accept,
                "AssembleWith": "Line" if self.replies_are_text else "None",
            },
            "TransformResources": {
                "InstanceType": self.model.instance_type or "ml.m5.large",
                "InstanceCount": self.model.instances or 1,
            },
        }

    def steps(self) -> list[Request]:
        return [
            *self.model.uploads(),
            {"CreateModel": self.model.model()},
            {"CreateTransformJob": self.job()},
            {"DeleteModel": {"ModelName": self.model.resource_name}},
        ]


class Jobs:
    def __init__(self, session: boto3.Session) -> None:
        self._session = session
        with doing("reach SageMaker"):
            self._sagemaker = session.client("sagemaker")
            self._s3 = session.client("s3")

    def inputs(self, url: str) -> tuple[str, dict[str, int]]:
        """Return the prefix to give the job, and the size of each file that it will read."""
        bucket, key = split_url(url)
        with doing(f"list {url}"):
            found = sizes_under(self._s3, bucket, key)
        sizes = {name: size for name, size in found.items() if not name.endswith("/")}
        if key in sizes and len(sizes) > 1:
            raise SetupError(
                f"a job reads every key that starts with {url}, so it would also read "
                f"{min(sizes.keys() - {key})!r}; put the input in a folder of its own"
            )
        if key and key not in sizes:  # a folder: `in` must not also match `in-old/`
            key = key.removesuffix("/") + "/"
            sizes = {name: size for name, size in sizes.items() if name.startswith(key)}
        if not sizes:
            raise SetupError(f"expected a file or a folder of files at {url}, found none")
        return f"s3://{bucket}/{key}", sizes

    def run(self, plan: JobPlan) -> None:
        """Remove the model however the job ends. Its archive stays in S3 once a job has used it."""
        sagemaker, model, name = self._sagemaker, plan.model, plan.model.resource_name
        with doing(f"run the job {name}"), ExitStack() as unused, ExitStack() as always:
            model.role = role_arn(self._session, model.role)
            for archive in model.archives:
                place = {"Bucket": model.bucket, "Key": model.key_prefix + archive.name}
                if upload(self._s3, archive, *place.values()):
                    unused.callback(
                        _clean_up, "remove the archive", self._s3.delete_object, **place
                    )
            sagemaker.create_model(**model.model())
            always.callback(_clean_up, "delete the model", sagemaker.delete_model, ModelName=name)
            try:
                sagemaker.create_transform_job(**plan.job())
                unused.pop_all()
                state = self._wait(name)
            except (KeyboardInterrupt, SystemExit):
                _clean_up("stop the job", sagemaker.stop_transform_job, TransformJobName=name)
                raise
        if (status := state["TransformJobStatus"]) != "Completed":
            reason = state.get("FailureReason") or f"its status is {status}"
            raise SetupError(
                f"the job {name} failed: {reason} "
                f"(its logs are in CloudWatch, under /aws/sagemaker/TransformJobs)"
            )

    def _wait(self, name: str) -> dict[str, Any]:
        progress, failures = Progress(f"the job {name}"), 0
        while True:
            try:
                state = self._sagemaker.describe_transform_job(TransformJobName=name)
            except AWS_ERRORS as error:  # hours of work should outlast a dropped connection
                if (failures := failures + 1) == _MOST_FAILED_POLLS:
                    raise SetupError(f"the job {name} may still be running: {error}") from None
                log.warning("cannot see the job %s: %s", name, error)
            else:
                failures, status = 0, state["TransformJobStatus"]
                progress.show(status)
                if status not in _IN_PROGRESS:
                    return dict(state)
            time.sleep(POLL_SECONDS)


def _clean_up(what: str, call: Callable[..., object], **request: str) -> None:
    """Only log a failure, so that it does not hide the error that caused the clean-up."""
    subject = "/".join(request.values())
    try:
        call(**request)
    except AWS_ERRORS as error:
        log.warning("cannot %s %s: %s", what, subject, error)
    else:
        log.info("asked AWS to %s %s", what, subject)
