"""The content types of /invocations."""

from contextlib import suppress
from functools import lru_cache

import falcon

JSON = "application/json"
JSON_LINES = "application/jsonlines"
CSV = "text/csv"
NPY = "application/x-npy"
NPZ = "application/x-npz"
EXAMPLE = "application/x-tfexample"
TFRECORD = "application/x-tfrecord"
TRITON = "application/vnd.sagemaker-triton.binary+json"
IMAGES = ("image/jpeg", "image/png", "application/x-image")
REQUEST_TYPES = (JSON, JSON_LINES, CSV, NPY, NPZ, *IMAGES, EXAMPLE, TFRECORD, TRITON)
_REPLY_TYPES = (JSON, JSON_LINES, CSV, NPY, NPZ)
_ALIASES = {
    "": JSON,
    "*/*": JSON,
    "application/*": JSON,
    **dict.fromkeys(
        (
            "application/jsons",
            "application/jsonl",
            "application/x-jsonlines",
            "application/x-ndjson",
        ),
        JSON_LINES,
    ),
    "application/csv": CSV,
    "text/tab-separated-values": CSV,
    "image/jpg": "image/jpeg",
}


@lru_cache(maxsize=256)
def parse(header: str) -> tuple[str, dict[str, str]]:
    name, parameters = falcon.parse_header(header)
    return _ALIASES.get(name.lower(), name.lower()), parameters


@lru_cache(maxsize=256)
def reply_type(accept: str) -> str:
    """Pick the best of the types that we write. As on AWS, anything else gets JSON."""
    best, best_quality = JSON, 0.0
    for name, parameters in map(parse, accept.split(",")):
        with suppress(ValueError):
            quality = float(parameters.get("q", 1))
            if name in _REPLY_TYPES and quality > best_quality:
                best, best_quality = name, quality
    return best
