"""Names and labels that the writers and readers of the statistics proto share."""

ALL_EXAMPLES = "All Examples"

BYTES_PLACEHOLDER = "__BYTES_VALUE__"
LARGE_PLACEHOLDER = "__LARGE_BYTES__"
MAX_LABEL_BYTES = 1024

# Names of custom statistics. An absent custom statistic means zero.
TYPE = "spanwise.type"
NUM_POS_INF = "spanwise.num_pos_inf"
NUM_NEG_INF = "spanwise.num_neg_inf"
NUM_NULL_VALUES = "spanwise.num_null_values"
UNIQUE = "spanwise.unique"
MIN = "spanwise.min"
MAX = "spanwise.max"
RANK_ERROR = "spanwise.rank_error"
COUNT_ERROR = "spanwise.count_error"
UNIQUE_ERROR = "spanwise.unique_error"
QUANTILE_GRID = "spanwise.quantile_grid"
WEIGHTED_RANK_ERROR = "spanwise.weighted_rank_error"
WEIGHTED_COUNT_ERROR = "spanwise.weighted_count_error"
WEIGHTED_QUANTILE_GRID = "spanwise.weighted_quantile_grid"

# The `name` of a grid's histogram when it lists every distinct value with its exact count.
COMPLETE_GRID = "complete"
