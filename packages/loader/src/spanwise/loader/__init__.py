"""Shuffled, resumable batches for a training loop."""

from spanwise.loader._loader import BatchLoader
from spanwise.loader._source import RandomAccessSource

__all__ = ["BatchLoader", "RandomAccessSource"]
