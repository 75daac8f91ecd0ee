"""One SavedModel in a TensorFlow session."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from sagemaker_tfs import errors
from sagemaker_tfs.engine import missing_ops, xla
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors.dtypes import Array

LIBRARY_VERSION: str = tf.__version__
_LONGEST_TIMEOUT = 86_400.0
tf.get_logger().setLevel("ERROR")


class Session:
    """A TF1 session loads TF1 and TF2 exports alike, and is what TF Serving runs."""

    def __init__(self, folder: Path, flags: Flags) -> None:
        if (folder / "export.meta").exists() and not (folder / "saved_model.pb").exists():
            raise errors.Unimplemented("SessionBundle has been deprecated and removed")
        intra, inter = flags.tensorflow_intra_op_parallelism, flags.tensorflow_inter_op_parallelism
        if not intra and not inter:
            intra = inter = flags.tensorflow_session_parallelism
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=intra, inter_op_parallelism_threads=inter
        )
        config.gpu_options.per_process_gpu_memory_fraction = flags.per_process_gpu_memory_fraction
        self._graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=self._graph, config=config)
        self._tensors: dict[str, Any] = {}
        try:
            with self._graph.as_default():
                tags = flags.saved_model_tags.split(",")
                loader = SavedModelLoader(str(folder))
                meta_graph = loader.get_meta_graph_def_from_tags(tags)
                self._blocked = missing_ops.set_aside(meta_graph)
                may_compile = flags.xla_cpu_compilation_enabled
                self._need_xla = set() if may_compile else xla.compiled_outputs(meta_graph)
                meta_graph = loader.load(self._session, tags)
            self._session._extend_graph()
        except tf.errors.OpError as error:
            raise _translated(error) from None
        except errors.ServingError:
            raise
        except Exception as error:
            raise errors.from_code("DATA_LOSS", f"cannot load {folder}: {error}") from None
        self.definitions = serving.SignatureDefMap()
        for name, definition in meta_graph.signature_def.items():
            self.definitions.signature_def[name].ParseFromString(definition.SerializeToString())

    def run(
        self, feeds: Mapping[str, Array], fetches: Sequence[str], timeout: float
    ) -> list[Array]:
        if timeout <= 0:
            raise errors.DeadlineExceeded("the deadline passed before the graph ran")
        for name in self._blocked.keys() & fetches:
            raise missing_ops.not_registered(self._blocked[name])
        if not self._need_xla.isdisjoint(fetches):
            raise errors.Unimplemented(xla.DISABLED)
        options = None
        if timeout < _LONGEST_TIMEOUT:
            proto = tf.compat.v1.RunOptions(timeout_in_ms=max(int(timeout * 1000), 1))
            options = pywrap_tf_session.TF_NewBufferFromString(proto.SerializeToString())
        try:
            # Session.run would check the declared shapes, which TF Serving does not.
            results = self._session._call_tf_sessionrun(
                options,
                {
                    self._tensor(name): np.require(array, requirements=("C", "A"))
                    for name, array in feeds.items()
                },
                [self._tensor(name) for name in fetches],
                [],
                None,
            )
        except tf.errors.OpError as error:
            raise _translated(error) from None
        except UnicodeDecodeError as error:  # the graph's complaint quotes a binary input
            raise errors.InvalidInput(error.object.decode(errors="backslashreplace")) from None
        finally:
            if options:
                pywrap_tf_session.TF_DeleteBuffer(options)
        return [np.array(r, object) if isinstance(r, bytes) else np.asarray(r) for r in results]

    def _tensor(self, name: str) -> Any:
        if name not in self._tensors:
            try:
                full_name = name if ":" in name else f"{name}:0"
                self._tensors[name] = self._graph.get_tensor_by_name(full_name)._as_tf_output()
            except (KeyError, ValueError):
                raise errors.InvalidInput(f"tensor {name!r} was not found in the graph") from None
        return self._tensors[name]


def _translated(error: Any) -> errors.ServingError:
    # Python appends the stack that built the graph, which says nothing about the request.
    message = error.message.partition("Original stack trace")[0].strip()
    return errors.from_code(serving.Code.Name(error.error_code), message)
