# @package _global_
# An unattended run. Sets `source.window=30`, `dataset.incremental=true` and
# `validation.quarantine=true`.
source:
  window: 30
dataset:
  incremental: true
validation:
  quarantine: true
