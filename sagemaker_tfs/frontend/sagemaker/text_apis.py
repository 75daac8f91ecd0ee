"""Take Hugging Face's and OpenAI's JSON on /invocations, which is SageMaker's only route."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats.interface import Answer, Body
from sagemaker_tfs.formats.options import INPUT_IDS
from sagemaker_tfs.formats.table import JSON, Format
from sagemaker_tfs.formats.text import hugging_face, openai
from sagemaker_tfs.frontend.protocol import Resources
from sagemaker_tfs.inference import embeddings
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.target import Target


def answer(
    resources: Resources,
    target: Target,
    body: Body,
    context: RequestContext,
    reply_format: Format,
    environ: Mapping[str, Any],
) -> bytes | Answer | None:
    """Return JSON, or an answer to write in another format, or None for another kind of body."""
    inference, options, cost = resources.inference, target.options.text, len(body.data)
    assert options
    bare = body.parsed.bare
    if openai.is_request(bare) and not bare.keys() & {INPUT_IDS, *options.columns}:
        parsed = inference.decode(cost, partial(openai.read, bare, body), context)
        # A multi-model endpoint gives its models names that its clients do not know.
        if parsed.model not in (None, "", target.model.name) and not resources.settings.multi_model:
            raise InvalidInput(
                f"expected 'model' to be {target.model.name!r} or absent, got "
                f"{quoted(parsed.model)}; on /invocations, tfs-model-name chooses the model"
            )
        return embeddings.answer(inference, target, parsed, context)
    is_hub_client = "hf_hub/" in environ.get("HTTP_USER_AGENT", "")
    read = partial(hugging_face.read, body, options, is_hub_client)
    if not (request := inference.decode(cost, read, context)):
        return None
    result, _ = inference.answer_texts(target, request.texts, request.options, context)
    if reply_format is not JSON and request.shape != "rerank":
        return result
    return inference.encode(result.arrays, partial(hugging_face.encode, request, result), context)
