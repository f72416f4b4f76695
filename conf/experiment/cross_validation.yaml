# @package _global_
# Five folds, each in one shard. Train on `fold0+fold1+fold2+fold3`, test on `fold4`, and so on.
defaults:
  - override /split: kfold

dataset:
  num_shards: 1
