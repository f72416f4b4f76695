# Errors stop the run, and warnings such as drift do not.
_target_: spanwise.pipeline.steps.Checks
schema: null # a schema file to validate against, instead of the baseline's
fail_on: error # the lowest severity that stops the run: error, warning or never
accept: false # publish despite findings, and relax the schema to fit this data
skip_failed_spans: false # omit the spans that fail, and publish the rest
require_new_spans: false # fail if no span is new
environment: null # the schema environment to validate in, such as SERVING
constraints: null # rules for each column, such as `{fare: {min: 0}, payment: {values: [cash, card]}}`
severities: null # error, warning or ignore for each kind of finding, such as `{SCHEMA_NEW_COLUMN: warning}`
drift: # false disables every comparison with earlier data, including breaks
  threshold: 0.1 # the minimum distance that counts as drift
  significance: 0.01 # the accepted false positive rate
  row_count_ratio: null # warn if the row count changes by this factor; null learns the limit from the history
quarantine: false # move invalid rows to quarantine.parquet, and continue with the rest
max_quarantined: 0.05 # a larger fraction of invalid rows is an error
num_examples: 5 # how many example rows a finding shows
checks: [] # custom functions of the statistics, each a `_target_` with `_partial_: true`
row_checks: [] # custom functions from a batch to a mask of its valid rows, in the same form
