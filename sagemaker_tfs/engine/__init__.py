"""The embedded engine: tensorflow_model_server's behaviour, on the TensorFlow wheel."""
