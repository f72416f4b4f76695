"""Row sampling, and partitioning of rows into slices."""
