"""OpenAI's embeddings API."""

from sagemaker_tfs.frontend.openai import rest
from sagemaker_tfs.frontend.protocol import Protocol

PROTOCOL = Protocol((rest.PATH,), rest.routes)
