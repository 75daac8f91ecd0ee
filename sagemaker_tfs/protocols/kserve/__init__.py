"""KServe v2, the Open Inference Protocol, over HTTP and gRPC, and v1's health routes."""

from sagemaker_tfs.protocols.interface import Protocol
from sagemaker_tfs.protocols.kserve import rest, rpc

PROTOCOL = Protocol(("/v2/...",), rest.routes, rpc.services)
