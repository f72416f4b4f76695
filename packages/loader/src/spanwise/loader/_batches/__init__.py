"""Conversion of Arrow rows to the batches that a training loop receives."""
