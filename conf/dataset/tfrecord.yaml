# TFRecord shards, in a directory that TensorFlow Datasets (TFDS) also loads.
_target_: spanwise.split_builder.DatasetOptions
name: dataset # the prefix of each shard's file name
version: 1.0.0 # the version that TFDS shows
file_format: tfrecord # set by the choice of `dataset=`
num_shards: null # the shard count of each split; null gives shards of 64 MiB to 1 GiB
shard_bytes: null # the maximum average shard size before compression, instead of `num_shards`
compression: null # for TFRecord, gzip or zlib, which TFDS cannot read; for Parquet, gzip, snappy or zstd; for ArrayRecord, brotli, snappy or zstd
max_examples_per_split: null # keep only the first rows of each split
disable_shuffling: false # keep the row order of the source
incremental: false # write only the spans that are new or changed
seed: 0 # the seed of the shuffle
float64: ${float64}
memory_bytes: 268435456 # the shuffle's memory budget; the excess goes to `runner.scratch`
