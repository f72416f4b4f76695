# Parquet shards with ordinary columns and snappy compression, for pandas, Polars and DuckDB.
defaults:
  - tfrecord
  - _self_

file_format: columnar
compression: snappy # or gzip, zstd or none
