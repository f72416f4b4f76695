"""Interpreters of primitive programs: Arrow batches, single rows and ONNX graphs."""
