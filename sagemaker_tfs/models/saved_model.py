"""Read what we need from a SavedModel without TensorFlow."""

import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import (
    broadcasting,
    example_features,
    graphs,
    independence,
    mending,
    ragged_inputs,
)
from sagemaker_tfs.models.discovery import EXPORT_FOLDERS, MODEL_FILE, walk
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.tensors.traits import Traits

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_CHECKPOINT = "variables/variables.index"
_VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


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
    path = folder / MODEL_FILE
    try:
        saved = tf.SavedModel.FromString(path.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise SetupError(f"cannot parse {path}: it is truncated or corrupt") from None
    if not (candidates := saved.meta_graphs):
        raise SetupError(f"cannot parse {path}: it holds no graph")
    graph = next((g for g in candidates if g.meta_info_def.tags == ["serve"]), candidates[0])
    has_variables = any(node.op in _VARIABLE_OPS for node in graph.graph_def.node)
    # TF Serving would load this without a word, and then fail every request.
    if has_variables and graph.HasField("saver_def") and not (folder / _CHECKPOINT).exists():
        raise SetupError(f"the model in {folder} is incomplete: {_CHECKPOINT} is missing")
    return _contents(graph, (folder / WARMUP_FILE).exists()), saved


def _contents(meta_graph: tf.MetaGraphDef, has_warmup: bool) -> Contents:
    graph = graphs.Graph(meta_graph.graph_def)
    mends, traits, stateful = [], {}, set()
    for name in signatures.from_protos(meta_graph.signature_def):
        definition = meta_graph.signature_def[name]
        parts: dict[tuple[str, str], dict[str, tuple[str, ...]]] = defaultdict(dict)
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
        inputs = parts["ragged", "input"] or ragged_inputs.find(
            graph, meta_graph.object_graph_def, definition
        )
        traits[name] = Traits(
            {tensor: names for tensor, names in inputs.items() if len(names) > 1},
            parts["ragged", "output"],
            parts["sparse", "output"],
            example_features.read(reached) if takes_one_string else {},
            graphs.sizes_vary(reached) or any(map(_may_be_size, definition.inputs.values())),
            {tensor: names[0] for tensor, names in inputs.items() if len(names) == 1},
            broadcasting.read(graph, definition, signature, reached),
            independence.obstacle(graph, definition),
        )
    if count := mending.join_twin_variables(graph, meta_graph):
        mends.append(
            f"{count} variables that nothing filled now read their saved values. Keras 3 models "
            "need this when saved with tf.saved_model.save, and not when saved with model.export"
        )
    found = signatures.from_protos(meta_graph.signature_def, traits)
    return Contents(found, frozenset(stateful), has_warmup, tuple(mends))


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
