# Write all rows to one file. The suffix of `output` names the format: .tfrecord, .tfrecord.gz,
# .tfrecord.zlib, .parquet, .arrow, .csv, .csv.gz, .jsonl or .jsonl.gz.
_target_: spanwise.pipeline.Pipeline
name: convert
source: ${source}
runner: ${runner}
steps:
  - _target_: spanwise.pipeline.steps.Convert
    output: ${output}
    float64: ${float64} # here also round, which accepts any loss
