"""Answer a request of OpenAI's embeddings API, whichever route it came by."""

import numpy as np

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.options import EMBEDDING
from sagemaker_tfs.formats.text import openai
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import Target


def answer(
    inference: Inference, target: Target, request: openai.Request, context: RequestContext
) -> bytes:
    options, name = target.options.text, target.model.name
    if options is None:
        raise InvalidInput(
            f"model {name!r} takes no text, which needs an input 'input_ids' and a tokenizer.json"
        )
    if not (options.embedding or options.refusal):
        raise InvalidInput(
            f"model {name!r} gives no embeddings; if it has a vector for each token, set "
            "`[text] pooling` in serving.toml"
        )
    result, tokens = inference.answer_texts(target, request.texts, options, context)
    vectors = result.arrays[EMBEDDING]
    assert isinstance(vectors, np.ndarray)
    return inference.encode(
        result.arrays, lambda: openai.encode(request, name, vectors, tokens), context
    )
