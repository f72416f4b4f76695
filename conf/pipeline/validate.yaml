# Validate the data against a baseline or a schema, and write no dataset.
_target_: spanwise.pipeline.Pipeline
name: validate
source: ${source}
output: ${output}
baseline: ${baseline}
runner: ${runner}
cache: ${cache}
steps:
  - _target_: spanwise.pipeline.steps.Quarantine
    checks: ${validation}
  - _target_: spanwise.pipeline.steps.Deduplicate
    columns: ${deduplicate}
  - _target_: spanwise.pipeline.steps.PlanAudit
    enabled: ${audit}
    label: ${label}
  - _target_: spanwise.pipeline.steps.Profile
    options: ${stats}
  - _target_: spanwise.pipeline.steps.Audit
    enabled: ${audit}
    label: ${label}
  - _target_: spanwise.pipeline.steps.Validate
    checks: ${validation}
  - _target_: spanwise.pipeline.steps.SaveStatistics
  - _target_: spanwise.pipeline.steps.WriteReport
    sample_rows: ${sample_rows}
