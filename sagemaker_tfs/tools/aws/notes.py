"""What SageMaker does not remember of an update, kept in tags on the config that it makes."""

import base64
import json
import logging

from sagemaker_tfs.tools.aws.plan import Request

log = logging.getLogger(__name__)
PREFIX = "sagemaker-tfs:"
# The value is the name of the config that was replaced. If the image that it ran is known, the
# variant's name and the image's digest follow.
PREVIOUS = PREFIX + "previous"
# A rollback goes without the guardrails, and leaves them here for the next update.
_GUARDRAILS = PREFIX + "guardrails-"
_VALUE_LENGTH = 256


def of_guardrails(guardrails: Request) -> dict[str, str]:
    """A tag's value is short, and may hold none of JSON's punctuation."""
    text = base64.b64encode(json.dumps(guardrails).encode()).decode()
    starts = range(0, len(text), _VALUE_LENGTH)
    return {f"{_GUARDRAILS}{n:02}": text[i : i + _VALUE_LENGTH] for n, i in enumerate(starts)}


def guardrails(tags: dict[str, str]) -> Request:
    text = "".join(tags[key] for key in sorted(tags) if key.startswith(_GUARDRAILS))
    try:
        return dict(json.loads(base64.b64decode(text))) if text else {}
    except (ValueError, TypeError):
        log.warning("the tags %s* were changed; give --canary and --alarm again", _GUARDRAILS)
        return {}
