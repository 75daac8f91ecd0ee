"""TF Serving's own API, which the workers and the embedded engine both serve."""

from sagemaker_tfs.frontend.protocol import Protocol
from sagemaker_tfs.frontend.tfs import rest, rpc

PROTOCOL = Protocol(
    ("/v1/models/...",), rest.routes, lambda resources: rpc.services(resources.inference)
)
