"""KServe v2, the Open Inference Protocol, over HTTP and gRPC, and v1's health routes."""

from sagemaker_tfs.frontend.kserve import rest, rpc
from sagemaker_tfs.frontend.protocol import Protocol

PROTOCOL = Protocol(("/v2/...",), rest.routes, rpc.services)
