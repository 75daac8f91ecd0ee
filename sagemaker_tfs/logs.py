"""The log format shared by every process."""

import logging
import sys


def configure(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("sagemaker_tfs")
    logger.handlers = [handler]
    logger.setLevel(level)
    logger.propagate = False


def one_line(text: object) -> str:
    """Flatten a cause, so that it is the whole of the last line."""
    return " ".join(str(text).split())
