"""Train the example classifier and export it: python export.py OUTPUT_DIR.

The data is Fisher's iris measurements (R. A. Fisher, 1936; collected by Edgar Anderson), as
shipped with scikit-learn. Run this with tensorflow 2.19, the oldest TF Serving it must load on.
"""

import sys

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split


class Classifier(tf.Module):
    """Softmax regression on standardised measurements."""

    def __init__(self, training: np.ndarray, species: list[str]) -> None:
        self.mean, self.scale = tf.constant(training.mean(0)), tf.constant(training.std(0))
        self.species = tf.constant(species)
        self.weights = tf.Variable(tf.zeros([4, 3]))
        self.bias = tf.Variable(tf.zeros([3]))

    def logits(self, measurements: tf.Tensor) -> tf.Tensor:
        return (measurements - self.mean) / self.scale @ self.weights + self.bias

    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32, "measurements")])
    def serve(self, measurements: tf.Tensor) -> dict[str, tf.Tensor]:
        measurements = tf.ensure_shape(measurements, [None, 4])
        probabilities = tf.nn.softmax(self.logits(measurements))
        species = tf.gather(self.species, tf.argmax(probabilities, axis=1))
        return {"species": species, "probabilities": probabilities}

    def parse(self, examples: tf.Tensor) -> tf.Tensor:
        features = {"measurements": tf.io.FixedLenFeature([4], tf.float32)}
        return tf.io.parse_example(examples, features)["measurements"]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "inputs")])
    def classify(self, inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = tf.nn.softmax(self.logits(self.parse(inputs)))
        return {"classes": tf.broadcast_to(self.species, tf.shape(scores)), "scores": scores}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "inputs")])
    def confidence(self, inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"outputs": tf.reduce_max(self.classify(inputs)["scores"], axis=1)}


def main(output: str) -> None:
    iris = load_iris()
    training, held_out, labels, held_out_labels = train_test_split(
        iris.data.astype(np.float32),
        iris.target,
        test_size=30,
        stratify=iris.target,
        random_state=0,
    )
    model = Classifier(training, list(iris.target_names))
    for _ in range(500):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model.logits(training))
            loss = tf.reduce_mean(losses)
        gradients = tape.gradient(loss, model.variables)
        for variable, gradient in zip(model.variables, gradients, strict=True):
            variable.assign_sub(0.5 * gradient)
    correct = np.sum(np.argmax(model.logits(held_out), axis=1) == held_out_labels)
    print(f"{correct} of {len(held_out)} held-out flowers are classified correctly")
    signatures = {
        "serving_default": model.serve,
        "classify": model.classify,
        "confidence": model.confidence,
    }
    tf.saved_model.save(model, output, signatures)


if __name__ == "__main__":
    main(sys.argv[1])
