"""Read what we need from a SavedModel without TensorFlow."""

import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import (
    broadcasting,
    example_features,
    graphs,
    independence,
    loading,
    mending,
    ragged_inputs,
)
from sagemaker_tfs.models.discovery import EXPORT_FOLDERS, MODEL_FILE, walk
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.tensors.traits import Broadcasting, Sparse, Traits

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_CHECKPOINT = "variables/variables.index"


@dataclass(frozen=True)
class Contents:
    signatures: dict[str, Signature]
    stateful: frozenset[str]  # the signatures that change the model when they run
    has_warmup: bool
    mends: tuple[str, ...] = ()  # what had to be changed, in the user's terms


class FileStamp(NamedTuple):
    path: Path
    size: int
    inode: int
    modified: int
    changed: int  # Unlike the time above, no copy can preserve this one.


Fingerprint = tuple[FileStamp, ...]


def read(folder: Path) -> Contents:
    return read_and_mend(folder)[0]


def read_and_mend(folder: Path) -> tuple[Contents, tf.SavedModel]:
    """Describe the model as it is served. If it has `mends`, engines need the returned graph."""
    saved, graph, mends = read_loadable(folder)
    return _contents(graph, (folder / WARMUP_FILE).exists(), mends), saved


def read_loadable(folder: Path) -> tuple[tf.SavedModel, tf.MetaGraphDef, list[str]]:
    """Mend only what loading needs. Return the model, the graph to serve, and the mends."""
    path = folder / MODEL_FILE
    try:
        saved = tf.SavedModel.FromString(path.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise SetupError(
            f"cannot parse {path}: it is truncated or corrupt; copy it again"
        ) from None
    if not saved.meta_graphs:
        raise SetupError(f"cannot parse {path}: it holds no graph")
    has_checkpoint = (folder / _CHECKPOINT).exists()
    try:
        graph, mends = loading.mend(saved, has_checkpoint)
    except SetupError as error:
        raise SetupError(f"cannot serve the model in {folder}: {error}") from None
    has_variables = any(node.op in loading.VARIABLE_OPS for node in graph.graph_def.node)
    # TF Serving would load this without a word, and then fail every request.
    if has_variables and graph.HasField("saver_def") and not has_checkpoint:
        raise SetupError(f"the model in {folder} is incomplete: {_CHECKPOINT} is missing")
    return saved, graph, mends


def _contents(meta_graph: tf.MetaGraphDef, has_warmup: bool, mends: list[str]) -> Contents:
    graph = graphs.Graph(meta_graph.graph_def)
    traits, stateful = {}, set()
    for name in signatures.from_protos(meta_graph.signature_def):
        definition = meta_graph.signature_def[name]
        parts: dict[tuple[str, str], dict[str, tuple[str, ...]]] = defaultdict(dict)
        listed_shapes = {key: _dense_shape(info) for key, info in definition.inputs.items()}
        for side, kind, tensor, names in mending.list_parts(definition):
            parts[kind, side][tensor] = names
            mends.append(
                f"the {kind} {side} {tensor!r} of signature {name!r} is listed as its parts: "
                + ", ".join(map(repr, names))
            )
        reached = graph.reached_by(definition)
        (signature,) = signatures.from_protos({name: definition}).values()
        if graphs.changes_state(reached):
            stateful.add(name)
        takes_one_string = [info.dtype for info in definition.inputs.values()] == [tf.DT_STRING]
        inputs = ragged_inputs.Found(
            parts["ragged", "input"],
            {
                key: Sparse(names, listed_shapes[key])
                for key, names in parts["sparse", "input"].items()
            },
        )
        if not (inputs.ragged or inputs.sparse):
            inputs = ragged_inputs.find(graph, meta_graph.object_graph_def, definition)
        traits[name] = Traits(
            inputs.ragged,
            parts["ragged", "output"],
            parts["sparse", "output"],
            example_features.read(reached) if takes_one_string else {},
            graphs.sizes_vary(reached) or any(map(_may_be_size, definition.inputs.values())),
            inputs.renamed,
            _by_both_names(
                broadcasting.read(graph, definition, signature, reached), inputs.renamed
            ),
            graphs.decodes(reached),
            independence.obstacle(graph, definition),
            sparse_inputs=inputs.sparse,
        )
    if count := mending.join_twin_variables(graph, meta_graph):
        mends.append(
            f"{count} variables that nothing filled now read their saved values. Keras 3 models "
            "need this when saved with tf.saved_model.save, and not when saved with model.export"
        )
    found = signatures.from_protos(meta_graph.signature_def, traits)
    return Contents(found, frozenset(stateful), has_warmup, tuple(mends))


def _dense_shape(info: tf.TensorInfo) -> tuple[int, ...] | None:
    if info.HasField("composite_tensor"):
        return ragged_inputs.dense_shape(info.composite_tensor.type_spec)
    return signatures.shape_of(info.tensor_shape) or None


def _by_both_names(found: Broadcasting, renamed: dict[str, str]) -> Broadcasting:
    def both(names: frozenset[str]) -> frozenset[str]:
        return names | {own for own, exported in renamed.items() if exported in names}

    return replace(
        found, scalars=both(found.scalars), spread=both(found.spread), doubtful=both(found.doubtful)
    )


def _may_be_size(info: tf.TensorInfo) -> bool:
    return info.dtype in (tf.DT_INT32, tf.DT_INT64) and not info.tensor_shape.dim


def fingerprint(*paths: Path) -> Fingerprint:
    """Stamp these files, and those in these folders. Any write or replacement changes a stamp."""
    found = []
    for path in paths:
        for file in [path, *(file for _, _, files in walk(path) for file in files)]:
            with suppress(OSError):  # The file is not there, or has just been removed.
                if stat.S_ISREG((info := file.stat()).st_mode):
                    found.append(
                        FileStamp(
                            file, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns
                        )
                    )
    return tuple(found)


def export_fingerprint(folder: Path) -> Fingerprint:
    """Stamp the files that an engine reads."""
    return fingerprint(*(folder / name for name in (MODEL_FILE, *EXPORT_FOLDERS)))
