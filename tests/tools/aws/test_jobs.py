"""Batch Transform jobs, on moto, which records a job's request and calls it complete."""

import json

import pytest
from botocore.awsrequest import AWSResponse

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.aws import jobs
from sagemaker_tfs.tools.aws.plan import Plan
from sagemaker_tfs.tools.transform import on_aws
from sagemaker_tfs.tools.transform.pieces import Splitting
from tests.support.servers import MODELS, last_line, run_command, write

ROLE = "arn:aws:iam::123456789012:role/serving"


def put(aws, *keys):
    for key in keys:
        aws.client("s3").put_object(Bucket="models", Key=key, Body=b"1\n")


def transform(given, *options, output="s3://models/out"):
    required = ("-o", output, "--image", "example/image:1", "--role", ROLE)
    return run_command("transform", MODELS / "affine", f"s3://models/{given}", *required, *options)


def created(aws):
    sagemaker = aws.client("sagemaker")
    archives = aws.client("s3").list_objects_v2(Bucket="models", Prefix="transform/")
    return {
        "archives": len(archives.get("Contents", [])),
        "models": len(sagemaker.list_models()["Models"]),
        "jobs": len(sagemaker.list_transform_jobs()["TransformJobSummaries"]),
    }


def plan(aws, tmp_path, given="in", accept=None, output="s3://models/out", kind=None, **cut):
    model = Plan("transform", "image", ROLE, "models", [write(tmp_path / "model.tar.gz", "model")])
    urls = (f"s3://models/{given}", output)
    return on_aws.plan(jobs.Jobs(aws), model, urls, (kind, accept), Splitting(6 << 20, **cut), 2)


def test_a_job(aws):
    put(aws, "in/a.csv", "in/b.CSV", "in-old/c.jsonl")
    result = transform("in", "--instances", 3, "--instance-type", "ml.c5.xlarge", "--piece-mb", 60)
    assert "wrote s3://models/out/" in result.stdout and "1 of the 3 will be idle" in result.stderr
    assert created(aws) == {"archives": 1, "models": 0, "jobs": 1}
    sagemaker = aws.client("sagemaker")
    name = sagemaker.list_transform_jobs()["TransformJobSummaries"][0]["TransformJobName"]
    job = sagemaker.describe_transform_job(TransformJobName=name)
    assert job["TransformInput"] == {
        "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": "s3://models/in/"}},
        "ContentType": "text/csv",
        "CompressionType": "None",
        "SplitType": "Line",
    }
    assert job["TransformOutput"]["Accept"] == "text/csv"
    assert job["TransformResources"] == {"InstanceType": "ml.c5.xlarge", "InstanceCount": 3}
    assert (job["MaxPayloadInMB"], job["MaxConcurrentTransforms"]) == (60, 1)


def test_a_dry_run_creates_nothing(aws):
    put(aws, "in/a.jsonl")
    steps = json.loads(transform("in/a.jsonl", "--dry-run", "--env", "A=b").stdout)
    assert [next(iter(step)) for step in steps] == [
        "Upload",
        "CreateModel",
        "CreateTransformJob",
        "DeleteModel",
    ]
    variables = steps[1]["CreateModel"]["PrimaryContainer"]["Environment"]
    assert variables == {"SAGEMAKER_TFS_JSONLINES_PER_RECORD": "true", "A": "b"}
    assert not any(created(aws).values())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.jsonl.gz", "application/jsonlines Gzip Line MultiRecord application/jsonlines"),
        ("a.tfrecord", "application/x-tfrecord None TFRecord MultiRecord application/jsonlines"),
        ("a.jpg b.png", "application/x-image None None SingleRecord application/jsonlines"),
        ("a.parquet", "application/x-parquet None None SingleRecord application/x-parquet"),
    ],
)
def test_the_files_choose_the_settings(aws, tmp_path, names, expected):
    put(aws, *(f"in/{name}" for name in names.split()))
    job = plan(aws, tmp_path).job()
    given = [job["TransformInput"][key] for key in ("ContentType", "CompressionType", "SplitType")]
    assert [*given, job["BatchStrategy"], job["TransformOutput"]["Accept"]] == expected.split()


def test_a_lone_record_is_not_called_a_tfrecord(aws, tmp_path):
    put(aws, "in/a.tfrecord")
    given = plan(aws, tmp_path, single_record=True).job()["TransformInput"]
    assert (given["ContentType"], given["SplitType"]) == ("application/x-tfexample", "TFRecord")


def test_a_compressed_file_that_is_sent_whole_has_room_to_inflate(aws, tmp_path):
    put(aws, "in/a.json.gz")
    job = plan(aws, tmp_path).job()
    assert (job["MaxPayloadInMB"], job["MaxConcurrentTransforms"]) == (100, 1)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ([], {}, "found none"),
        (["in/a.csv", "in/b.jsonl"], {}, "of one type"),
        (["in/a.csv", "in/b.csv.gz"], {}, "all gzip or none"),
        (["in/a.csv", "in/_SUCCESS"], {}, "_SUCCESS"),
        (["a.csv", "a.csv.bak"], {"given": "a.csv"}, "would also read 'a.csv.bak'"),
        (["in/a.csv"], {"output": "s3://models/in/out"}, "inside the input"),
        (["in/a.csv"], {"accept": "application/x-parquet"}, "end to end"),
        (["in/a.csv.gz"], {"kind": "text/csv; header=present"}, "first row of every piece"),
        (["in/a.csv"], {"kind": "text/csv; charset=UTF-16"}, "save the files as UTF-8"),
    ],
)
def test_a_job_that_would_go_wrong_is_refused(aws, tmp_path, keys, options, message):
    put(aws, *keys)
    with pytest.raises(SetupError, match=message):
        plan(aws, tmp_path, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--bucket", "missing"], "s3://missing"), (["--url", "x"], "expected MODEL and INPUT")],
)
def test_a_failed_start_leaves_nothing(aws, options, message):
    put(aws, "in/a.csv")
    result = transform("in", *options)
    assert result.returncode == 1 and message in last_line(result.stderr)
    assert not any(created(aws).values())


def test_it_waits_and_shows_the_failure_reason(aws, tmp_path, monkeypatch):
    put(aws, "in/a.csv")
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    statuses = ["Failed", "InProgress", "InProgress"]

    def describe(parsed, **_):  # moto's jobs never run or fail
        parsed.update(TransformJobStatus=statuses.pop(), FailureReason="ClientError: See job logs")

    aws.events.register("after-call.sagemaker.DescribeTransformJob", describe)
    with pytest.raises(SetupError, match="failed: ClientError: See job logs"):
        jobs.Jobs(aws).run(plan(aws, tmp_path))
    assert not statuses and created(aws) == {"archives": 1, "models": 0, "jobs": 1}


def test_an_interrupt_stops_the_job(aws, tmp_path):
    put(aws, "in/a.csv")
    planned, stopped = plan(aws, tmp_path), []

    def interrupt(**_):
        raise KeyboardInterrupt

    def stop(params, **_):  # moto has no StopTransformJob
        stopped.append(json.loads(params["body"])["TransformJobName"])
        return AWSResponse("", 200, {}, None), {}

    aws.events.register("after-call.sagemaker.DescribeTransformJob", interrupt)
    aws.events.register("before-call.sagemaker.StopTransformJob", stop)
    with pytest.raises(KeyboardInterrupt):
        jobs.Jobs(aws).run(planned)
    assert stopped == [planned.job()["TransformJobName"]] and not created(aws)["models"]
