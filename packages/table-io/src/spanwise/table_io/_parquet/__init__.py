"""The Parquet format."""
