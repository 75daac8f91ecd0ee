"""TF Serving's own API, over REST and gRPC."""

from sagemaker_tfs.frontend.protocol import Protocol
from sagemaker_tfs.frontend.tfs import rest, rpc

PROTOCOL = Protocol(
    ("/v1/models/...",), rest.routes, lambda resources: rpc.services(resources.inference)
)
