"""The `analyze` driver and its result."""
