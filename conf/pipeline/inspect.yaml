# @package _global_
# Show the first rows and the row count, and verify files, a dataset or a whole output.
head: 3 # how many rows to show

pipeline:
  _target_: spanwise.pipeline.Pipeline
  name: inspect
  source: ${source}
  runner: ${runner}
  steps:
    - _target_: spanwise.pipeline.steps.Inspect
      head: ${head}
