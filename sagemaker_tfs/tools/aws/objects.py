"""Name and list objects in S3."""

from typing import Any

from sagemaker_tfs.errors import SetupError


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not bucket:
        raise SetupError(f"expected s3://BUCKET/KEY, got {url!r}")
    return bucket, key


def sizes_under(s3: Any, bucket: str, prefix: str) -> dict[str, int]:
    """Return the size of each object by its key. Those that stand for folders end in a slash."""
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {entry["Key"]: entry["Size"] for page in pages for entry in page.get("Contents", ())}
