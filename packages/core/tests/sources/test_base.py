import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spanwise import core

TABLE = pa.table({"a": range(200_000), "b": ["x", None] * 100_000})


def test_settled_source_has_row_count_and_streams_rows():
    source = core.as_source(TABLE).settled()
    assert (source.num_rows, source.schema) == (200_000, TABLE.schema)
    assert pa.table(source) == TABLE
    assert source.to_table(["b"]) == TABLE.select(["b"])


def test_unknown_column_is_named_in_the_error():
    with pytest.raises(core.ConfigError, match="'c'"):
        core.as_source(TABLE).to_table(["a", "c"])


def test_map_batches_can_filter_on_an_unrequested_column():
    source = core.as_source(TABLE).settled().map_batches(lambda b: b.filter(pc.is_null(b["b"])))
    assert source.settled().num_rows == 100_000
    assert source.to_table(["a"])["a"].to_pylist() == list(range(1, 200_000, 2))


def test_changed_row_count_on_second_read_raises():
    lengths = iter([5, 5, 4, 4])
    settled = core.as_source(TABLE).settled().map_batches(lambda b: b[: next(lengths, 4)]).settled()
    with pytest.raises(core.DataError, match="changed while it was being read"):
        settled.to_table()


def test_keeps_rows_avoids_the_counting_pass():
    def record_batch_length(batch):
        calls.append(len(batch))
        return batch

    calls, record_batch_length.keeps_rows = [], True
    assert (
        core.as_source(TABLE).settled().map_batches(record_batch_length).settled().num_rows
        == 200_000
    )
    assert calls == []


def test_dates_mixed_with_datetimes_are_rejected():
    mixed = [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12)]
    with pytest.raises(core.DataError, match=r"'when'.*times would be lost"):
        core.as_source({"when": mixed})
