# Train a ridge or logistic regression, and record its score. Needs the sklearn extra.
_target_: spanwise.pipeline.steps.Score
label: ${label}
model: linear # set by the choice of `score=`
train_split: train # the split to train on
eval_split: eval # the split to score on
max_rows: 200000 # the maximum row count to load from each split
