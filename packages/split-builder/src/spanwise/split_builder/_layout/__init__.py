"""Inference of the dtype and shape with which each column is stored."""
