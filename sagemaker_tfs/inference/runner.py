"""Carry out a plan: call the model once or for each group of rows, and join the answers."""

from dataclasses import dataclass

import numpy as np

from sagemaker_tfs.budget import OverBudget
from sagemaker_tfs.errors import InvalidInput, TooLarge
from sagemaker_tfs.inference import plans
from sagemaker_tfs.inference.backend import PredictCall, Target
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.inference.plans import Plan, Values
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Columns
from sagemaker_tfs.tensors.dtypes import Array


@dataclass(slots=True)
class Runner:
    inference: Inference
    target: Target
    context: RequestContext

    @property
    def has_state(self) -> bool:
        return self.target.signature.name in self.target.model.stateful

    def call(self, values: Values, rows: int | None, owned: bool = False) -> Columns:
        """Given `rows`, sparse outputs are cut into them. `owned` values are freed on the way."""
        signature = self.target.signature
        fed = plans.as_fed(values, signature)
        if owned and isinstance(values, dict):
            values.clear()
        outputs = self.inference.predict(PredictCall(self.target, fed), self.context).outputs
        return columns.assembled(outputs, signature.traits, rows)

    def run(self, plan: Plan) -> Columns:
        if plan.is_one_call:
            return self.call(plan.values, plan.rows)
        return self.in_groups(plan, self.groups(plan))

    def run_if_allowed(self, plan: Plan) -> Columns | None:
        """Return None if the rows cannot be split as the plan needs."""
        if plan.is_one_call:
            return self.run(plan)
        try:
            groups = self.groups(plan)
        except OverBudget:
            raise  # the answer must not depend on how much memory there is
        except (InvalidInput, TooLarge):
            return None
        return self.in_groups(plan, groups) if groups else None

    def groups(self, plan: Plan) -> list[Array]:
        most = self.inference.rules.limits.groups
        groups = self.inference.compute(
            plan.rows * 8, lambda: plan.groups(most, self.context), self.context
        )
        if len(groups) > 1 and self.has_state:
            raise InvalidInput(
                f"these {plan.rows} rows need {len(groups)} calls of the model, since "
                f"{plan.reason()}; signature {self.target.signature.name!r} changes the model's "
                "state, so a request is never split"
            )
        return groups

    def in_groups(self, plan: Plan, groups: list[Array]) -> Columns:
        """Return the answers for the groups' rows, in the order of the request."""
        parts = [self.call(plan.part(rows), len(rows) if plan.batched else None) for rows in groups]
        if plan.takes_single_rows:
            parts = self.as_single_rows(parts)
        if len(parts) == 1:
            return parts[0]
        for part, rows in zip(parts, groups, strict=True):
            for name, output in part.items():
                if output.shape[:1] != (len(rows),):
                    raise InvalidInput(
                        f"the rows ran in {len(groups)} groups, since {plan.reason()}, but their "
                        f"answers cannot be joined: expected {len(rows)} rows of output {name!r}, "
                        f"got the shape {list(output.shape)}"
                    )

        def join() -> Columns:
            joined = {
                n: columns.concatenate(f"output {n!r}", [p[n] for p in parts]) for n in parts[0]
            }
            return columns.picked(joined, np.argsort(np.concatenate(groups)))

        return self.inference.compute(
            sum(c.nbytes for p in parts for c in p.values()) // 16, join, self.context
        )

    def as_single_rows(self, parts: list[Columns]) -> list[Columns]:
        """Make each call's outputs one row, unless the model has given them a batch of one."""
        if self._may_give_batch() and all(columns.row_count(part) == 1 for part in parts):
            return parts
        return [
            {name: columns.as_one_row(output) for name, output in part.items()} for part in parts
        ]

    def _may_give_batch(self) -> bool:
        """If not, a first dimension of 1 is one detection or one word, and no batch."""
        signature = self.target.signature
        firsts = {(spec.shape or ())[:1] for spec in signature.outputs.values()}
        if firsts == {(1,)} or not signature.traits.sizes_vary:
            return True
        takes_batch = any((spec.shape or ())[:1] == (1,) for spec in signature.inputs.values())
        return takes_batch and ((-1,) not in firsts or signature.traits.nests_outputs)
