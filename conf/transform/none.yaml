# @package _global_
# Write only the raw columns.
transform: null
