"""The feature model: paths, types, and access to the values in Arrow arrays."""
