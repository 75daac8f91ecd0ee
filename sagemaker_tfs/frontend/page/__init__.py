"""The server's description of itself: as data, as OpenAPI, and as a page to try a model."""

from sagemaker_tfs.frontend.page.routes import routes
from sagemaker_tfs.frontend.protocol import Protocol

PROTOCOL = Protocol(("/openapi.json", "/inspect"), routes)
