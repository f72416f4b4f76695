"""Random access to the rows of datasets and plain files."""
