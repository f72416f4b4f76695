# Fit the recipe in `transform.columns`.
_target_: spanwise.pipeline.steps.RecipeTransform
columns: ??? # the steps of each output, such as `{fare: [z_score], company: [vocabulary]}`
label: ${label} # the column that serving does not need
others: drop # drop or keep the columns that are not listed
fit_on: train # the split to fit on
refit: always # never reuses the baseline's fit
stable_ids: true # tokens keep the ids that they have in the baseline's fit
export: auto # a list of onnx and saved_model; auto exports each whose extra is installed
dataset: ${dataset}
