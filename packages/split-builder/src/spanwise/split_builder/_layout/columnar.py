"""The layout of a columnar dataset, which depends only on the column types."""

from collections.abc import Mapping

import pyarrow as pa

from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._layout.planner import check_column_names


def plan_columnar_layout(
    schema: pa.Schema, declared: Mapping[str, Feature] | None = None
) -> Layout:
    """Return the layout that stores `schema` and the `declared` features as Parquet columns.

    Raises:
        DataError: If Parquet cannot represent a column, or column names are not unique.
    """
    check_column_names(schema)
    fields = {field.name: field for field in schema}
    fields |= {
        name: pa.field(name, feature.arrow_type) for name, feature in (declared or {}).items()
    }
    layout = Layout(pa.schema(fields.values()), {}, declared or {}, is_columnar=True)
    _ = layout.codec  # Reject unsupported types before anything is written.
    return layout
