"""Vectorized encoding of a profile as the statistics proto."""
