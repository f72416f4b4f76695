# The standard statistics of every column.
_target_: spanwise.pipeline.steps.stats_options
schema: null # a schema file that marks categorical, sparse and weighted features
feature_allowlist: null # profile only these features
weight_feature: null # a column of row weights, which adds weighted statistics
label_feature: null # the label for lift and mutual information
slices: [] # also profile subsets of the rows: `[city]`, `[[city, sex]]` or `[{age: {boundaries: [18, 65]}}]`
sample_rate: null # profile this fraction of the rows
sample_seed: 0 # the seed of that sample
epsilon: 0.001 # the maximum rank error of estimated quantiles
exact_limit: 10000 # statistics are exact up to this many distinct values in a column

# These affect only the output, so cached states are reused.
num_top_values: 20 # how many of the most frequent values to list
num_rank_histogram_buckets: 1000 # how many values to keep for validation
num_histogram_buckets: 10 # buckets of equal width
num_quantiles_histogram_buckets: 10 # buckets of equal count
num_values_histogram_buckets: 10 # buckets of list lengths
frequency_threshold: 1 # the minimum count of a listed value
weighted_frequency_threshold: 1.0 # the minimum weight of a listed value

enable_semantic_domain_stats: false # detect images, natural language and times
enable_lift: false # compute P(label given category) / P(label)
enable_mutual_information: false # estimate each feature's mutual information with the label
enable_correlations: false # compute correlations between numeric features
generators: [] # custom accumulators, each a `_target_`
