"""Decoding of serialized Examples to Arrow batches, and schema inference."""
