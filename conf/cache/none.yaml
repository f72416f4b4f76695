# @package _global_
# Compute everything on each run.
cache: null
