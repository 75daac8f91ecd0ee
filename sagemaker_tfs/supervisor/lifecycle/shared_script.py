"""Download a multi-model endpoint's shared script from S3."""

from pathlib import Path, PurePosixPath

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from sagemaker_tfs.errors import SetupError


def download(bucket: str, prefix: str, target: Path) -> None:
    # The prefix is a folder: `code` must not also match `code-old/`.
    folder = prefix.strip("/") + "/" if prefix.strip("/") else ""
    source = f"s3://{bucket}/{folder}"
    try:
        store = boto3.resource("s3").Bucket(bucket)
        keys = [found.key for found in store.objects.filter(Prefix=folder)]
        if not (files := [key for key in keys if not key.endswith("/")]):
            raise SetupError(f"SAGEMAKER_MULTI_MODEL_UNIVERSAL_PREFIX: no files under {source}")
        for key in files:
            name = PurePosixPath(key.removeprefix(folder).lstrip("/"))
            if ".." in name.parts:
                raise SetupError(f"refusing the key {key!r}: it leads outside {source}")
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            store.download_file(key, str(target / name))
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise SetupError(f"cannot download the shared script from {source}: {error}") from None
