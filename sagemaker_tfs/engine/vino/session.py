"""One SavedModel in OpenVINO, with a compiled model for each signature."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import openvino as ov
from google.protobuf.message import DecodeError

from sagemaker_tfs import errors
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.vino import Unsupported, checks, conversion
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.dtypes import Array

LIBRARY_VERSION = f"none; OpenVINO {ov.__version__}"
_REMEDY = "Serve this model with another engine, or export it without that"
_LONGEST_TIMEOUT = 86_400.0
_SOURCE_LINES = re.compile(r"(Exception from|Check '.*' failed at) src/\S+")
_NO_MEMORY = re.compile(r"bad_alloc|[Ff]ailed to allocate")
_PROPERTIES = {
    # The default is bfloat16 on CPUs that have it, and float16 on Arm.
    "INFERENCE_PRECISION_HINT": "f32",
    "EXECUTION_MODE_HINT": "ACCURACY",
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_HYPER_THREADING": True,
    "ENABLE_CPU_PINNING": False,  # Every engine would pin its threads to the same cores.
}


@cache
def _core() -> Any:
    core = ov.Core()
    core.set_property({"ENABLE_MMAP": False})  # A loaded version must not change with its files.
    return core


class Session:
    def __init__(self, folder: Path, flags: Flags) -> None:
        meta_graph = _meta_graph(folder, set(flags.saved_model_tags.split(",")))
        threads = flags.tensorflow_intra_op_parallelism or flags.tensorflow_session_parallelism
        properties = _PROPERTIES | {"INFERENCE_NUM_THREADS": threads}
        self.definitions = serving.SignatureDefMap(signature_def=meta_graph.signature_def)
        self._signatures: list[_Signature] = []
        for name in sorted(signatures.from_protos(meta_graph.signature_def)):
            try:
                converted = conversion.convert(_core(), folder, meta_graph, name)
                definition = meta_graph.signature_def[name]
                self._signatures.append(_Signature(definition, converted, properties))
            except (Unsupported, RuntimeError) as error:
                if _NO_MEMORY.search(str(error)):
                    raise _translated(error) from None
                reason = error if isinstance(error, Unsupported) else f"fails: {_cause(error)}"
                raise errors.Unimplemented(
                    f"OpenVINO cannot run signature {name!r}: it {reason}. {_REMEDY}"
                ) from None

    def run(
        self, feeds: Mapping[str, Array], fetches: Sequence[str], timeout: float
    ) -> list[Array]:
        for signature in self._signatures:
            if signature.names.keys() == feeds.keys() and signature.outputs.keys() >= set(fetches):
                return signature.run(feeds, fetches, min(timeout, _LONGEST_TIMEOUT))
        raise errors.InvalidInput("no signature has these inputs and outputs")


class _Signature:
    """Calls take turns, since each uses all the threads, and the request holds their tensors."""

    def __init__(
        self,
        definition: tf.SignatureDef,
        converted: conversion.Converted,
        properties: dict[str, Any],
    ) -> None:
        self.names = {info.name: name for name, info in definition.inputs.items()}
        self._model, self._inputs, self.outputs, self._problems = converted
        self._properties = properties
        self._verdicts = len(self._model.outputs) - 1
        self._request = self._compile()
        self._turn = threading.Lock()

    def run(
        self, feeds: Mapping[str, Array], fetches: Sequence[str], timeout: float
    ) -> list[Array]:
        deadline = monotonic() + timeout
        for tensor, array in feeds.items():
            _check_values(self.names[tensor], array)
        if timeout <= 0 or not self._turn.acquire(timeout=timeout):
            raise errors.DeadlineExceeded("the deadline passed before the graph ran")
        try:
            self._request = self._request or self._compile()
            for tensor, index in self._inputs.items():
                array = np.require(feeds[tensor], requirements=("C", "A", "W"))
                self._request.set_input_tensor(index, ov.Tensor(array))
            self._infer(deadline)
            if self._problems and not (verdicts := self._output(self._verdicts)).all():
                raise errors.InvalidInput(self._problems[verdicts.argmin()])
            return [self._output(self.outputs[tensor]) for tensor in fetches]
        except RuntimeError as error:
            raise _translated(error) from None
        finally:
            self._turn.release()

    def _compile(self) -> Any:
        return _core().compile_model(self._model, "CPU", self._properties).create_infer_request()

    def _infer(self, deadline: float) -> None:
        # A run that stops halfway leaves its shapes in the compiled model, where later runs would
        # use them. So no run is cancelled, and the model is compiled again after one that fails.
        request, self._request = self._request, None
        request.infer(share_outputs=True)
        self._request = request
        if monotonic() > deadline:
            raise errors.DeadlineExceeded("the deadline passed while the graph ran")

    def _output(self, index: int) -> Array:
        return np.array(self._request.get_output_tensor(index).data)  # The next call overwrites it.


def _check_values(name: str, array: Array) -> None:
    if not array.size:
        problem = "no values, on which OpenVINO's ops differ from TensorFlow's"
    elif array.dtype.kind == "f" and not np.isfinite(array).all():
        problem = "a NaN or an infinity, which OpenVINO may turn into an ordinary number"
    elif (
        array.dtype.kind in "iu"
        and max(-int(array.min()), int(array.max())) > checks.LARGEST_INTEGER
    ):
        problem = checks.TOO_LARGE
    else:
        return
    raise errors.InvalidInput(f"input {name!r} has {problem}; such input needs another engine")


def _meta_graph(folder: Path, tags: set[str]) -> tf.MetaGraphDef:
    try:
        saved = tf.SavedModel.FromString((folder / MODEL_FILE).read_bytes())
    except (OSError, DecodeError) as error:
        raise errors.from_code("DATA_LOSS", f"cannot load {folder}: {error}") from None
    for meta_graph in saved.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == tags:
            return meta_graph
    raise errors.NotFound(f"{folder} has no graph with the tags {errors.listed(tags)}")


def _cause(error: Exception) -> str:
    return " ".join(_SOURCE_LINES.sub("", str(error)).split())


def _translated(error: Exception) -> errors.ServingError:
    """OpenVINO's errors have no codes. A graph that compiled fails on its input, or for memory."""
    if _NO_MEMORY.search(str(error)):
        return errors.from_code("RESOURCE_EXHAUSTED", f"Out of memory: {_cause(error)}")
    return errors.InvalidInput(_cause(error))
