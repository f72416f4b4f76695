# Compute statistics, validate, split, fit any transform, and write the dataset.
_target_: spanwise.pipeline.Pipeline
name: prepare
source: ${source}
output: ${output}
baseline: ${baseline}
keep_versions: ${keep_versions}
runner: ${runner}
cache: ${cache}
steps:
  - _target_: spanwise.pipeline.steps.Quarantine
    checks: ${validation}
  - _target_: spanwise.pipeline.steps.Deduplicate
    columns: ${deduplicate}
  - _target_: spanwise.pipeline.steps.Split
    rule: ${split}
  - _target_: spanwise.pipeline.steps.PlanAudit
    enabled: ${audit}
    label: ${label}
  - _target_: spanwise.pipeline.steps.Profile
    options: ${stats}
  - _target_: spanwise.pipeline.steps.PlanLayout
    float64: ${float64}
  - _target_: spanwise.pipeline.steps.Audit
    enabled: ${audit}
    label: ${label}
  - _target_: spanwise.pipeline.steps.Validate
    checks: ${validation}
  - ${transform}
  - _target_: spanwise.pipeline.steps.WriteDataset
    options: ${dataset}
  - ${score}
  - _target_: spanwise.pipeline.steps.SaveStatistics
  - _target_: spanwise.pipeline.steps.WriteReport
    sample_rows: ${sample_rows}
