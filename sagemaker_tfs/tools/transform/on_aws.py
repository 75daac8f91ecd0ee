"""Choose a Batch Transform job's settings from the files that it will read."""

import logging
import math

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.formats import examples, tfrecord
from sagemaker_tfs.settings import MEGABYTE
from sagemaker_tfs.tools.aws.jobs import MOST_PAYLOAD_MB, JobPlan, Jobs
from sagemaker_tfs.tools.aws.objects import split_url
from sagemaker_tfs.tools.aws.plan import Plan
from sagemaker_tfs.tools.harness.client import media_type
from sagemaker_tfs.tools.transform import files, pieces, writers
from sagemaker_tfs.tools.transform.pieces import Splitting
from sagemaker_tfs.tools.transform.replies import CSV, JSON_LINES

log = logging.getLogger(__name__)
_ANY_IMAGE = "application/x-image"


def plan(
    jobs: Jobs,
    model: Plan,
    urls: tuple[str, str],
    types: tuple[str | None, str | None],
    splitting: Splitting,
    in_flight: int,
) -> JobPlan:
    """`urls` and `types` are those of the input and of the output."""
    (prefix, sizes), output = jobs.inputs(urls[0]), urls[1].rstrip("/") + "/"
    if output.startswith(prefix):
        raise SetupError(f"the output {urls[1]} is inside the input {prefix}; choose another")
    if model.archives and f"s3://{model.bucket}/{model.key_prefix}".startswith(prefix):
        raise SetupError(f"the model would be uploaded into the input {prefix}; use --bucket")
    content_type = _content_type(sizes, types[0])
    kind = media_type(content_type)
    accept = types[1] or files.type_of(split_url(urls[1])[1]) or files.usual_accept(content_type)
    if len(compressed := set(map(files.is_gzip, sizes))) > 1:
        raise SetupError(f"a job's files must be all gzip or none, but {prefix} has both")
    is_gzip = compressed.pop()
    has_lines = kind == JSON_LINES or kind.startswith("text/")
    split_type = "Line" if has_lines else "TFRecord" if kind == tfrecord.MEDIA_TYPE else "None"
    payload_mb = math.ceil(splitting.piece_bytes / MEGABYTE)
    largest = max(sizes, key=sizes.__getitem__)
    if split_type == "None":
        if sizes[largest] > MOST_PAYLOAD_MB * MEGABYTE:
            raise SetupError(
                f"a job sends {kind} files whole, up to {MOST_PAYLOAD_MB} MB each, but {largest!r} "
                f"has {sizes[largest]:,} bytes; write it as several files"
            )
        needed = MOST_PAYLOAD_MB if is_gzip else sizes[largest] // MEGABYTE + 1
        payload_mb = min(max(payload_mb, needed), MOST_PAYLOAD_MB)
    elif charset := files.wide_charset(content_type):
        raise SetupError(f"a job cannot cut {charset} into lines; save the files as UTF-8")
    elif pieces.declares_header(content_type) and (
        is_gzip or splitting.single_record or sizes[largest] > payload_mb * 1_000_000
    ):
        raise SetupError(pieces.HEADER_IN_JOB)
    elif media_type(accept) in writers.UNJOINABLE:
        raise SetupError(
            f"a job joins its replies end to end, which breaks {accept}; "
            f"for {kind} input, accept {CSV} or {JSON_LINES}"
        )
    if split_type == "TFRecord" and splitting.single_record:  # a job then strips the framing
        content_type = examples.MEDIA_TYPE
    if len(sizes) < (model.instances or 1):
        log.warning(
            "a job gives each file to one instance, so %d of the %d will be idle; "
            "write the input as more files",
            (model.instances or 1) - len(sizes),
            model.instances,
        )
    return JobPlan(
        model,
        prefix,
        output,
        content_type,
        accept,
        split_type,
        is_gzip=is_gzip,
        replies_are_text=writers.is_text(accept),
        single_record=splitting.single_record,
        payload_mb=payload_mb,
        in_flight=in_flight,
    )


def _content_type(names: dict[str, int], chosen: str | None) -> str:
    kinds = {files.content_type(name, chosen) for name in names}
    if len(kinds) == 1:
        return kinds.pop()
    if all(kind.startswith("image/") or kind == _ANY_IMAGE for kind in kinds):
        return _ANY_IMAGE
    raise SetupError(f"a job's files must be of one type, got {listed(kinds)}")
