# Keep the splits that the file paths name, as in train-0.parquet or test/cat/1.png.
_target_: spanwise.split_builder.SourceSplit
