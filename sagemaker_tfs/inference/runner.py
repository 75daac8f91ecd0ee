"""Carry out a plan: call the model once or for each group of rows, and join the answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.interface import Inputs
from sagemaker_tfs.inference import plans
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.plans import Plan, Values
from sagemaker_tfs.inference.target import PredictCall, Prediction, Target
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Column, Columns
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import TensorSpec

_T = TypeVar("_T")


class Caller(Protocol):
    """The steps of the path that come after fitting."""

    limits: Limits

    def call(self, call: PredictCall, context: RequestContext) -> Prediction: ...

    def compute(self, cost: int, work: Callable[[], _T], context: RequestContext) -> _T: ...


@dataclass(slots=True)
class Runner:
    caller: Caller
    target: Target
    context: RequestContext

    def run(self, plan: Plan, inputs: Inputs) -> Columns:
        if isinstance(inputs.arrays, dict):
            inputs.arrays.clear()  # The plan has them, and frees them once they have been sent.
        if not plan.is_one_call:
            outputs = self._in_groups(plan, self.groups(plan))
        else:
            outputs = self._in_one_call(plan, plan.rows if inputs.form in (None, "rows") else None)
            is_row = inputs.form == "rows" or columns.row_count(outputs) is not None
            if inputs.is_one_record and is_row:
                outputs = self._as_single_rows([outputs])[0]
        if plan.sent_rank == plan.fitted_rank:
            return outputs
        return {name: _in_sent_rank(output, plan) for name, output in outputs.items()}

    def groups(self, plan: Plan) -> list[Array]:
        most, target = self.caller.limits.groups, self.target
        groups = self.caller.compute(plan.rows * 8, lambda: plan.groups(most), self.context)
        if len(groups) > 1 and target.signature.name in target.model.stateful:
            raise InvalidInput(
                f"these {plan.rows} rows need {len(groups)} calls of the model, since "
                f"{plan.reason}; signature {target.signature.name!r} changes the model's "
                "state, so a request is never split"
            )
        return groups

    def _call(self, values: Values, rows: int | None) -> Columns:
        """This empties `values`. Given `rows`, sparse outputs are cut into them."""
        signature = self.target.signature
        call = PredictCall(self.target, plans.as_fed(values, signature))
        values.clear()
        outputs = self.caller.call(call, self.context).outputs
        return columns.assembled(outputs, signature.traits, rows)

    def _in_one_call(self, plan: Plan, rows: int | None) -> Columns:
        try:
            return self._call(plan.values, rows)
        except InvalidInput as error:
            if not plan.reason:
                raise
            raise InvalidInput(f"{plan.reason}. Sent as they came: {error}") from None

    def _in_groups(self, plan: Plan, groups: list[Array]) -> Columns:
        """Return the answers for the groups' rows, in the order of the request."""
        parts = [
            self._call(plan.part(rows), len(rows) if plan.batched else None) for rows in groups
        ]
        if plan.takes_single_rows:
            parts = self._as_single_rows(parts)
        if len(parts) == 1:
            return parts[0]
        for part, rows in zip(parts, groups, strict=True):
            for name, output in part.items():
                if output.shape[:1] != (len(rows),):
                    raise InvalidInput(
                        f"the rows ran in {len(groups)} groups, since {plan.reason}, but their "
                        f"answers cannot be joined: expected {len(rows)} rows of output {name!r}, "
                        f"got the shape {list(output.shape)}"
                    )

        size = sum(column.nbytes for part in parts for column in part.values())
        return self.caller.compute(size // 16, lambda: joined(parts, groups), self.context)

    def _as_single_rows(self, parts: list[Columns]) -> list[Columns]:
        """Make each call's outputs one row, unless the model has given them a batch of one."""
        if self._may_give_batch() and all(columns.row_count(part) == 1 for part in parts):
            return parts
        signature, batched = self.target.signature, set[str]()
        if not signature.traits.sizes_vary and any(map(_has_free_batch, signature.inputs.values())):
            batched = {
                name
                for name, spec in signature.outputs.items()
                if _has_free_batch(spec)
                and all(name in p and p[name].shape[:1] == (1,) for p in parts)
            }
        return [
            {n: output if n in batched else columns.as_one_row(output) for n, output in p.items()}
            for p in parts
        ]

    def _may_give_batch(self) -> bool:
        """If not, a first dimension of 1 is one detection or one word, and no batch."""
        signature = self.target.signature
        firsts = {(spec.shape or ())[:1] for spec in signature.outputs.values()}
        if firsts == {(1,)} or not signature.traits.sizes_vary:
            return True
        takes_batch = any((spec.shape or ())[:1] == (1,) for spec in signature.inputs.values())
        return takes_batch and ((-1,) not in firsts or signature.traits.nests_outputs)


def joined(parts: list[Columns], groups: list[Array]) -> Columns:
    """Put the outputs for groups of rows back in the order of the request."""
    whole = {n: columns.concatenate(f"output {n!r}", [p[n] for p in parts]) for n in parts[0]}
    return columns.picked(whole, np.argsort(np.concatenate(groups)))


def _has_free_batch(spec: TensorSpec) -> bool:
    return (spec.shape or ())[:1] == (-1,)


def _in_sent_rank(output: Column, plan: Plan) -> Column:
    """Undo in an output the dimensions of size 1 that fitting added to the inputs, or removed."""
    sent, fitted = plan.sent_rank, plan.fitted_rank
    if not isinstance(output, np.ndarray) or output.ndim < fitted:
        return output
    if sent > fitted:
        return np.expand_dims(output, tuple(range(fitted, sent)))
    if set(output.shape[sent:fitted]) == {1}:
        return output.squeeze(tuple(range(sent, fitted)))
    return output
