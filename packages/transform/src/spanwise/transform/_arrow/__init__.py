"""Conversion of Arrow data to host tensors, and inference of input specs from it."""
