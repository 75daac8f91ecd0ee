"""Build small graphs in TensorFlow, ask the prover about them, and check its word by running."""

import numpy as np
import tensorflow as tf

from sagemaker_tfs.models.graphs import Graph
from sagemaker_tfs.models.independence import obstacle
from sagemaker_tfs.protos import tensorflow as protos

v1 = tf.compat.v1


def signature_of(inputs, output):
    def info(tensor):
        shape = protos.TensorShapeProto.FromString(tensor.shape.as_proto().SerializeToString())
        return protos.TensorInfo(name=tensor.name, tensor_shape=shape)

    named = {f"x{position}": info(tensor) for position, tensor in enumerate(inputs)}
    return protos.SignatureDef(inputs=named, outputs={"y": info(output)})


def definition_of(graph):
    return protos.GraphDef.FromString(graph.as_graph_def(add_shapes=True).SerializeToString())


def verdict(inputs, output):
    return obstacle(Graph(definition_of(output.graph)), signature_of(inputs, output))


def session(graph):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def assert_same_in_parts(run, arrays, merged):
    """Compare a batch's answer with those of its first row and of the others."""
    assert len(merged) == len(arrays[0])
    for part in (slice(0, 1), slice(1, None)):
        alone = run([array[part] for array in arrays])
        np.testing.assert_allclose(alone, merged[part], rtol=1e-4, atol=1e-4, strict=True)
