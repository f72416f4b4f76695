# Runs the jobs of a sweep in parallel. hydra/launcher=basic runs them one after another.
defaults:
  - joblib
  - _self_

n_jobs: 2 # each uses all cores, and up to 1 GiB
