"""Put a model's archive in S3."""

import logging
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sagemaker_tfs.tools.aws.session import doing

log = logging.getLogger(__name__)


def upload(s3: Any, archive: Path, bucket: str, key: str) -> bool:
    """Return whether it was uploaded. A key is a hash of its content, so none is replaced."""
    with doing(f"upload to s3://{bucket}/{key}"):
        if s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents"):
            log.info("s3://%s/%s is already there", bucket, key)
            return False
        size = archive.stat().st_size
        with tqdm(total=size, desc=archive.name, unit="B", unit_scale=True) as bar:
            s3.upload_file(str(archive), bucket, key, Callback=bar.update)
    return True
