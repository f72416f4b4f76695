# Split by a hash of each row or of its keys.
_target_: spanwise.split_builder.HashSplit
fractions: # the fraction of the rows in each split
  train: 0.8
  eval: 0.1
  test: 0.1
keys: null # the columns to hash, so that rows with equal keys share a split; null hashes the whole row
seed: 0 # the seed of the hash
identical_rows: auto # auto spreads very frequent rows over the splits; together keeps identical rows in one
