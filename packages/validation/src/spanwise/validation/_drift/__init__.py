"""Comparison of a dataset's statistics with those of a baseline."""
