"""Data types, signatures, and arrays to and from TensorProto."""
