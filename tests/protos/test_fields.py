import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from tensorflow_serving.apis import model_service_pb2, prediction_log_pb2, prediction_service_pb2
from tritonclient.grpc import service_pb2

from sagemaker_tfs.protos import kserve, serving, tensorflow
from tests.support.protos import compile_protos
from tests.support.servers import ROOT

OFFICIAL = (model_service_pb2, prediction_log_pb2, prediction_service_pb2, service_pb2)
UNPUBLISHED = {"tensorflow.serving.BatchingParameters"}  # the engine tests check it by use


def with_nested(messages):
    for message in messages:
        yield message
        yield from with_nested(message.nested_types)


MESSAGES = [
    message
    for module in (tensorflow, serving, kserve)
    for message in with_nested(module.DESCRIPTOR.message_types_by_name.values())
    if message.full_name not in UNPUBLISHED
]


@pytest.mark.parametrize("ours", MESSAGES, ids=lambda message: message.full_name)
def test_fields_match_the_official_ones(ours):
    def facts(field):
        kind = field.message_type and field.message_type.full_name
        return field.number, field.type, field.is_repeated, field.has_presence, kind

    theirs = descriptor_pool.Default().FindMessageTypeByName(ours.full_name)
    for field in ours.fields:
        official = theirs.fields_by_name[field.name]
        expected = facts(official)
        if field.name == "examples":  # left serialized, which is the same on the wire
            assert official.message_type.full_name == "tensorflow.Example"
            expected = official.number, field.TYPE_BYTES, True, False, None
        assert facts(field) == expected
        for value in field.enum_type.values if field.enum_type else ():
            assert official.enum_type.values_by_name[value.name].number == value.number


def test_services_match_the_official_ones():
    def facts(method):
        types = method.input_type.full_name, method.output_type.full_name
        return types, method.client_streaming, method.server_streaming

    for module in (serving, kserve):
        for ours in module.DESCRIPTOR.services_by_name.values():
            theirs = descriptor_pool.Default().FindServiceByName(ours.full_name)
            for method in ours.methods:
                assert facts(method) == facts(theirs.methods_by_name[method.name])


def test_generated_files_are_current(tmp_path):
    compile_protos(tmp_path)
    for path in tmp_path.iterdir():
        committed = (ROOT / "sagemaker_tfs/protos" / path.name).read_bytes()
        parse = descriptor_pb2.FileDescriptorSet.FromString if path.suffix == ".binpb" else bytes
        assert parse(path.read_bytes()) == parse(committed), "run make protos"
