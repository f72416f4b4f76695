defaults:
  - _self_
  - source: auto
  - split: hash
  - dataset: tfrecord
  - stats: default
  - validation: default
  - transform: none
  - score: none
  - cache: default
  - runner: local
  - pipeline: prepare
  - experiment: null
  - override hydra/help: spanwise
  - override hydra/launcher: parallel

output: out # the directory or URL to write to
keep_versions: 2 # how many versions of the output to retain, including the current one
baseline: auto # the run to compare with: auto for the previous one in `output`, a directory, or none
float64: auto # what TensorFlow reads for a float64 column: auto is float32 if that is precise enough, and exact is float64 bytes. Spanwise reads exact values either way
label: null # the column that the model predicts
audit: true # check for label leakage, overlap between splits and data quality problems
deduplicate: false # remove repeated rows: true compares whole rows, `[a, b]` those columns, and `{exclude: [id]}` all others
sample_rows: 10 # how many rows of the newest span report.html shows
sweep:
  metric: null # with -m, the metric that selects the best job
  goal: max # max or min

hydra:
  job:
    name: spanwise
