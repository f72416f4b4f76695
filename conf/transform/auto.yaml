# Choose a recipe from the statistics of the train split.
_target_: spanwise.pipeline.steps.AutoTransform
label: ${label} # the column that serving does not need
fit_on: train # the split to fit on
refit: always # never reuses the baseline's fit
stable_ids: true # tokens keep the ids that they have in the baseline's fit
export: auto # a list of onnx and saved_model; auto exports each whose extra is installed
dataset: ${dataset}
