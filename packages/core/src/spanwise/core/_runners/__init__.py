"""Task execution: the `Runner` interface and its thread-based implementations."""
