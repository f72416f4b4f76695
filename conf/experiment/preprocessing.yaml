# @package _global_
# With -m, ranks four recipes for the flights table by a linear model's score.
defaults:
  - override /transform: recipe
  - override /score: linear

label: arr_delay
transform:
  columns:
    distance: [z_score]
    dep_delay: [z_score]
    carrier: [vocabulary, one_hot]
sweep:
  metric: r2
hydra:
  sweeper:
    params:
      transform.columns.dep_delay: "[z_score],[{bucketize:10},one_hot]"
      transform.columns.carrier: "[vocabulary,one_hot],[target_encode]"
