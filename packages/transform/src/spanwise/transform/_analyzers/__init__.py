"""Functions that reduce the whole dataset to constants."""
