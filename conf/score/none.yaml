# @package _global_
# Train no model.
score: null
