from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from spanwise import table_io
from spanwise.core import LocalRunner


def test_duplicate_names_pandas_index_int96_and_views(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table([[1], [2]], names=["x", "x"]), path)
    assert table_io.read_table(path, columns=["x_2"]).to_pydict() == {"x_2": [2]}
    pd.DataFrame({"x": [1, 2, 3]}, index=[5, 1, 9]).to_parquet(path)
    assert table_io.read_table(path).column_names == ["x"]
    max_date = pa.table({"t": [datetime(9999, 12, 31)]})
    pq.write_table(max_date, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert table_io.read_table(path) == max_date
    pq.write_table(pa.table({"s": pa.array(["x"], pa.string_view())}), path)
    assert table_io.read_table(path) == pa.table({"s": pa.array(["x"], pa.large_string())})


def test_batches_are_independent_of_thread_count(tmp_path):
    table = pa.table({"n": range(150_000)})
    pq.write_table(table, tmp_path / "a.parquet")
    source = table_io.ParquetSource(tmp_path)
    serial, parallel = (source.to_table(runner=LocalRunner(workers)) for workers in (1, 4))
    assert serial == table
    assert serial.to_batches() == parallel.to_batches()


def test_nested_dictionaries_span_row_groups(tmp_path):
    tags = [["a"], ["b", "a"], None, ["c"], ["d"]]
    column = pa.array(tags, pa.list_(pa.dictionary(pa.int32(), pa.string())))
    pq.write_table(pa.table({"tags": column}), tmp_path / "t.parquet", row_group_size=2)
    assert table_io.read_table(tmp_path / "t.parquet")["tags"].to_pylist() == tags
