"""Import TF.js, Keras and TensorFlow models as SavedModels with only standard ops."""
