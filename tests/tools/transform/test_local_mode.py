"""The SageMaker SDK's own Batch Transform, with our server in the place of its container."""

from types import SimpleNamespace
from unittest.mock import Mock

from sagemaker.local import entities, local_session

from tests.support.servers import write


def test_a_job_that_names_no_strategy(batch_server, tmp_path, monkeypatch):
    monkeypatch.setattr(entities, "_SageMakerContainer", Mock())
    for module in (entities, local_session):
        monkeypatch.setattr(module, "get_docker_host", lambda: "127.0.0.1")
    config = {"local": {"serving_port": batch_server.port, "container_root": str(tmp_path)}}
    model = {"PrimaryContainer": {"Image": "image", "ModelDataUrl": "url", "Environment": {}}}
    session = SimpleNamespace(
        config=config,
        sagemaker_client=SimpleNamespace(describe_model=lambda _: model),
        sagemaker_runtime_client=local_session.LocalSagemakerRuntimeClient(config),
    )
    source = {"S3Uri": write(tmp_path / "in/x.csv", "2\n4\n").as_uri()}
    (output := tmp_path / "out").mkdir()
    entities._LocalTransformJob("job", "model", session).start(
        {"DataSource": {"S3DataSource": source}, "ContentType": "text/csv", "SplitType": "Line"},
        {"S3OutputPath": f"file://{output}", "Accept": "text/csv"},
        {"InstanceType": "local"},
    )
    assert (output / "x.csv.out").read_text() == "4.0\n5.0\n"
