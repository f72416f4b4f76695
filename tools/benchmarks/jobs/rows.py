"""Rows for the generator jobs, loaded before timing starts."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import InputSpec


def load_python_rows(spec: InputSpec) -> tuple[pa.Schema, list[dict[str, Any]]]:
    """Return the schema and one dict per row, with vectors as NumPy arrays."""
    rows = []
    file = pq.ParquetFile(spec.paths[0])
    for batch in file.iter_batches(1024):
        columns = [
            column.to_numpy(zero_copy_only=False)
            if pa.types.is_nested(column.type)
            else column.to_pylist()
            for column in batch.columns
        ]
        names = batch.schema.names
        rows += [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return file.schema_arrow, rows
