"""Uniform access to dense, sparse and ragged tensors."""
