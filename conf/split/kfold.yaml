# Split by hash into equal parts named fold0, fold1 and so on.
_target_: spanwise.split_builder.KFoldSplit
folds: 5 # the number of folds
keys: null # the columns to hash, so that rows with equal keys share a split; null hashes the whole row
seed: 0 # the seed of the hash
identical_rows: auto # auto spreads very frequent rows over the splits; together keeps identical rows in one
