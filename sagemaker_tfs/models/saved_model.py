"""Read what we need from a SavedModel without TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import graphs
from sagemaker_tfs.models.discovery import MODEL_FILE
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.tensors.signatures import Signature

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_CHECKPOINT = "variables/variables.index"
_VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


@dataclass(frozen=True)
class Contents:
    signatures: dict[str, Signature]
    stateful: frozenset[str]  # the signatures that change the model when they run
    features: dict[str, graphs.Features]  # by signature, for those that parse tf.Example
    has_warmup: bool


def read(folder: Path) -> Contents:
    path = folder / MODEL_FILE
    try:
        candidates = tf.SavedModel.FromString(path.read_bytes()).meta_graphs
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise SetupError(f"cannot parse {path}: it is truncated or corrupt") from None
    if not candidates:
        raise SetupError(f"cannot parse {path}: it holds no graph")
    graph = next((g for g in candidates if g.meta_info_def.tags == ["serve"]), candidates[0])
    has_variables = any(node.op in _VARIABLE_OPS for node in graph.graph_def.node)
    # TF Serving would load this without a word, and then fail every request.
    if has_variables and graph.HasField("saver_def") and not (folder / _CHECKPOINT).exists():
        raise SetupError(f"the model in {folder} is incomplete: {_CHECKPOINT} is missing")
    found = signatures.from_protos(graph.signature_def)
    reached = {
        name: graphs.reached_by(graph.graph_def, graph.signature_def[name]) for name in found
    }
    stateful = frozenset(name for name, nodes in reached.items() if graphs.changes_state(nodes))
    features = {
        name: f for name, nodes in reached.items() if (f := graphs.required_features(nodes))
    }
    return Contents(found, stateful, features, (folder / WARMUP_FILE).exists())


def fingerprint(folder: Path) -> list[tuple[Path, int, int]]:
    """List every file with its size and time, to notice a copy that is still going on."""
    stats = ((path, path.stat()) for path in sorted(folder.rglob("*")) if path.is_file())
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]
