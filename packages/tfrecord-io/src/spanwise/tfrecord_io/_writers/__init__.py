"""Encoding of Arrow batches as Examples, and writing of tables."""
