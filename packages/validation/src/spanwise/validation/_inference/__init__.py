"""Inference and relaxation of a schema from statistics."""
