"""SageMaker's container contract, and the Runtime API that boto3 calls."""

from sagemaker_tfs.frontend.protocol import Protocol
from sagemaker_tfs.frontend.sagemaker.routes import routes

PROTOCOL = Protocol(("/ping", "/invocations"), routes)
