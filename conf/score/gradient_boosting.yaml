# Train gradient-boosted trees, and record their score. Needs the sklearn extra.
defaults: [linear, _self_]

model: gradient_boosting
