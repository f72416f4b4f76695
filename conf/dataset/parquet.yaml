# Parquet shards as TFDS reads them, with one column of serialized tf.Examples.
defaults:
  - tfrecord
  - _self_

file_format: parquet
