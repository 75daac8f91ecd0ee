"""Tell a model that cannot answer from a bad request, though an engine gives both a 4xx."""

import re

from sagemaker_tfs.errors import FailedPrecondition, ModelFault, ServingError
from sagemaker_tfs.models import op_packages

# TensorFlow puts these words before a cause. A cause is matched only right after them, because
# the rest of a message may quote the request.
_PREAMBLE = re.compile(
    r"(\s|\d+ root error\(s\) found\.|\(0\) [\w ]+:|\{\{function_node [^}]*\}\}|\[_Derived_\]"
    r"|Graph execution error:|Converting GraphDef to Graph has failed[^']*')*"
)
_MISSING_OP = re.compile(
    r"(?:Op type not registered|No OpKernel was registered to support Op|No registered) '([\w>]+)'"
)
_MISSING_CALLBACK = re.compile(r"(ValueError: )?(Could not find )?callback (with key=)?pyfunc_\d+")
_MISSING_VARIABLE = re.compile(
    r"(?:Could not find variable|Error while reading resource variable"
    r"|Attempting to use uninitialized value|Resource \w+/(?=\S+/N10tensorflow3VarE)"
    r"|Read variable failure|Container \w+ does not exist\. \(Could not find resource: \w+/)"
    r" ?(\S+?)(?:[.)]?\s|[.)]?$|/N10tensorflow3VarE)"
)
_UNFED = re.compile(r"You must feed a value for placeholder tensor '([^']+)'")
_MISSING_TABLE = re.compile(r"Table not initialized")
_FAILED_ALLOCATION = re.compile(r"OOM when allocating|Out of memory|[Ff]ailed to allocate")
# A script may pass the engine's reply on as its error.
_ENGINE_REPLY = re.compile(r'\s*\{\s*"error":\s*"')
# TF Serving's message advises turning padding on, which would repeat a tensor's first element.
_MIXED_BATCH = "different shapes and padding is turned off"


def recognise(error: ServingError) -> ServingError:
    """Return a ModelFault with the same status, code and text, or else `error` itself.

    The one exception is an error whose advice would give wrong answers, which is reworded.
    """
    message = str(error)
    # Such a message starts with a path, which the client may have chosen.
    if "; No such file or directory" in message:
        return error
    if error.status == 400 and _MIXED_BATCH in message:
        return FailedPrecondition(
            "the engine merged this request with one of another shape. Remove --enable_batching "
            "from SAGEMAKER_TFS_EXTRA_ARGS and set SAGEMAKER_TFS_ENABLE_BATCHING=true, which "
            "merges only requests of the same shape"
        )
    preamble = _PREAMBLE.match(message)
    remedy = _remedy(message[preamble.end() if preamble else 0 :])
    # No other 404 quotes a request's values, so the cause may be anywhere in the message.
    if not remedy and error.status == 404 and (found := _MISSING_OP.search(message)):
        remedy = op_packages.remedy(found[1])
    if not remedy:
        return error
    fault = ModelFault(message, remedy)
    fault.status, fault.code = error.status, error.code
    return fault


def is_out_of_memory(error: Exception) -> bool:
    """Read the message too, because a full queue and a spent memory budget also give a 429."""
    if not isinstance(error, ServingError) or error.status not in (429, 500):
        return isinstance(error, MemoryError)
    message = str(error).replace("\\n", " ")
    if reply := _ENGINE_REPLY.match(message):
        message = message[reply.end() :]
    preamble = _PREAMBLE.match(message)
    return bool(_FAILED_ALLOCATION.match(message, preamble.end() if preamble else 0))


def with_remedy(load_failure: str) -> str:
    found = _MISSING_OP.search(load_failure)
    return f"{load_failure} (In short, {op_packages.remedy(found[1])})" if found else load_failure


def _remedy(cause: str) -> str | None:
    if found := _MISSING_OP.match(cause):
        return op_packages.remedy(found[1])
    if _MISSING_CALLBACK.match(cause):
        return op_packages.remedy("PyFunc")
    if found := _MISSING_VARIABLE.match(cause):
        return (
            f"it reads the variable {found[1]!r}, which its export gives no value. Export it again "
            "with every variable tracked and saved; for a Keras 3 model, use model.export()"
        )
    if found := _UNFED.match(cause):
        return (
            f"it needs the placeholder {found[1]!r}, which its signature does not list. Export it "
            "again with that among the inputs, or with a default"
        )
    if _MISSING_TABLE.match(cause):
        return (
            "it reads a lookup table that its export never fills. Export it again with the table "
            "tracked or, in TensorFlow 1, with main_op=tf.tables_initializer()"
        )
    return None
