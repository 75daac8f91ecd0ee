"""What a worker remembers of a request's headers lasts only as long as the model table."""

from types import SimpleNamespace

import pytest

from sagemaker_tfs.errors import NotFound
from sagemaker_tfs.frontend.protocol import Request
from sagemaker_tfs.frontend.sagemaker import dispatch, scripted
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.path import Inference
from sagemaker_tfs.inference.target import ModelVersion, Prediction
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.state.table import ModelEntry, ModelTable, SharedTable, VersionEntry
from tests.support.samples import signature

BODIES = {"application/json": b'{"instances": [[1, 2]]}', "text/csv": b"1,2"}


class Worker:
    """Each version of its model multiplies by its own number."""

    def __init__(self, folder):
        self.supervisor, self.table = SharedTable(folder), SharedTable(folder).current
        self.inference = Inference(self, Limits())
        self.settings = SimpleNamespace(
            multi_model=False, jsonlines_per_record=False, batch_transform=False, limits=Limits()
        )

    def publish(self, *numbers, **labels):
        versions = {number: VersionEntry(number, frozenset()) for number in numbers}
        entry = ModelEntry("m", "", versions, labels, (), False, None, "")
        self.supervisor.publish(ModelTable("serving", None, {"m": entry}, "m"))

    def metadata(self, ref, _):
        found = signature(x=("int32", (-1, 2)))
        return ModelVersion("m", self.table().find(ref).resolve(ref), {found.name: found}, None)

    def predict(self, call, _):
        version = call.target.model.version
        return Prediction({"y": call.inputs["x"][:, 0] * version}, version)

    def ask(self, content_type, attributes=""):
        environ = {"CONTENT_TYPE": content_type, scripted.ATTRIBUTES: attributes}
        request = Request(environ, BODIES[content_type], RequestContext(60))
        return dispatch.invoke(self, request).body


@pytest.mark.parametrize("content_type", BODIES)
def test_the_next_request_follows_a_change_of_versions_and_labels(tmp_path, content_type):
    worker, reply = Worker(tmp_path), b'{"predictions":[%d]}'
    for numbers, stable in (((1, 2), 1), ((1, 2), 2), ((1, 2, 3), 1), ((1,), 1)):
        worker.publish(*numbers, stable=stable)
        for _ in range(2):
            assert worker.ask(content_type) == reply % max(numbers)
            assert worker.ask(content_type, "tfs-model-label=stable") == reply % stable
            assert worker.ask(content_type, "tfs-model-version=1") == reply % 1
    worker.publish(2)
    with pytest.raises(NotFound, match="no version 1"):
        worker.ask(content_type, "tfs-model-version=1")
