"""Run a version on synthetic input, which also shows whether it can answer at all."""

import logging

from sagemaker_tfs import errors
from sagemaker_tfs.inference.engine_client.channel import EngineChannel
from sagemaker_tfs.logs import one_line
from sagemaker_tfs.models import samples
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.saved_model import Contents
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE

log = logging.getLogger(__name__)


def run(channel: EngineChannel, ref: ModelRef, contents: Contents, timeout: float) -> str | None:
    """Return the remedy if every signature proves unable to run.

    The default signature goes first, and the others are tried only until one may work.
    """
    if contents.has_warmup:  # The engine has run the file, and fails the load if that fails.
        return None
    remedies = []
    for name in sorted(contents.signatures, key=lambda name: (name != DEFAULT_SIGNATURE, name)):
        if name in contents.stateful:
            which = "default signature" if name == DEFAULT_SIGNATURE else f"signature {name!r}"
            log.info("not warming up model %r: its %s changes its state", ref.name, which)
            return None
        head = serving.PredictRequest(model_spec=ref.to_spec(name)).SerializeToString()
        try:
            inputs = samples.arrays(contents.signatures[name])
            for _ in range(2):  # The second run still allocates what the first one planned.
                channel.predict(head, inputs, timeout)
        except errors.ModelFault as fault:
            log.error(
                "signature %r of version %s of model %r cannot run: %s",
                *(name, ref.version, ref.name, fault.remedy),
            )
            remedies.append(fault.remedy)
            continue
        except (errors.ServingError, MemoryError, ValueError, TypeError) as error:
            log.info(
                "model %r refused synthetic warm-up input: %s", ref.name, one_line(error)[:300]
            )
        return None
    return remedies[0] if remedies else None
