"""Type inference for columns of strings."""
