"""Feed the outputs of the model `embed` to the model `score`, within one request."""

import json
from typing import BinaryIO

from sagemaker_tfs import Context, RequestError


def handler(data: BinaryIO, context: Context) -> tuple[str, str]:
    try:
        rows = json.load(data)["instances"]
    except (ValueError, KeyError, TypeError):
        raise RequestError('expected {"instances": [...]}') from None
    (embeddings,) = context.predict(rows, model_name="embed").values()
    (scores,) = context.predict(embeddings, model_name="score").values()
    return json.dumps({"predictions": scores.tolist()}), "application/json"
