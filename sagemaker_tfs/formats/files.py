"""Files that come whole, as a body, or inside JSON as base64 or a data URL."""

import base64
import binascii
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import blobs, images
from sagemaker_tfs.formats.interface import Body, Inputs
from sagemaker_tfs.formats.options import ModelOptions
from sagemaker_tfs.tensors import dtypes
from sagemaker_tfs.tensors.dtypes import Array
from sagemaker_tfs.tensors.signatures import Signature

MEDIA_TYPE = "application/octet-stream"
# A file in JSON starts so: marked, as a data URL, or as the bare base64 of a PNG or a JPEG.
_MARK = re.compile(rb'"(?:b64"|data:|iVBOR|/9j/|\\/9j)')
_DATA_URL = re.compile(rb"data:[^,]{0,200};base64,")
_BASE64 = re.compile(rb"[A-Za-z0-9+/\s]+=*\s*")
BINARY_TYPES = ("audio/", "video/", "image/", "application/pdf")  # No such body is a text.


def suits(media_type: str, signature: Signature, options: ModelOptions) -> bool:
    """Say whether a body of a type that we cannot read ourselves is a file for this model."""
    if len(signature.inputs) != 1 or signature.traits.features:
        return False
    (spec,) = signature.inputs.values()
    if spec.dtype.kind == "string":
        return bool(signature.traits.decodes) or media_type.startswith(BINARY_TYPES)
    return media_type == MEDIA_TYPE and images.is_image_input(spec, options.image)


def decode(body: Body, signature: Signature) -> Inputs:
    if signature.only_input("a file").dtype.kind != "string":
        return images.decode(body, signature)
    inputs = blobs.as_strings([body.data] if body.data else [], signature, "a file")
    return replace(inputs, form="rows") if inputs.is_one_record else inputs


def may_be_in(json: bytes) -> bool:
    """The search spans only the quotes, so it skips the numbers that are most of a long body."""
    return _MARK.search(json, json.find(b'"'), json.rfind(b'"') + len(b'"data:')) is not None


def read_within(read: Callable[[Signature], Inputs], body: Body, signature: Signature) -> Inputs:
    """`read` fills a signature's inputs. Where pixels are wanted, let it find image files."""
    options = body.options.image
    pixels = {n: s for n, s in signature.inputs.items() if images.takes_pixels(s, options)}
    pixels = {n: s for n, s in pixels.items() if images.is_image_input(s, options)} or pixels
    as_text = {n: replace(s, dtype=dtypes.STRING, shape=(-1,)) for n, s in pixels.items()}
    try:
        inputs = read(
            replace(signature, inputs=signature.inputs | as_text) if pixels else signature
        )
    except InvalidInput:
        if not pixels:
            raise
        return read(signature)  # The pixels came as numbers, and the base64 is something else.
    inputs.arrays = arrays = dict(inputs.arrays)
    for name, array in arrays.items():
        if not (isinstance(array, np.ndarray) and array.dtype == object):
            continue
        if spec := pixels.get(name):
            found = [_decoded(value, is_surely_file=True) for value in array.flat]
            if array.ndim and len(found) != len(array):
                raise InvalidInput(f"input {name!r}: expected one image in each record, got more")
            scale, limits = body.image_scale, body.limits
            prepare = partial(
                images.to_pixels,
                spec=spec,
                scale=scale,
                limits=limits,
                options=options,
                meter=body.meter,
            )
            if images.lacks_batch(spec, options) and inputs.form == "rows":
                arrays[name] = _stacked([prepare([file]) for file in found])
            else:
                arrays[name] = prepare(found)
            inputs.otherwise = None
        elif signature.traits.decodes:
            found = [_decoded(value, is_surely_file=False) for value in array.flat]
            arrays[name] = dtypes.strings(found).reshape(array.shape)
    return inputs


def _stacked(pictures: list[Array]) -> Array:
    if len(shapes := {picture.shape for picture in pictures}) > 1:
        raise InvalidInput(f"expected images of one size, got the shapes {sorted(shapes)}")
    return np.stack(pictures)


def _decoded(value: bytes, is_surely_file: bool) -> bytes:
    """A graph may decode base64 itself, so it gets a bare string as it came."""
    if url := _DATA_URL.match(value):
        text = value[url.end() :]
    elif is_surely_file and _BASE64.fullmatch(value):
        text = value
    else:
        return value
    try:
        return base64.b64decode(b"".join(text.split()), validate=True)
    except binascii.Error:
        raise InvalidInput(f"expected a file in standard base64, got {quoted(value)}") from None
