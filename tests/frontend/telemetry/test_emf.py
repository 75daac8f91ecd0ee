import json
from types import SimpleNamespace

import pytest

from sagemaker_tfs import logs
from sagemaker_tfs.frontend.telemetry.access_log import AccessLog


@pytest.mark.parametrize(
    ("endpoint", "by_model", "dimensions"),
    [
        (None, True, {"model": "m", "protocol": "p"}),
        ("live", True, {"endpoint": "live", "model": "m", "protocol": "p"}),
        ("live", False, {"endpoint": "live", "protocol": "p"}),
    ],
)
def test_dimensions(monkeypatch, endpoint, by_model, dimensions):
    written, access_log = [], AccessLog("emf", endpoint, by_model)
    monkeypatch.setattr(logs.STDOUT, "write", written.append)
    context = SimpleNamespace(id="1", model="m", version="1", body_bytes=0, seconds=[0] * 4)
    access_log.write(context, "POST", "/invocations", "p", 200, 0.1)
    access_log.flush()
    record = json.loads(written[0])
    (names,) = record["_aws"]["CloudWatchMetrics"][0]["Dimensions"]
    assert {name: record[name] for name in names} == dimensions
