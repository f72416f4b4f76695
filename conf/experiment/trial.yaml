# @package _global_
# At most 1,000 rows in each split, to try out a trainer. Findings do not stop the run.
dataset:
  max_examples_per_split: 1000
validation:
  fail_on: never
