# Split by a date, timestamp or number, with the oldest rows in the first split.
_target_: spanwise.split_builder.TimeSplit
column: ??? # the column to split by
fractions: # the fraction of the rows in each split
  train: 0.8
  eval: 0.1
  test: 0.1
starts: null # the first value of each split, instead of `fractions`: `{train: null, test: "2024-10-01"}`
