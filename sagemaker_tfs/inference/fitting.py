"""Fit the inputs of /invocations to a signature, and give each record one answer.

What runs is decided from the shapes, the signature and the graph's traits. Nothing is tried, and
nothing is remembered, so an answer depends on the request and the model version alone.
"""

from contextlib import suppress
from typing import Any

from sagemaker_tfs.errors import InvalidInput, listed
from sagemaker_tfs.formats.interface import Answer, Inputs
from sagemaker_tfs.inference import plans
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.plans import Plan
from sagemaker_tfs.inference.runner import Caller, Runner
from sagemaker_tfs.inference.target import PredictCall, Target
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.tensors.signatures import Signature


def run(
    caller: Caller, target: Target, inputs: Inputs, context: RequestContext
) -> tuple[Answer, Inputs]:
    """Return the answer, and the reading of the request that it answers."""
    signature = target.signature
    arrays: Any = inputs.arrays
    outputs: Columns
    if inputs.are_records and signature.takes_rows and signature.takes_as_declared(arrays):
        # This is the commonest case, in which the plan would be one call of the arrays as they are.
        records: int | None = len(next(iter(arrays.values())))
        outputs = caller.call(PredictCall(target, arrays), context).outputs
    else:
        inputs, plan = _best_reading(inputs, signature)
        records, outputs = plan.records, Runner(caller, target, context).run(plan, inputs)
    count = columns.row_count(outputs)
    if records == 1 and count != 1:  # Whatever the model gave is this record's answer.
        outputs, count = {name: columns.as_one_row(output) for name, output in outputs.items()}, 1
    if records not in (None, count) and (inputs.are_records or count is not None):
        shapes = ", ".join(f"{name!r} {list(output.shape)}" for name, output in outputs.items())
        raise InvalidInput(
            f"expected one answer for each of the {records} records, but the model gave the shapes "
            f"{shapes}; {plans.SEND_TENSORS}"
        )
    return Answer(inputs.form or ("columns" if count is None else "rows"), outputs, context), inputs


def with_kept(answer: Answer, inputs: Inputs) -> Answer:
    """Put the request's kept columns, such as its ids, beside the outputs."""
    rows = len(next(iter(inputs.kept.values())))
    for name, output in {**answer.arrays, **inputs.kept}.items():
        if output.shape[:1] != (rows,):
            raise InvalidInput(
                f"serving.toml keeps {listed(inputs.kept)} in each record of the reply, so "
                f"expected {rows} rows of {name!r}, got the shape {list(output.shape)}"
            )
    arrays = {**inputs.kept, **answer.arrays}
    return Answer("columns" if answer.form == "columns" else "rows", arrays, answer.meter)


def _best_reading(inputs: Inputs, signature: Signature) -> tuple[Inputs, Plan]:
    """Some bodies can be read in two ways, such as a bare list, which is one instance or many."""
    other = inputs.otherwise
    # As on AWS, one list is one instance if the graph takes any rank.
    takes_first = len(inputs.arrays) == 1 and signature.traits.broadcasting.keeps_rank
    if other is None or (takes_first and not other.kept):
        return inputs, plans.make(inputs, signature)
    for reading in (inputs, other):
        with suppress(InvalidInput):
            if (plan := plans.make(reading, signature)).is_declared:
                return reading, plan
    return inputs, plans.make(inputs, signature)
