"""The counterpart of `tensorflow_transform.tf_metadata`."""

from spanwise.transform.tf_metadata import dataset_metadata, metadata_io, schema_utils

__all__ = ["dataset_metadata", "metadata_io", "schema_utils"]
