"""Test an inference.py: its functions alone, or behind a real server."""

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.testing.contexts import make_context
from sagemaker_tfs.testing.servers import Server, serve

__all__ = ["Server", "SetupError", "make_context", "serve"]
