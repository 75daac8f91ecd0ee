"""Run /invocations' inputs by one rule: what works as it came keeps its answer; the rest is fitted.

A graph can also take a wrong shape and mix up its rows, which is not working. So the first
misfit of each kind is run both ways, and what that shows is kept as a lesson.
"""

from contextlib import suppress

import numpy as np

from sagemaker_tfs.errors import InvalidInput, ModelFault, ServingError
from sagemaker_tfs.formats.interface import Inputs
from sagemaker_tfs.inference import lessons, plans
from sagemaker_tfs.inference.backend import Target
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.inference.lessons import AS_IT_CAME, FITTED, Lesson, Shapes
from sagemaker_tfs.inference.plans import Plan
from sagemaker_tfs.inference.runner import Runner
from sagemaker_tfs.tensors import columns
from sagemaker_tfs.tensors.columns import Columns, Ragged
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature

_GROUPS_COMPARED = 2
_Verdict = tuple[Columns, Lesson | None]  # the right outputs, and what may be learned


def may_relay(target: Target, shapes: Shapes, form: str) -> bool:
    """Say whether inputs of these shapes are known to need no fitting."""
    signature, model = target.signature, target.model
    if lessons.fits(signature, shapes):
        return True
    keys = lessons.kind_key(signature, shapes, form), lessons.exact_key(signature, shapes, form)
    lesson = model.lessons.get(keys[0]) or model.lessons.get(keys[1]) or FITTED
    return lesson.works_as_it_came


def run(
    inference: Inference, target: Target, inputs: Inputs, context: RequestContext
) -> tuple[Columns, Inputs]:
    """Return the outputs, and the reading of the request that they answer."""
    runner, signature = Runner(inference, target, context), target.signature
    if not _can_be_sent(inputs, signature):
        reading, plan = _best_reading(inputs, signature)
        if plan is None:
            shapes = ", ".join(f"{name!r} {list(s)}" for name, s in _shapes(inputs).items())
            raise InvalidInput(
                f"expected inputs with the same rows and the declared shapes, got {shapes}"
            )
        return runner.run(plan), reading
    if not lessons.fits(signature, _shapes(inputs)):
        return _run_misfit(runner, inputs)
    outputs = _as_it_came(runner, inputs, owned=True)
    if inputs.is_one_record and (inputs.form == "rows" or columns.row_count(outputs) is not None):
        outputs = runner.as_single_rows([outputs])[0]
    return outputs, inputs


def _shapes(inputs: Inputs) -> Shapes:
    return {name: value.shape for name, value in inputs.arrays.items()}


def _can_be_sent(inputs: Inputs, signature: Signature) -> bool:
    """Rows of different lengths, or for a ragged input, are no tensor that an engine takes."""
    if signature.traits.ragged_inputs and signature.as_named(inputs.arrays) is not signature:
        return False
    return not any(isinstance(value, Ragged) for value in inputs.arrays.values())


def _as_it_came(runner: Runner, inputs: Inputs, owned: bool = False) -> Columns:
    rows = max((len(value) for value in inputs.arrays.values() if value.ndim), default=1)
    return runner.call(inputs.arrays, None if inputs.form == "columns" else rows, owned)


def _best_reading(inputs: Inputs, signature: Signature) -> tuple[Inputs, Plan | None]:
    if inputs.otherwise and (other := plans.make(inputs.otherwise, signature)):
        with suppress(InvalidInput):
            if plan := plans.make(inputs, signature):
                return inputs, plan
        return inputs.otherwise, other
    return inputs, plans.make(inputs, signature)


def _run_misfit(runner: Runner, inputs: Inputs) -> tuple[Columns, Inputs]:
    signature, learned = runner.target.signature, runner.target.model.lessons
    reading, plan = _best_reading(inputs, signature)
    is_reread = reading is not inputs
    form = "reread" if is_reread else "table" if inputs.is_table else inputs.form
    kind = lessons.kind_key(signature, _shapes(reading), form)
    exact = lessons.exact_key(signature, _shapes(inputs), form)
    # One bare list is one instance if the model takes it so, as on AWS.
    is_compared = plan and not runner.has_state and not (is_reread and len(inputs.arrays) == 1)
    key = kind if is_compared else exact
    lesson = learned.get(key) or learned.get(exact)
    # A vector in place of a scalar may broadcast, and kept lists are plainly columns.
    if plan and ((plan.by_row and plan.batched and not is_reread) or (is_reread and reading.kept)):
        lesson = FITTED
    if plan and lesson and lesson.runs_fitted and (fitted := runner.run_if_allowed(plan)):
        return lesson.trimmed(fitted), reading
    try:
        outputs = _as_it_came(runner, inputs)
    except ServingError as error:
        if plan is None or not _may_be_shape(error):
            raise
        if runner.has_state:  # the failed run may have changed it, so none may follow
            if not plan.is_one_call:
                runner.groups(plan)  # refuses with the better reason, if the rows need splitting
            raise
        outputs = runner.run(plan)
        learned.learn(key, FITTED)
        return outputs, reading
    if lesson == AS_IT_CAME:
        return outputs, inputs
    compared = _compared(runner, inputs, outputs, plan) if plan and is_compared else None
    if compared is None:
        learned.learn(exact, AS_IT_CAME)
        return outputs, inputs
    outputs, lesson = compared
    if lesson:
        learned.learn(kind, lesson)
    return outputs, reading


def _may_be_shape(error: ServingError) -> bool:
    """An op may report a wrong shape with any of these statuses."""
    return error.status in (400, 500, 501) and not isinstance(error, ModelFault)


def _compared(runner: Runner, inputs: Inputs, outputs: Columns, plan: Plan) -> _Verdict | None:
    """Judge a misfit's outputs. Return None if the fitted form cannot run, or does not apply."""
    is_tensors = inputs.form == "columns" and plan.is_one_call
    needs_rows = inputs.form == "rows" or (plan.rows > 1 and not is_tensors)
    count = columns.row_count(outputs)
    if not plan.is_one_call and count != plan.rows:
        return (runner.run(plan), FITTED) if needs_rows else None
    try:
        groups = (
            [] if plan.is_one_call else plan.groups(plan.rows, runner.context, _GROUPS_COMPARED)
        )
        fitted = runner.in_groups(plan, groups) if groups else runner.run(plan)
    except ServingError as error:
        if _may_be_shape(error):
            return None
        raise
    if groups:
        return _against_groups(runner, inputs, outputs, plan, np.concatenate(groups), fitted)
    agrees = lessons.same_values(outputs, fitted)
    is_proved = agrees and lessons.is_telling(plan.values, fitted)
    if ranks := lessons.ranks_of(outputs, fitted):
        lesson = Lesson(is_proved, ranks)
        return lesson.trimmed(fitted), lesson
    if agrees and (not needs_rows or count in (1, plan.rows)):
        return outputs, AS_IT_CAME if is_proved else None
    return fitted, FITTED


def _against_groups(
    runner: Runner, inputs: Inputs, outputs: Columns, plan: Plan, rows: Array, fitted: Columns
) -> _Verdict:
    """`fitted` answers only these rows. Agreement on them would not prove that others agree."""
    if whole := fitted if len(rows) == plan.rows else runner.run_if_allowed(plan):
        return whole, FITTED
    # The rows cannot be split. A model that samples does not even agree with itself.
    agrees = lessons.same_values(columns.picked(outputs, np.sort(rows)), fitted)
    if agrees or not lessons.same_values(outputs, _as_it_came(runner, inputs)):
        return outputs, None
    return runner.run(plan), FITTED
