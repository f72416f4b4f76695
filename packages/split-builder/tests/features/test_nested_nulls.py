from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import split_builder
from spanwise.core import DataError

LEAVES = [
    (pa.null(), None),
    (pa.bool_(), True),
    (pa.int32(), 7),
    (pa.float64(), 0.1),
    (pa.float64(), 1e300),
    (pa.string(), ""),
    (pa.large_binary(), b"x"),
    (pa.date32(), date(2024, 1, 2)),
    (pa.decimal128(5, 2), Decimal("1.10")),
    (pa.dictionary(pa.int32(), pa.string()), "a"),
    (pa.struct([]), {}),
]


@st.composite
def draw_types(draw, depth):
    """Return a type, and a strategy for its values."""
    shape = draw(
        st.sampled_from(["list", "list", "fixed", "map", "struct", "leaf"] if depth else ["leaf"])
    )
    if shape == "leaf":
        data_type, value = draw(st.sampled_from(LEAVES))
        return data_type, st.sampled_from([value, None])
    child_type, child = draw(draw_types(depth - 1))
    if shape == "struct":
        other_type, other = draw(draw_types(depth - 1))
        data_type = pa.struct({"a": child_type, "b": other_type})
        values = st.fixed_dictionaries({"a": child, "b": other})
    elif shape == "map":
        data_type = pa.map_(pa.string(), child_type)
        values = st.lists(st.tuples(st.just("k"), child), max_size=1)
    elif shape == "fixed":
        data_type, values = pa.list_(child_type, 2), st.lists(child, min_size=2, max_size=2)
    else:
        data_type, values = pa.list_(child_type), st.lists(child, max_size=3)
    return data_type, values | st.none()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.data())
def test_any_nesting_loads_back_exactly(tmp_path_factory, data):
    data_type, values = data.draw(draw_types(3))
    rows = data.draw(st.lists(values, min_size=2, max_size=4))
    table = pa.table({"x": pa.array(rows, data_type)}).slice(1)
    directory = tmp_path_factory.mktemp("dataset")
    split_builder.build_dataset(directory, {"train": table}, disable_shuffling=True)
    loaded = split_builder.load(directory).to_table()
    loaded.validate()
    assert (loaded.schema, loaded.to_pylist()) == (table.schema, table.to_pylist())


def test_declared_feature_rejects_a_null_item(tmp_path):
    features = {"x": split_builder.Sequence("int64")}
    with pytest.raises(DataError, match="'x' is missing"):
        split_builder.build_dataset(tmp_path, {"train": {"x": [[1, None]]}}, features=features)
