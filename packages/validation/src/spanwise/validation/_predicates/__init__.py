"""Vectorized predicates that select invalid rows from Arrow batches."""
