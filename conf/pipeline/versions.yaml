# List the versions of the output at `source.path`.
_target_: spanwise.pipeline.Pipeline
name: versions
source: ${source}
steps:
  - _target_: spanwise.pipeline.steps.ListVersions
