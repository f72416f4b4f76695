# Give every split the same class proportions.
_target_: spanwise.split_builder.StratifiedSplit
column: ??? # the column to split by
fractions: # the fraction of the rows in each split
  train: 0.8
  eval: 0.1
  test: 0.1
seed: 0 # the seed of the hash
identical_rows: auto # auto spreads very frequent rows over the splits; together keeps identical rows in one
