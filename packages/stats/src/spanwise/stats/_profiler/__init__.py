"""The standard statistics of every column: their accumulator, and its column traversal."""
