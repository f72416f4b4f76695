# @package _global_
# With -m, splits the same data with three seeds.
hydra:
  sweeper:
    params:
      split.seed: 1,2,3
