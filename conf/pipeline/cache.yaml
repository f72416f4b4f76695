# @package _global_
# List the cache, after pruning it if a limit is set.
keep_bytes: null # remove the least recently used entries above this size; 0 clears the cache
keep_days: null # remove entries that have been unused for this many days
head: 10 # how many entries to list

pipeline:
  _target_: spanwise.pipeline.Pipeline
  name: cache
  cache: ${cache}
  steps:
    - _target_: spanwise.pipeline.steps.ManageCache
      keep_bytes: ${keep_bytes}
      keep_days: ${keep_days}
      head: ${head}
