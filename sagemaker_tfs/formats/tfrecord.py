"""TFRecord framing: length, its checksum, the data, its checksum."""

import struct
from collections.abc import Iterator

import google_crc32c

from sagemaker_tfs.errors import InvalidInput
from sagemaker_tfs.formats import blobs
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.tensors.signatures import Signature

MEDIA_TYPE = "application/x-tfrecord"
_HEAD = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_RECORDS_AT_ONCE = 4096


def serialized(body: Body) -> Iterator[bytes]:
    for count, record in enumerate(records(body.data)):
        if not count % _RECORDS_AT_ONCE:
            body.meter.check()
        yield record


def decode(body: Body, signature: Signature) -> Inputs:
    return blobs.as_strings(list(serialized(body)), signature, MEDIA_TYPE)


def records(body: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(body):
        where = f"invalid TFRecord at byte {position}"
        start = position + _HEAD.size
        if start > len(body):
            raise InvalidInput(f"{where}: expected a 12-byte header, got {len(body) - position}")
        length, checksum = _HEAD.unpack_from(body, position)
        if checksum != _masked_crc(body[position : position + 8]):
            raise InvalidInput(
                f"{where}: the length's checksum is wrong. Send a lone tf.Example as "
                "application/x-tfexample, and a compressed file with Content-Encoding"
            )
        position = start + length + _CHECKSUM.size
        if position > len(body):
            raise InvalidInput(f"{where}: expected {length + 4} bytes, got {len(body) - start}")
        data = body[start : start + length]
        if _CHECKSUM.unpack_from(body, start + length)[0] != _masked_crc(data):
            raise InvalidInput(f"{where}: the data's checksum is wrong")
        yield data


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
