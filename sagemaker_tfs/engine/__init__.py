"""The embedded engine: tensorflow_model_server's behaviour, on TensorFlow's wheel or OpenVINO."""
