"""Execution of a fitted graph on record batches and on tensors."""
