"""Our protocol messages, in a private descriptor pool.

TensorFlow and tritonclient register the same names in protobuf's default pool, where a second
definition is an error. `make protos` rebuilds descriptors.binpb and the .pyi files.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

POOL = descriptor_pool.DescriptorPool()
_compiled = files(__name__).joinpath("descriptors.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_compiled).file:
    POOL.Add(_file)


def definitions(module_name: str) -> dict[str, Any]:
    """Return what a generated module for the .proto file of this name would define."""
    file = POOL.FindFileByName(module_name.replace(".", "/") + ".proto")
    found: dict[str, Any] = {"DESCRIPTOR": file}
    for name, enum in file.enum_types_by_name.items():
        found[name] = EnumTypeWrapper(enum)
        found.update((value.name, value.number) for value in enum.values)
    for name, message in file.message_types_by_name.items():
        found[name] = message_factory.GetMessageClass(message)
    return found
