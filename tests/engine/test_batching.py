import numpy as np
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.engine.batching import Scheduler
from sagemaker_tfs.models import faults
from sagemaker_tfs.protos import serving


def test_zero_rows_hang_and_fail_the_next_request_as_in_tf_serving():
    run = Scheduler(serving.BatchingParameters(), 1).wrap(lambda feeds, *_: [feeds["x"]])
    with pytest.raises(errors.DeadlineExceeded):
        run({"x": np.zeros((0, 2))}, ["y"], 0.01)
    with pytest.raises(errors.FailedPrecondition, match="different shapes") as failure:
        run({"x": np.ones((1, 2))}, ["y"], 60)
    assert run({"x": np.ones((1, 2))}, ["y"], 60)[0].tolist() == [[1, 1]]
    advice = str(faults.recognise(failure.value))
    assert "SAGEMAKER_TFS_ENABLE_BATCHING" in advice and "pad" not in advice
