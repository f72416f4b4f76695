# Write statistics, a schema and a report, without validation.
_target_: spanwise.pipeline.Pipeline
name: profile
source: ${source}
output: ${output}
runner: ${runner}
cache: ${cache}
steps:
  - _target_: spanwise.pipeline.steps.Profile
    options: ${stats}
  - _target_: spanwise.pipeline.steps.SaveStatistics
  - _target_: spanwise.pipeline.steps.WriteReport
    sample_rows: ${sample_rows}
    list_features: true
