"""How often the model is called. tests/awkward checks the answers on real models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats.interface import Inputs
from sagemaker_tfs.inference import fitting
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import ModelVersion, Prediction, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.columns import Ragged
from tests.support.samples import signature


class Model:
    """Sums each row, and refuses any shape but the declared one."""

    def __init__(self, shape):
        self.calls = []
        self.signature = signature(x=("float32", shape))
        self.version = ModelVersion("m", 1, {}, None)

    def predict(self, call, _):
        x = call.inputs["x"]
        self.calls.append(x.shape)
        if not self.signature.inputs["x"].fits(x.shape):
            raise InvalidInput("wrong shape")
        return Prediction({"y": x.sum(axis=1)}, 1)

    def run(self, x):
        target = Target(TfsUri(ModelRef("m")), self.version, self.signature)
        inference = Inference(self, Limits())
        answer, _ = fitting.run(inference, target, Inputs({"x": x}, "rows"), RequestContext(600))
        return answer.arrays["y"].tolist()


@pytest.mark.parametrize(
    ("declared", "given", "calls"),
    [((-1, 1), (), [(5, 1)]), ((1, 2), (2,), [(1, 2)] * 5)],
)
def test_only_the_declared_shape_is_ever_sent(declared, given, calls):
    model = Model(declared)
    model.run(np.ones((5, *given)))
    assert model.calls == calls


@given(st.lists(st.lists(st.integers(0, 99), max_size=4), min_size=1, max_size=30))
def test_uneven_rows_take_one_call_for_each_length_and_keep_their_order(rows):
    model = Model((-1, -1))
    values = np.float32([value for row in rows for value in row])
    assert model.run(Ragged.from_lengths(values, list(map(len, rows)))) == list(map(sum, rows))
    assert len(model.calls) == len(set(map(len, rows)))
