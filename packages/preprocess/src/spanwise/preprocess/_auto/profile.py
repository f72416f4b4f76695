"""Classification of a column from its statistics. A name only decides what values cannot."""

import re
from dataclasses import dataclass

import pyarrow as pa

from spanwise import stats
from spanwise.preprocess.program import UNSPACED_RANGES, Input

_MIN_VALUE_COUNT = 20
_MIN_IDENTIFIER_FRACTION = 0.9
_MIN_COUNTER_FRACTION = 0.98
_MIN_COUNTER_DENSITY = 0.4
_MAX_COUNTER_START = 10
_MAX_CATEGORY_BYTES = 60
_MIN_PHRASE_CHARACTERS = 6
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|key|code|zip|zipcode|postcode|uuid))$|[a-z](Id|ID)$")
_INDEX_NAME = re.compile(r"|column_1|Unnamed: 0(\.\d+)?|index|level_0|__index_level_\d+__|rownames")
_UNSPACED_CHARACTER = re.compile(
    "[{}]".format("".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED_RANGES))
)


@dataclass(frozen=True)
class ColumnProfile:
    """An input and its statistics."""

    input: Input
    view: stats.FeatureView
    row_count: int
    distinct_count: int | None
    """None for integers with more distinct values than the statistics count."""
    has_index_name: bool

    @property
    def count(self) -> int:
        return int(self.view.common.tot_num_values)

    @property
    def has_missing_values(self) -> bool:
        view = self.view
        non_finite_count = view.num_nan + view.num_pos_inf + view.num_neg_inf
        return self.count < self.row_count or non_finite_count > 0

    @property
    def is_integer(self) -> bool:
        return bool(pa.types.is_integer(self.input.arrow_type))

    @property
    def is_category(self) -> bool:
        """Integer categories cannot be told from quantities by their values."""
        is_code = self.is_integer and bool(_CODE_NAME.search(self.input.name))
        return is_code or (self.input.dtype == "string" and not self.is_prose)

    @property
    def is_unspaced(self) -> bool:
        """Whether many values are phrases in a script that puts no spaces between words."""
        values = self.view.value_counts()
        return sum(map(_may_be_unspaced, values)) > len(values) / 10

    @property
    def is_prose(self) -> bool:
        """Whether most values have several words, and are too long or varied for categories."""
        if self.input.dtype != "string":
            return False
        values = self.view.value_counts()
        phrase_count = sum(" " in value.strip() or _may_be_unspaced(value) for value in values)
        is_long = self.view.proto.string_stats.avg_length > _MAX_CATEGORY_BYTES
        return phrase_count > len(values) / 2 and (self.is_distinct(0.5) or is_long)

    def is_distinct(self, min_fraction: float) -> bool:
        """Return whether there are enough values to tell, and this fraction are distinct."""
        is_sufficient = self.count >= _MIN_VALUE_COUNT
        return is_sufficient and (self.distinct_count or 0) >= min_fraction * self.count

    @property
    def is_row_counter(self) -> bool:
        """Whether it numbers the rows, which leaks the label if the rows were sorted by it."""
        low, high = self.view.min, self.view.max
        if not self.is_integer or self.count < _MIN_VALUE_COUNT or low is None or high is None:
            return False
        width = high - low + 1
        # A split has a sample of the row numbers.
        starts_at_zero = 0 <= low <= max(_MAX_COUNTER_START, width / 1000)
        is_dense = starts_at_zero and self.count >= _MIN_COUNTER_DENSITY * width
        is_uniform = abs(self.view.proto.num_stats.std_dev * 12**0.5 / width - 1) < 0.1
        if self.has_index_name and low >= 0:
            # An index has gaps after a filter, and repeats after a concatenation.
            is_repeated = is_dense and is_uniform and width >= _MIN_VALUE_COUNT
            return is_repeated or self.distinct_count is None or self.is_distinct(0.9)
        if self.distinct_count is None:
            return is_dense and is_uniform and self.count == width
        return is_dense and self.is_distinct(_MIN_COUNTER_FRACTION)

    def get_drop_reason(self, *, is_only_feature: bool = False) -> str | None:
        """Return why the column should not be a feature, or None if it should."""
        if self.input.dtype == "string" and not self.view.is_text:
            return "it has binary data"
        if self.input.shape:
            return None
        if self.is_category and self.is_distinct(_MIN_IDENTIFIER_FRACTION):
            return "it is an identifier: nearly every row has its own value"
        # The only feature of a table is a variable, such as a time step, unless named as an index.
        is_variable = is_only_feature and not self.has_index_name
        return "it is a row number" if self.is_row_counter and not is_variable else None


def has_index_name(name: str, schema: pa.Schema) -> bool:
    """Return whether pandas, R or a CSV reader gives this name to an index column."""
    # In a file without a header, `column_1` is the first of several ordinary columns.
    is_headerless = name == "column_1" and "column_2" in schema.names
    return bool(_INDEX_NAME.fullmatch(name)) and not is_headerless


def _may_be_unspaced(value: str) -> bool:
    # The statistics hide a long value. Splitting unspaced scripts does not affect any other.
    is_hidden = value == stats.LARGE_PLACEHOLDER
    return is_hidden or len(_UNSPACED_CHARACTER.findall(value)) >= _MIN_PHRASE_CHARACTERS
