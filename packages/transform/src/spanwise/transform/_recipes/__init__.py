"""The TensorFlow back end of `spanwise.preprocess`."""
