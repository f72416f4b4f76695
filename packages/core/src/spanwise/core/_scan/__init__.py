"""The scan engine: one pass over a source for any number of accumulators."""
