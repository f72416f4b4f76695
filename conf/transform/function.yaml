# Fit a TensorFlow `preprocessing_fn`. Needs the transform extra.
_target_: spanwise.pipeline.steps.FunctionTransform
preprocessing_fn:
  _target_: ??? # such as `features.preprocessing_fn`, for features.py in `--config-dir`
  _partial_: true
schema: null # a schema file that defines the input tensors; null infers them from the data
label: ${label} # the column that serving does not need
fit_on: train # the split to fit on
refit: always # never reuses the baseline's fit
stable_ids: true # tokens keep the ids that they have in the baseline's fit
dataset: ${dataset}
