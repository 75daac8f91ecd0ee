"""From a model's outputs to the answer of /invocations."""

from typing import Any, Literal

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats.interface import Answer, Inputs
from sagemaker_tfs.inference import fitting, ranking
from sagemaker_tfs.inference.backend import PredictCall, Target
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Columns

_RANKING_COPIES = 6


def predict(
    inference: Inference, target: Target, inputs: Inputs, context: RequestContext
) -> Answer:
    outputs: Columns
    arrays: Any = inputs.arrays
    if target.is_plain and not inputs.is_one_record and target.signature.takes_as_declared(arrays):
        outputs = inference.predict(PredictCall(target, arrays), context).outputs
    else:
        outputs, inputs = fitting.run(inference, target, inputs, context)
    if classes := target.options.classes:
        scores, spec = outputs[classes.output], target.signature.outputs[classes.output]
        context.charge(_RANKING_COPIES * scores.nbytes, "ranking the classes")
        ranked = inference.compute(
            scores.nbytes, lambda: ranking.rank(scores, spec, classes), context
        )
        context.refund(max(_RANKING_COPIES * scores.nbytes - ranked.nbytes, 0))
        outputs = {classes.output: ranked}
    return with_kept(in_form(inputs.form, outputs), inputs)


def in_form(form: Literal["rows", "columns"] | None, outputs: Columns) -> Answer:
    if form is None:  # the request chose none, so answer in rows if the outputs allow it
        form = "columns" if columns.row_count(outputs) is None else "rows"
    return Answer(form, outputs)


def with_kept(answer: Answer, inputs: Inputs) -> Answer:
    if not inputs.kept:
        return answer
    rows = len(next(iter(inputs.kept.values())))
    for name, output in {**answer.arrays, **inputs.kept}.items():
        if output.shape[:1] != (rows,):
            raise InvalidInput(
                f"serving.toml keeps {listed(inputs.kept)} in each record of the reply, so "
                f"expected {rows} rows of {name!r}, got the shape {list(output.shape)}"
            )
    return Answer(
        "columns" if answer.form == "columns" else "rows", {**inputs.kept, **answer.arrays}
    )
