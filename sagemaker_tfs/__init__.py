"""What an inference.py may import. Everything else here but `testing` is private."""

from sagemaker_tfs.errors import RequestError
from sagemaker_tfs.scripts.context import Context

__all__ = ["Context", "RequestError"]
