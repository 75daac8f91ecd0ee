"""Apply --outputs, --rename, --signature-name and --method to a SavedModel on disk."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.formats import tfrecord
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.models.saved_model import WARMUP_FILE
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE, METHOD_PREFIX
from sagemaker_tfs.tools.convert.options import Options, new_names


def apply(folder: Path, options: Options) -> None:
    if options == Options():
        return
    model = saved_model_pb2.SavedModel.FromString((folder / MODEL_FILE).read_bytes())
    for graph in model.meta_graphs:
        if "serve" not in graph.meta_info_def.tags:
            continue
        old_name = _choose(graph.signature_def, options.signature_name)
        new_name = options.signature_name or old_name
        signature = graph.signature_def[old_name]
        if unknown := set(options.outputs) - set(signature.outputs):
            raise SetupError(
                f"--outputs: expected any of {listed(signature.outputs)}, got {listed(unknown)}"
            )
        inputs, outputs = new_names(
            options.renames, signature.inputs, options.outputs or signature.outputs
        )
        for entries, names in (
            (signature.inputs, inputs),
            (signature.defaults, inputs),
            (signature.outputs, outputs),
        ):
            _rekey(entries, names)
        if options.method:
            signature.method_name = METHOD_PREFIX + options.method
        _rekey(
            graph.signature_def, {name: name for name in graph.signature_def} | {old_name: new_name}
        )
        if (folder / WARMUP_FILE).exists():  # a stale name there would fail the load
            _edit_warmup(folder / WARMUP_FILE, old_name, new_name, inputs, outputs)
    (folder / MODEL_FILE).write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # it describes the old file


def _choose(signatures: Any, asked: str | None) -> str:
    names: list[str] = [name for name in signatures if not name.startswith("__saved_model_")]
    for candidate in (asked, DEFAULT_SIGNATURE):
        if candidate and candidate in names:
            return candidate
    if len(names) != 1:
        raise SetupError(f"choose one of the signatures {listed(names)} with --signature-name")
    return names[0]


def _rekey(entries: Any, names: dict[str, str]) -> None:
    """Rename a protobuf map's keys all at once, and drop those that `names` lacks."""
    kept = {names[key]: value.SerializeToString() for key, value in entries.items() if key in names}
    entries.clear()
    for key, value in kept.items():
        entries[key].ParseFromString(value)


def _edit_warmup(
    path: Path, old_name: str, new_name: str, inputs: dict[str, str], outputs: dict[str, str]
) -> None:
    entries = [
        serving.PredictionLog.FromString(data) for data in tfrecord.records(path.read_bytes())
    ]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for entry in entries:
            request: Any = (
                getattr(entry, kind).request if (kind := entry.WhichOneof("log_type")) else None
            )
            for task in getattr(request, "tasks", [request] if request else []):
                if (task.model_spec.signature_name or DEFAULT_SIGNATURE) != old_name:
                    continue
                task.model_spec.signature_name = new_name
                if kind == "predict_log":
                    _rekey(task.inputs, inputs)
                    task.output_filter[:] = [
                        outputs[key] for key in task.output_filter if key in outputs
                    ]
            writer.write(entry.SerializeToString())
