"""`DatasetMetadata`, under the module name that it has in tf.Transform."""

from spanwise.transform._specs.schema_builder import DatasetMetadata

__all__ = ["DatasetMetadata"]
